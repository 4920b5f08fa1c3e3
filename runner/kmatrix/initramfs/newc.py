"""A table of files to a `newc` cpio archive, and back."""

import os
import posixpath
import re
import stat
from collections import Counter

from kmatrix.formats.encoding import cpio
from kmatrix.initramfs.files import File, Files, absolute, real_path

MAGIC = (b"070701", b"070702")
_HEADER = re.compile(rb"07070[12]" + rb"([0-9a-fA-F]{8})" * 13)
_PADDING = re.compile(rb"\0*")


def unpack(archive: bytes) -> Files:
    """The files of one archive, or of several joined. Raises ValueError, saying what is wrong."""
    files: Files = {}
    links: dict[tuple[int, int, int], list[str]] = {}
    at, name = 0, ""
    while at < len(archive):
        if not (header := _HEADER.match(archive, at)):
            if name == cpio.END:
                raise ValueError(f"something that is no plain archive follows its end, at byte {at}")
            raise ValueError(f"it is damaged or cut short at byte {at}")
        inode, mode, user, group, count, mtime, size, *rest = (int(field, 16) for field in header.groups())
        disk_major, disk_minor, major, minor, name_size, _ = rest
        name = os.fsdecode(archive[header.end() : header.end() + name_size].partition(b"\0")[0])
        start = _aligned(header.end() + name_size)
        at = _aligned(start + size)
        if name == cpio.END:
            links = {}
            at = _PADDING.match(archive, at).end()  # type: ignore[union-attr]  # matches everywhere
            continue
        file = File(mode, archive[start : start + size], (major, minor), (user, group), mtime)
        path = _place(files, absolute(name))
        names = [path]
        if count > 1 and stat.S_ISREG(mode):
            # Of a file's names, any one may come with the contents.
            known = links.setdefault((disk_major, disk_minor, inode), [])
            if size:
                names += known
            elif known:
                file = files[known[0]]
            known.append(path)
        files.update(dict.fromkeys(names, file))
    if name != cpio.END:
        raise ValueError("it is cut short")
    files.pop("/", None)
    return files


def pack(files: Files) -> bytes:
    """One archive in which folders come before what they hold, as the kernel needs."""
    counts = Counter(id(file) for file in files.values())
    inodes: dict[int, int] = {}
    parts: list[bytes] = []
    for number, (path, file) in enumerate(sorted(files.items()), start=1):
        count = counts[id(file)] if stat.S_ISREG(file.mode) else 1
        inode = inodes.setdefault(id(file), number) if count > 1 else number
        data = file.data if inode == number else b""
        parts.append(
            cpio.member(
                path[1:],
                file.mode,
                data,
                inode=inode,
                links=count,
                owner=file.owner,
                mtime=file.mtime,
                device=file.device,
            )
        )
    return cpio.archive(parts)


def _place(files: Files, path: str) -> str:
    """Where a member lands, links among its folders followed. Folders not listed so far are made."""
    folder = "/"
    for part in path.split("/")[1:-1]:
        folder = posixpath.join(folder, part)
        if stat.S_ISLNK(files.setdefault(folder, File(stat.S_IFDIR | 0o755)).mode):
            folder = real_path(files, folder) or folder
    return posixpath.join(folder, posixpath.basename(path))


def _aligned(offset: int) -> int:
    return offset + -offset % 4
