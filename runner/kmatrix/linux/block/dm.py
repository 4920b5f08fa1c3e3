"""Joining a file's extents into one block device, through which nothing else on the disk can be reached."""

import fcntl
import os
import struct
from collections.abc import Sequence

from kmatrix.formats.blob import Blob
from kmatrix.linux import drivers

_CREATE, _RESUME, _LOAD = 0xC138FD03, 0xC138FD06, 0xC138FD09
# Of `struct dm_ioctl`: version, size, where the data starts, targets, device number, name.
_REQUEST = struct.Struct("<I8xIII16xQ128s136x")
# Of `struct dm_target_spec`: first sector, sectors, distance to the next, type. Its arguments follow.
_TARGET = struct.Struct("<QQ4xI16s")
_SECTOR = 512


def join(name: str, path: str, extents: Sequence[Blob]) -> str:
    """The path of the new device."""
    drivers.load("dm_mod")
    with open("/dev/mapper/control", "r+b", buffering=0) as control:

        def ask(command: int, targets: int = 0, data: bytes = b"") -> int:
            header = _REQUEST.pack(4, _REQUEST.size + len(data), _REQUEST.size, targets, 0, name.encode())
            request = bytearray(header + data)
            fcntl.ioctl(control, command, request)
            return int(_REQUEST.unpack_from(request)[4])

        number = ask(_CREATE)
        ask(_LOAD, len(extents), table(os.stat(path).st_rdev, extents))
        ask(_RESUME)
    return f"/dev/dm-{os.minor(number)}"


def table(device: int, extents: Sequence[Blob]) -> bytes:
    parts, start = [], 0
    for extent in extents:
        arguments = f"{os.major(device)}:{os.minor(device)} {extent.offset // _SECTOR}".encode()
        arguments += bytes(8 - len(arguments) % 8)
        size = _TARGET.size + len(arguments)
        parts += [_TARGET.pack(start // _SECTOR, extent.size // _SECTOR, size, b"linear"), arguments]
        start += extent.size
    return b"".join(parts)
