"""What a program or a library needs in order to start, read from its headers."""

import re
import tempfile
from dataclasses import dataclass

from kmatrix.host import elf, process


@dataclass(frozen=True)
class Needs:
    x86_64: bool
    loader: str | None
    libraries: tuple[str, ...]
    kernel: tuple[int, ...]  # the oldest one, where the C library notes it


def needs(data: bytes) -> Needs | None:
    """None for a file that is not in ELF format."""
    if not data.startswith(b"\x7fELF"):
        return None
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        readelf = ["readelf", "--wide", "--file-header", "--segments", "--dynamic", file.name]
        text = process.run(readelf, check=False).stdout.decode(errors="replace")
    loader = re.search(r"Requesting program interpreter: (.*)\]", text)
    return Needs(
        x86_64=bool(re.search(r"Class: +ELF64", text) and re.search(r"Machine: .*X86-64", text)),
        loader=loader[1] if loader else None,
        libraries=tuple(re.findall(r"\(NEEDED\) .*\[(.*)\]", text)),
        kernel=elf.oldest_kernel(data)[:2],
    )
