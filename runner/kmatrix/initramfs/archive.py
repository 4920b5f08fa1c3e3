"""Folders as cpio archives, and their compression."""

import gzip
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from kmatrix.host import cache, process

Compression = Literal["lz4", "gzip"]


def pack(folder: Path, last: str = "\0") -> bytes:
    """The same bytes for the same content. Paths that hold `last` go to the end."""
    paths = [Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files]
    for path in paths:
        os.utime(path, (0, 0), follow_symlinks=False)
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)
    names = sorted((str(path.relative_to(folder)) for path in paths), key=lambda name: (last in name, name))
    command = ["cpio", "--create", "--format=newc", "--null", "--owner=0:0", "--reproducible", "--quiet"]
    return process.run(command, cwd=folder, feed=b"".join(os.fsencode(n) + b"\0" for n in names)).stdout


def compression_for(config: Mapping[str, str] | None) -> Compression:
    """LZ4 unpacks several times as fast. All parts of one initrd have to use it, or none: before Linux
    5.13, nothing else can follow an LZ4 stream."""
    return "lz4" if config and config.get("RD_LZ4") == "y" else "gzip"


def compress(data: bytes, compression: Compression) -> bytes:
    if compression == "gzip":
        return gzip.compress(data, mtime=0)
    return process.run(["lz4", "-l", "-9", "-c"], feed=data).stdout


def compressed(cpio: Path, compression: Compression) -> bytes:
    """As `compress`, kept in the cache."""

    def make(entry: Path) -> None:
        (entry / "part").write_bytes(compress(cpio.read_bytes(), compression))

    manifest = {"cpio": cache.file_digest(cpio), "compression": compression}
    return (cache.cached("initramfs", manifest, make, f"{cpio.name}.{compression}") / "part").read_bytes()
