"""Folders as cpio archives, and their compression."""

import gzip
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from kmatrix.host import cache, process
from kmatrix.initramfs import newc
from kmatrix.initramfs.files import File, Files, read_folder

Compression = Literal["lz4", "gzip", "no compression"]


def pack(folder: Path, last: str = "\0") -> bytes:
    """The same bytes for the same content. Paths that hold `last` go to the end."""
    parts: tuple[Files, Files] = {}, {}
    for path, file in read_folder(folder).items():
        permissions = 0o755 if file.mode & 0o100 else 0o644
        parts[last in path][path] = File(stat.S_IFMT(file.mode) | permissions, file.data)
    return b"".join(newc.pack(part) for part in parts if part)


def compression_for(config: Mapping[str, str] | None) -> Compression:
    """LZ4 unpacks several times as fast. All parts of one initrd have to use it, or none: before Linux
    5.13, nothing else can follow an LZ4 stream."""
    if config is None:
        return "gzip"
    if config.get("RD_LZ4") == "y":
        return "lz4"
    # Every kernel reads a plain archive.
    return "gzip" if config.get("RD_GZIP") == "y" else "no compression"


def compress(data: bytes, compression: Compression) -> bytes:
    if compression == "no compression":
        return data
    if compression == "gzip":
        return gzip.compress(data, mtime=0)
    return process.run(["lz4", "-l", "-9", "-c"], feed=data).stdout


def compressed(cpio: Path, compression: Compression) -> bytes:
    """As `compress`, kept in the cache."""
    if compression == "no compression":
        return cpio.read_bytes()

    def make(entry: Path) -> None:
        (entry / "part").write_bytes(compress(cpio.read_bytes(), compression))

    manifest = {"cpio": cache.file_digest(cpio), "compression": compression}
    return (cache.cached("initramfs", manifest, make, f"{cpio.name}.{compression}") / "part").read_bytes()
