"""A unified kernel image (UKI): an EFI program whose sections hold a kernel, an initrd and a command line."""

import lzma
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from kmatrix.host import process
from kmatrix.host.errors import BadInput
from kmatrix.host.files import unpacker
from kmatrix.kernels.prebuilt import pe

_HEADERS = 0x10000
_SECTION = struct.Struct("<8sI4xII16x")
_CPIO = re.compile(rb"07070[12][0-9a-fA-F]{48}([0-9a-fA-F]{8})[0-9a-fA-F]{32}([0-9a-fA-F]{8})[0-9a-fA-F]{8}")
_LZ4, _LONGEST_LZ4_BLOCK = b"\x02\x21\x4c\x18", 9 << 20
_NOT_PADDING = re.compile(rb"[^\0]")


def sections(image: Path) -> dict[str, slice]:
    """Where each lies, by name, in the default profile. Empty for any other kind of file."""
    with image.open("rb") as file:
        head = file.read(_HEADERS)
    if (at := pe.header(head)) is None:
        return {}
    count, optional = struct.unpack_from("<H12xH", head, at + 6)
    table = head[at + 24 + optional :][: count * _SECTION.size]
    found: dict[str, slice] = {}
    for raw, length, stored, start in _SECTION.iter_unpack(table[: len(table) - len(table) % _SECTION.size]):
        name = raw.rstrip(b"\0").decode(errors="replace")
        if name == ".profile" and name in found:
            break
        found[name] = slice(start, start + min(length, stored))
    return found if ".linux" in found else {}


def section(image: Path, name: str) -> bytes:
    where = sections(image).get(name, slice(0, 0))
    if image.stat().st_size < where.stop:
        raise BadInput(f"{image} is cut short", "Copy it again.")
    with image.open("rb") as file:
        file.seek(where.start)
        return file.read(where.stop - where.start)


def bzimage(image: Path) -> bytes:
    """The kernel in a UKI, or the file itself where it is none."""
    if not sections(image):
        return image.read_bytes()
    kernel = section(image, ".linux")
    # A signature comes last, and padding after it would make kexec reject it.
    signed = pe.signatures(kernel)
    return kernel[: signed.stop] if signed and not kernel[signed.stop :].strip(b"\0") else kernel


def command_line(image: Path) -> str:
    return section(image, ".cmdline").partition(b"\0")[0].decode(errors="replace")


def initrd_modules(image: Path, scratch: Path) -> list[Path]:
    """Writes a tar file into `scratch` for each archive of the initrd, with the modules in it."""
    try:
        archives = list(_archives(section(image, ".initrd")))
    except (ValueError, zlib.error, lzma.LZMAError) as error:
        hint = "Name the kernel's lib/modules/RELEASE folder in modules."
        raise BadInput(f"the initrd in {image} cannot be read: {error}", hint) from None
    tars = [scratch / f"initrd-{number}.tar" for number in range(len(archives))]
    for tar, archive in zip(tars, archives, strict=True):
        # The rest has device nodes, which only root could unpack.
        process.run(["bsdtar", "--create", "--file", tar, "--include=*lib/modules/*", "@-"], feed=archive)
    return tars


def _archives(initrd: bytes) -> Iterator[bytes]:
    """An initrd is cpio archives one after another, each compressed or not. bsdtar reads only the first."""
    while found := _NOT_PADDING.search(initrd):
        initrd = initrd[found.start() :]
        if _CPIO.match(initrd):
            end = _cpio_end(initrd)
            yield initrd[:end]
            initrd = initrd[end:]
        else:
            plain, initrd = _decompress(initrd)
            yield from _archives(plain)


def _cpio_end(data: bytes) -> int:
    at, name = 0, b""
    while name != b"TRAILER!!!\0":
        if not (header := _CPIO.match(data, at)):
            raise ValueError("an archive in it is damaged")
        name = data[header.end() : (at := header.end() + int(header[2], 16))]
        for size in (0, int(header[1], 16)):
            at += size + -(at + size) % 4
    return at


def _decompress(data: bytes) -> tuple[bytes, bytes]:
    """What the first stream holds, and what follows it."""
    if not (program := unpacker(data)):
        raise ValueError("a part of it is no archive")
    if program in ("gzip", "xz"):
        stream = zlib.decompressobj(wbits=31) if program == "gzip" else lzma.LZMADecompressor()
        return stream.decompress(data), stream.unused_data
    end = _zstd_end(data) if program == "zstd" else _lz4_end(data) if data.startswith(_LZ4) else len(data)
    # The others report padding as an error after they have done the work.
    if not (plain := process.run([program, "-dc"], feed=data[:end], check=False).stdout):
        raise ValueError(f"{program} finds a part of it damaged")
    return plain, data[end:]


def _lz4_end(data: bytes) -> int:
    """The kernel's kind of LZ4 has no mark at its end. It is over where no block's length follows."""
    at = len(_LZ4)
    while 0 < (length := int.from_bytes(data[at : at + 4], "little")) <= _LONGEST_LZ4_BLOCK:
        at += 4 + length
    return at


def _zstd_end(data: bytes) -> int:
    """By the frame's header and those of its blocks, as RFC 8878 lays them out."""
    flags = int.from_bytes(data[4:5], "little")
    single = flags >> 5 & 1
    at = 5 + (not single) + (0, 1, 2, 4)[flags & 3] + (single, 2, 4, 8)[flags >> 6]
    while at < len(data):
        block = int.from_bytes(data[at : at + 3], "little")
        at += 3 + (1 if block >> 1 & 3 == 1 else block >> 3)
        if block & 1:
            break
    return at + (4 if flags & 4 else 0)
