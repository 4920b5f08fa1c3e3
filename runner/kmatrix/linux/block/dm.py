"""Device-mapper: reading a device's table, and joining stretches of devices into a new one."""

import fcntl
import os
import struct
from collections.abc import Sequence
from typing import NamedTuple

from kmatrix.formats.blob import Blob
from kmatrix.linux import sysfs
from kmatrix.linux.modules import drivers

_CONTROL = "/dev/mapper/control"
_CREATE, _RESUME, _LOAD, _STATUS = 0xC138FD03, 0xC138FD06, 0xC138FD09, 0xC138FD0C
_SUSPENDED, _WANT_TABLE, _NEXT_TABLE_LOADED, _BUFFER_FULL = 1 << 1, 1 << 4, 1 << 6, 1 << 8
# Of `struct dm_ioctl`: version, size, where the data starts, targets, flags, device number, name.
_REQUEST = struct.Struct("<I8xIII4xI8xQ128s136x")
# Of `struct dm_target_spec`: first sector, sectors, where the next is, type. Its arguments follow.
_TARGET = struct.Struct("<QQ4xI16s")
SECTOR = 512


class Target(NamedTuple):
    """A line of a table. `size` is in bytes."""

    size: int
    kind: str
    arguments: str


class Table(NamedTuple):
    """`changing` is whether the device is suspended, or has another table waiting."""

    targets: list[Target]
    changing: bool = False


def read_table(device: str) -> Table:
    """Of the device with this `major:minor`."""
    number, room = os.makedev(*map(int, device.split(":"))), 1 << 14
    while True:
        answer = _ask(_STATUS, bytes(room), flags=_WANT_TABLE, number=number)
        _, _, start, count, flags, _, _ = _REQUEST.unpack_from(answer)
        if not flags & _BUFFER_FULL:
            break
        room *= 4
    targets, at = [], start
    for _ in range(count):
        _, sectors, following, kind = _TARGET.unpack_from(answer, at)
        arguments = answer[at + _TARGET.size : answer.index(0, at + _TARGET.size)]
        targets.append(Target(sectors * SECTOR, kind.rstrip(b"\0").decode(), arguments.decode()))
        at = start + following  # in an answer it counts from the first target
    return Table(targets, bool(flags & (_SUSPENDED | _NEXT_TABLE_LOADED)))


def join(name: str, stretches: Sequence[tuple[str, Blob]]) -> str:
    """The path of a new device, through which nothing but these stretches of these paths can be reached."""
    drivers.load("dm_mod")
    numbers = {path: os.stat(path).st_rdev for path in {path for path, _ in stretches}}
    table = linear_table([(numbers[path], extent) for path, extent in stretches])
    number = _REQUEST.unpack_from(_ask(_CREATE, name=name))[5]
    _ask(_LOAD, table, name=name, targets=len(stretches))
    _ask(_RESUME, name=name)
    return f"/dev/dm-{os.minor(number)}"


def _ask(
    command: int, data: bytes = b"", *, name: str = "", targets: int = 0, flags: int = 0, number: int = 0
) -> bytearray:
    size = _REQUEST.size
    request = bytearray(
        _REQUEST.pack(4, size + len(data), size, targets, flags, number, name.encode()) + data
    )
    with open(sysfs.real(_CONTROL), "r+b", buffering=0) as control:
        fcntl.ioctl(control, command, request)
    return request


def linear_table(stretches: Sequence[tuple[int, Blob]]) -> bytes:
    parts, start = [], 0
    for device, extent in stretches:
        arguments = f"{os.major(device)}:{os.minor(device)} {extent.offset // SECTOR}".encode()
        arguments += bytes(8 - len(arguments) % 8)
        size = _TARGET.size + len(arguments)
        parts += [_TARGET.pack(start // SECTOR, extent.size // SECTOR, size, b"linear"), arguments]
        start += extent.size
    return b"".join(parts)
