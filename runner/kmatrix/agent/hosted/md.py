"""Assembling a host's RAID1 array: with every member and in sync, or not at all."""

import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from kmatrix.agent import drivers, sysfs
from kmatrix.agent.machine import Stop

DEVICE = "/dev/md0"
_CONTROLS = "/sys/block/md0/md"
# Of `struct mdp_superblock_1`: magic, version, features, UUID, level, members, this member's number,
# events, and how far the array is in sync. Each member's role follows.
_SUPERBLOCK = struct.Struct("<III4x16s40xI16xI64xI36xQQ40x")
_AT, _MAGIC = 4096, 0xA92B4EFC
_BITMAP, _ALL_IN_SYNC, _SPARE = 1, 2**64 - 1, 0xFFFF


@dataclass(frozen=True)
class Member:
    """What a device says of itself and its array. `features` leaves out the write-intent bitmap."""

    array: str
    level: int
    members: int
    role: int
    events: int
    in_sync: bool
    features: int


def read_member(device: int) -> Member | None:
    """None unless the device has md's metadata 1.2."""
    block = os.pread(device, 4096, _AT).ljust(4096, b"\0")
    magic, version, features, uuid, level, members, number, events, synced = _SUPERBLOCK.unpack_from(block)
    if (magic, version) != (_MAGIC, 1):
        return None
    entry = block[_SUPERBLOCK.size + 2 * number :][:2]
    role = int.from_bytes(entry, "little") if entry else _SPARE
    return Member(uuid.hex(), level, members, role, events, synced == _ALL_IN_SYNC, features & ~_BITMAP)


def flaw(found: Mapping[str, Member]) -> str:
    """Why these devices, by path, are not one whole array. Empty if they are."""
    members = list(found.values())
    if not members:
        return "none of its members is there"
    if any(member.level != 1 or member.features for member in members):
        return "it is being rebuilt or reshaped, or has bad blocks"
    if sorted(member.role for member in members) != list(range(members[0].members)):
        return f"it has {members[0].members} members, and what is there is {', '.join(sorted(found))}"
    # Linux 6.19 and later take an array with no events for new, and mark it so that older kernels refuse it.
    if len({member.events for member in members}) > 1 or not members[0].events:
        return "its members are not of the same age"
    if not all(member.in_sync for member in members):
        return "it was not shut down in sync"
    return ""


def assemble(paths: list[str]) -> None:
    """Read-only, as `DEVICE`."""
    drivers.load("raid1")
    if not sysfs.write("/sys/module/md_mod/parameters/new_array", "md0"):
        raise Stop("this kernel cannot assemble a RAID1 array")
    _set("metadata_version", "1.2")
    for path in paths:
        number = os.stat(path).st_rdev
        _set("new_dev", f"{os.major(number)}:{os.minor(number)}")
    _set("array_state", "readonly")
    if sysfs.read(f"{_CONTROLS}/degraded") != "0":
        _set("array_state", "clear")
        raise Stop("this kernel left a member out of the RAID1 array")


def allow_writes() -> None:
    _set("array_state", "active")


def _set(control: str, value: str) -> None:
    if not sysfs.write(f"{_CONTROLS}/{control}", value):
        raise Stop(f"this kernel would not assemble the RAID1 array: it refused {control} {value}")
