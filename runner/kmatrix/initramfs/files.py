"""A root file system, whoever made it, and its files as a table that needs no root and no unpacking."""

import os
import posixpath
import stat
from dataclasses import dataclass
from pathlib import Path

_MOST_LINKS = 40  # as in the kernel


@dataclass(frozen=True)
class File:
    mode: int
    data: bytes = b""  # of a symbolic link: where it points
    device: tuple[int, int] = (0, 0)
    owner: tuple[int, int] = (0, 0)
    mtime: int = 0


# By absolute path. Hard links are one `File` object under several paths.
Files = dict[str, File]


def absolute(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))


def real_path(files: Files, path: str) -> str | None:
    """Where `path` leads once its symbolic links are followed, or None if nothing is there."""
    here, left, links = "/", path.split("/")[::-1], 0
    while left:
        step = absolute(posixpath.join(here, left.pop()))
        if step != "/" and step not in files:
            return None
        if step == "/" or not stat.S_ISLNK(files[step].mode):
            here = step
            continue
        if (links := links + 1) > _MOST_LINKS:
            return None
        target = os.fsdecode(files[step].data)
        left += target.split("/")[::-1]
        here = "/" if target.startswith("/") else here
    return here


def regular_file(files: Files, path: str) -> File | None:
    file = files.get(real_path(files, path) or "")
    return file if file and stat.S_ISREG(file.mode) else None


def read_folder(top: Path) -> Files:
    files = {}
    for path in top.rglob("*"):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            data = os.fsencode(path.readlink())
        else:
            data = path.read_bytes() if stat.S_ISREG(mode) else b""
        files[f"/{path.relative_to(top)}"] = File(mode, data)
    return files


@dataclass(frozen=True)
class Rootfs:
    """`cpio` is an uncompressed newc archive. `origin` is what the report says of it, `name` first.

    `python` runs its interpreter on the building machine, where that is possible, to precompile the agent.
    """

    cpio: Path
    origin: dict[str, str]
    python: tuple[str, ...] = ()
