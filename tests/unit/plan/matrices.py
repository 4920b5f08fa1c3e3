"""Matrix files for tests."""

import pytest

from kmatrix.formats.text.secrets import masked
from kmatrix.host.errors import BadInput
from kmatrix.plan.load import load_matrix

STOCK = '[kernels.stock]\nbinary = "debian:linux-image-amd64"\n'
SOURCE = '[kernels.lts]\nsource = "debian:linux-source-6.12"\nconfig = "qemu"\n'


def load(folder, text):
    path = folder / "matrix.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_matrix(path)


def refusal(folder, text):
    """The message and its hint, as they are shown."""
    with pytest.raises(BadInput) as caught:
        load(folder, text)
    return masked(f"{caught.value}\n{caught.value.hint}")


def with_variant(keys, kernel=SOURCE):
    """`keys` are divided by semicolons."""
    return kernel + "[variants.v]\n" + keys.replace("; ", "\n") + "\n"
