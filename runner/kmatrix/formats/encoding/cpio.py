"""Writing the `newc` kind of cpio archive, which is the one that the kernel unpacks."""

import os
from collections.abc import Iterable

END = "TRAILER!!!"
_BLOCK = 512  # GNU cpio reads no less


def member(
    name: str,
    mode: int,
    data: bytes = b"",
    *,
    inode: int = 0,
    links: int = 1,
    owner: tuple[int, int] = (0, 0),
    mtime: int = 0,
    device: tuple[int, int] = (0, 0),
) -> bytes:
    encoded = os.fsencode(name) + b"\0"
    fields = (inode, mode, *owner, links, mtime, len(data), 0, 0, *device, len(encoded), 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + encoded
    return b"".join(part + bytes(-len(part) % 4) for part in (header, data))


def archive(members: Iterable[bytes]) -> bytes:
    parts = [*members, member(END, 0)]
    return b"".join([*parts, bytes(-sum(map(len, parts)) % _BLOCK)])
