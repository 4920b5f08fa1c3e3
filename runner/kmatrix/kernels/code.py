"""Whether a kernel knows a mitigation or a mode that no option stands for: by the strings in its code."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

from kmatrix.kernels.prebuilt.bzimage import read_header
from kmatrix.kernels.prebuilt.shipped_config import unpacked
from kmatrix.kernels.sources.contents import Contents
from kmatrix.mitigations.limits import HasText


def in_tree(tree: Contents) -> HasText:
    def read() -> bytes:
        names = (name for name in tree.states() if re.fullmatch(r"arch/x86/kernel/cpu/[^/]*\.c", name))
        return b"".join(file.data for _, file in tree.read(names))

    return _search(read)


def in_image(image: Path) -> HasText:
    def read() -> bytes:
        code = unpacked(image.read_bytes()[read_header(image).payload])
        # Nothing can be told from a kernel that is packed in a way that we do not know.
        return code if code.startswith(b"\x7fELF") else b""

    return _search(read)


def _search(read: Callable[[], bytes]) -> HasText:
    """Unpacking takes a second, and most matrices have no question to ask."""
    code = functools.cache(read)
    return functools.cache(lambda text: text.encode() in code() if code() else None)
