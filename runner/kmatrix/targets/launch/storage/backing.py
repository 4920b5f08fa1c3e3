"""The devices that a sweep's kernels can reach by themselves: local disks, partitions and RAID1 arrays."""

import os
import re
from dataclasses import dataclass, field
from pathlib import PurePath

from kmatrix.host.errors import BadInput, Failure
from kmatrix.linux import sysfs
from kmatrix.linux.block import md
from kmatrix.linux.modules.drivers import DRIVERS

_MAPPED = {
    "CRYPT-LUKS": "LUKS",
    "CRYPT-": "dm-crypt",
    "LVM-": "LVM beneath an array or another volume",
    "mpath-": "multipath",
}
# By a part of the device's path in sysfs.
_FAR_OR_VIRTUAL = {
    "/session": "iSCSI",
    "/rport-": "Fibre Channel",
    "/nvme-fabrics/": "NVMe over a network",
    "/block/loop": "a loop device",
    "/block/nbd": "a network block device",
    "/block/rbd": "Ceph",
    "/block/pmem": "persistent memory",
    "/virtual/block/": "a virtual device",
}
_SOUND = {"in_sync", "write_mostly", "failfast"}
_ABOVE_CONTROLLERS = ("sd", "mmcblk")


class Unsuited(BadInput):
    """The image has to go elsewhere. Whoever shows this to the user adds where."""

    def __init__(self, place: str) -> None:
        super().__init__(f"the image is on {place}, where a sweep cannot safely write to it")
        self.place = place


class Busy(Failure):
    """It will pass by itself."""


class ResyncPending(Busy):
    """md leaves an array that nobody has written to read-only, and does not resynchronise it until then."""

    def __init__(self, array: str) -> None:
        hint = f"Start it with `mdadm --readwrite /dev/{array}`; /proc/mdstat tells how long it takes."
        super().__init__(f"the array /dev/{array} has a resync pending, and is auto-read-only", hint)
        self.array = array


@dataclass(frozen=True)
class Backing:
    """A disk, a partition or an array. `array` is its UUID if it is RAID1, and `members` its parts.

    `drivers` are what a kernel needs to reach it: names in `DRIVERS`, or else of modules.
    `lockless` is whether the array's bitmap is that kind.
    """

    name: str
    size: int
    drivers: frozenset[str]
    array: str = ""
    members: dict[str, md.Member] = field(default_factory=dict)
    lockless: bool = False

    def describe(self) -> str:
        return f"/dev/{self.name}" + (f", RAID1 of {' and '.join(self.members)}" if self.array else "")


@dataclass(frozen=True)
class Segment:
    """A stretch of a backing device, in bytes."""

    backing: Backing
    offset: int
    size: int


def folder_of(device: str) -> PurePath:
    """In sysfs, of the block device with this `major:minor`."""
    return _resolve(f"/sys/dev/block/{device}")


def size_of(folder: PurePath) -> int:
    return int(sysfs.read(f"{folder}/size")) * 512


def udev_properties(folder: PurePath) -> dict[str, str]:
    known = sysfs.read(f"/run/udev/data/b{sysfs.read(f'{folder}/dev')}")
    return dict(re.findall(r"^E:(\w+)=(.*)$", known, re.MULTILINE))


def segment_of(folder: PurePath) -> Segment:
    """All of this device. Only the last step, reading an array's superblocks, needs root."""
    disk, size = _disk(folder), size_of(folder)
    if sysfs.exists(f"{disk}/md"):
        return Segment(_array(disk), int(sysfs.read(f"{folder}/start") or 0) * 512, size)
    drivers = _disk_drivers(folder)
    for part in {folder, disk}:
        # With its metadata at the end, half of a mirror that was never assembled mounts like any disk.
        if (kind := udev_properties(part).get("ID_FS_TYPE", "")).endswith("_raid_member"):
            raise Unsuited(f"/dev/{part.name}, which is a lone member of an array ({kind})")
    return Segment(Backing(folder.name, size, drivers), 0, size)


def _array(folder: PurePath) -> Backing:
    members = _members(folder)
    drivers = frozenset({"raid1", "device-mapper"}).union(*(_disk_drivers(m) for m in members))
    found = {member.name: _superblock(member.name) for member in members}
    uuid, *others = {member.array for member in found.values()}
    if others:
        raise Failure(f"the members of /dev/{folder.name} do not agree on which array they belong to")
    lockless = "[llbitmap]" in sysfs.read(f"{folder}/md/bitmap_type")
    return Backing(folder.name, size_of(folder), drivers, uuid, found, lockless)


def _resolve(path: str) -> PurePath:
    return PurePath(sysfs.resolve(path))


def _disk(folder: PurePath) -> PurePath:
    return folder.parent if sysfs.exists(f"{folder}/partition") else folder


def _disk_drivers(folder: PurePath) -> frozenset[str]:
    """Refuses all but a local disk or a partition of one."""
    disk = _disk(folder)
    if sysfs.exists(f"{disk}/dm"):
        uuid = sysfs.read(f"{disk}/dm/uuid")
        raise Unsuited(next((n for start, n in _MAPPED.items() if uuid.startswith(start)), "device-mapper"))
    if sysfs.exists(f"{disk}/md"):
        raise Unsuited("an md array within another")
    # An NVMe disk that could have two ports hangs under its subsystem, next to links to its controllers.
    controllers = [
        _resolve(path) for path in sysfs.matching(f"{disk.parent}/nvme[0-9]*") if sysfs.link_name(path)
    ]
    drivers: set[str] = set()
    for path in controllers or [disk]:
        for part, name in _FAR_OR_VIRTUAL.items():
            if part in str(path):
                raise Unsuited(f"{name} ({disk.name})")
        chain = [_resolve(f"{up}/driver") for up in path.parents if sysfs.link_name(f"{up}/driver")]
        drivers |= {driver.name for driver in chain if driver.name in DRIVERS}
        controller = next((driver for driver in chain if driver.name not in _ABOVE_CONTROLLERS), None)
        if controller and controller.name not in DRIVERS:
            drivers.add((sysfs.link_name(f"{controller}/module") or controller.name).replace("-", "_"))
    return frozenset(drivers)


def _members(folder: PurePath) -> list[PurePath]:
    def read(name: str) -> str:
        return sysfs.read(f"{folder}/md/{name}")

    array = f"/dev/{folder.name}"
    if read("level") != "raid1":
        raise Unsuited(f"md {read('level').upper()}")
    if read("metadata_version") != "1.2":
        raise Unsuited(f"md RAID1 with metadata {read('metadata_version')}, not 1.2")
    if read("bitmap/location") == "file":
        raise Unsuited("md RAID1 with its bitmap in a file")
    if read("degraded") != "0":
        raise BadInput(f"the array {array} is degraded", "Mend it first; /proc/mdstat tells its state.")
    if read("array_state") == "read-auto" and read("resync_start") != "none":
        raise ResyncPending(folder.name)
    if read("array_state") == "readonly":
        raise BadInput(f"the array {array} is read-only", f"Run `mdadm --readwrite {array}`.")
    if read("sync_action") != "idle" or read("resync_start") != "none":
        work = read("sync_action").replace("idle", "resync")
        raise Busy(f"the array {array} has a {work} to finish", "Wait for it; /proc/mdstat tells how long.")
    members = sysfs.children(f"{folder}/md", "dev-")
    for member in members:
        if not set((state := sysfs.read(f"{member}/state")).split(",")) <= _SOUND:
            raise Unsuited(f"md RAID1 whose member {member.rpartition('/dev-')[2]} is {state}")
    return [_resolve(f"{member}/block") for member in members]


def _superblock(name: str) -> md.Member:
    with open(sysfs.real(f"/dev/{name}"), "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 8192, os.POSIX_FADV_DONTNEED)
        member = md.read_member(file.fileno())
    if not member or member.features:
        raise Unsuited(f"md RAID1 whose member {name} has bad blocks or unusual metadata")
    return member
