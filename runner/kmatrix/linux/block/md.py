"""Writing to all members of a host's RAID1 array, without ever assembling it.

A kernel that assembles an array rewrites its superblocks, and may store there what the host's kernel
rejects. So the superblocks are only read, and the image's copies become a mirror that has no metadata.
"""

import fcntl
import os
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kmatrix.linux import sysfs
from kmatrix.linux.errors import Stop
from kmatrix.linux.modules import drivers

# Of `struct mdp_superblock_1`: magic, version, features, UUID, level, members, the data's first sector,
# this member's number, events, how far the array is in sync, and the logical block size. Each member's
# role follows.
_SUPERBLOCK = struct.Struct("<III4x16s40xI16xI32xQ24xI36xQQ8xI28x")
_AT, _MAGIC = 4096, 0xA92B4EFC
_BITMAP, _ALL_IN_SYNC, _SPARE = 1, 2**64 - 1, 0xFFFF
_SET_ARRAY_INFO, _ADD_NEW_DISK, _RUN_ARRAY = 0x40480923, 0x40140921, 0x400C0930
# Of `mdu_array_info_t`: level, members, whether it has no superblocks, state.
_ARRAY_INFO = struct.Struct("<16xi8xi4xi4xi24x")
# Of `mdu_disk_info_t`: number, major, minor, role, state.
_DISK_INFO = struct.Struct("<5i")
_CLEAN, _ACTIVE_AND_IN_SYNC = 1, 6


@dataclass(frozen=True)
class Member:
    """What a device says of itself and its array. `features` leaves out the write-intent bitmap.

    `data_offset` is in bytes. `block_size` is 0 unless Linux 6.19 or later has stored one.
    """

    array: str
    level: int
    members: int
    role: int
    events: int
    in_sync: bool
    features: int
    data_offset: int
    block_size: int


def read_member(device: int) -> Member | None:
    """None unless the device has md's metadata 1.2."""
    block = os.pread(device, 4096, _AT).ljust(4096, b"\0")
    magic, version, features, uuid, level, members, start, number, events, synced, block_size = (
        _SUPERBLOCK.unpack_from(block)
    )
    if (magic, version) != (_MAGIC, 1):
        return None
    entry = block[_SUPERBLOCK.size + 2 * number :][:2]
    role = int.from_bytes(entry, "little") if entry else _SPARE
    in_sync = synced == _ALL_IN_SYNC
    return Member(
        uuid.hex(), level, members, role, events, in_sync, features & ~_BITMAP, start * 512, block_size
    )


def flaw(found: Mapping[str, Member]) -> str:
    """Why these devices, by path, are not one whole array. Empty if they are."""
    members = list(found.values())
    if not members:
        return "none of its members is there"
    if any(member.level != 1 or member.features for member in members):
        return "it is being rebuilt or reshaped, or has bad blocks"
    if sorted(member.role for member in members) != list(range(members[0].members)):
        return f"it has {members[0].members} members, and what is there is {', '.join(sorted(found))}"
    if len({member.events for member in members}) > 1:
        return "its members are not of the same age"
    if not all(member.in_sync for member in members):
        return "it was not shut down in sync"
    return ""


def mirror(name: str, copies: Sequence[str]) -> str:
    """The path of a RAID1 over devices with equal contents, made as `mdadm --build --assume-clean` does."""
    drivers.load("raid1")
    if not sysfs.write("/sys/module/md_mod/parameters/new_array", name):
        raise Stop("this kernel has no RAID1, which an image on a mirror needs")
    with open(f"/dev/{name}", "rb", buffering=0) as array:
        fcntl.ioctl(array, _SET_ARRAY_INFO, _ARRAY_INFO.pack(1, len(copies), True, _CLEAN))
        for role, path in enumerate(copies):
            number = os.stat(path).st_rdev
            disk = _DISK_INFO.pack(role, os.major(number), os.minor(number), role, _ACTIVE_AND_IN_SYNC)
            fcntl.ioctl(array, _ADD_NEW_DISK, disk)
        fcntl.ioctl(array, _RUN_ARRAY)
    check_whole()
    return f"/dev/{name}"


def check_whole() -> None:
    """The host's array would not learn that a member has missed writes."""
    if any(
        sysfs.read(f"{array}/md/degraded") not in ("", "0") for array in sysfs.children("/sys/block", "md")
    ):
        raise Stop("a disk of the host's RAID1 array has failed a read or a write. Check it with smartctl")
