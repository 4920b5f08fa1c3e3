"""What a program or a library needs in order to start, read from its ELF headers."""

import re
import struct
import tempfile
from dataclasses import dataclass

from kmatrix.host import process

# Linkers put notes straight after the program headers, so that a whole pack can be read quickly.
HEAD = 4096
_ABI_NOTE = struct.pack("<III4sI", 4, 16, 1, b"GNU", 0)


@dataclass(frozen=True)
class Needs:
    """`search` is its own list of library folders.

    `wanted` gives the symbol versions that it needs of each library, and `versions` those that it offers.
    """

    executable: bool
    x86: bool
    x86_64: bool
    loader: str | None
    libraries: tuple[str, ...]
    kernel: tuple[int, ...]  # the oldest one, where the C library notes it
    search: tuple[str, ...]
    wanted: dict[str, list[str]]
    versions: tuple[str, ...]


def needs(data: bytes) -> Needs | None:
    """None for a file that is not in ELF format."""
    if not data.startswith(b"\x7fELF"):
        return None
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        readelf = [
            "readelf",
            "--wide",
            "--file-header",
            "--segments",
            "--dynamic",
            "--version-info",
            file.name,
        ]
        text = process.run(readelf, check=False).stdout.decode(errors="replace")
    loader = re.search(r"Requesting program interpreter: (.*)\]", text)
    search = re.findall(r"\((?:RPATH|RUNPATH)\) .*?\[(.*)\]", text)
    wanted = re.findall(r"File: (\S+) +Cnt: \d+\n((?: +\w+: +Name: .*\n)*)", text)
    return Needs(
        executable=bool(re.search(r"Type: +(EXEC|DYN)", text)),
        x86=bool(re.search(r"Machine: .*(X86-64|80386)", text)),
        x86_64=bool(re.search(r"Class: +ELF64", text) and re.search(r"Machine: .*X86-64", text)),
        loader=loader[1] if loader else None,
        libraries=tuple(re.findall(r"\(NEEDED\) .*\[(.*)\]", text)),
        kernel=oldest_kernel(data)[:2],
        search=tuple(folder for path in search for folder in path.split(":")),
        wanted={file: re.findall(r"Name: (\S+) +Flags: none", lines) for file, lines in wanted},
        versions=tuple(re.findall(r"Index: \d+ +Cnt: \d+ +Name: (\S+)", text)),
    )


def oldest_kernel(data: bytes) -> tuple[int, ...]:
    """As its C library notes it, or else empty. The file's first `HEAD` bytes are enough."""
    version = data[:HEAD].partition(_ABI_NOTE)[2][:12]
    return struct.unpack("<III", version) if data.startswith(b"\x7fELF") and len(version) == 12 else ()
