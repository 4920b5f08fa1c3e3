"""What lies between an image and the disks. Only what a guest has proven is accepted."""

import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import PurePath

from kmatrix.host.errors import BadInput, Failure
from kmatrix.linux import sysfs
from kmatrix.linux.block import md
from kmatrix.linux.drivers import DRIVERS

_ELSEWHERE = "Put it on ext4 or XFS, on a plain partition or md RAID1, or on a spare partition."
_MAPPED = {"CRYPT-LUKS": "LUKS", "CRYPT-": "dm-crypt", "LVM-": "LVM", "mpath-": "multipath"}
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


class Busy(Failure):
    """It will pass by itself."""


class ResyncPending(Busy):
    """md leaves an array that nobody has written to read-only, and does not resynchronise it until then."""

    def __init__(self, array: str) -> None:
        hint = f"Start it with `mdadm --readwrite /dev/{array}`; /proc/mdstat tells how long it takes."
        super().__init__(f"the array /dev/{array} has a resync pending, and is auto-read-only", hint)
        self.array = array


@dataclass(frozen=True)
class Storage:
    """The block device under an image. `array` is its UUID if it is RAID1, and `members` its parts.

    `drivers` are what a kernel needs to reach the image: names in `DRIVERS`, or else of modules.
    `file_system` is empty if the device is the image. `lockless` is whether the array's bitmap is that kind.
    """

    name: str
    size: int
    drivers: frozenset[str]
    file_system: str = ""
    array: str = ""
    members: dict[str, md.Member] = field(default_factory=dict)
    lockless: bool = False

    def describe(self) -> str:
        device = f"/dev/{self.name}" + (f", RAID1 of {' and '.join(self.members)}" if self.array else "")
        return f"a file on {self.file_system} on {device}" if self.file_system else f"all of {device}"


@dataclass(frozen=True)
class Mount:
    number: str
    device: str
    point: str
    kind: str
    options: str


def mounts() -> list[Mount]:
    rows = (line.split(" ") for line in sysfs.read("/proc/self/mountinfo").splitlines())
    return [Mount(row[0], row[2], row[4], row[row.index("-") + 1], row[-1]) for row in rows]


def of_image(descriptor: int) -> Storage:
    status = os.fstat(descriptor)
    return of_device(status.st_rdev) if stat.S_ISBLK(status.st_mode) else of_file(descriptor)


def of_file(descriptor: int) -> Storage:
    number = sysfs.fields(f"/proc/self/fdinfo/{descriptor}").get("mnt_id")
    mount = next((mount for mount in mounts() if mount.number == number), None)
    if not mount or mount.kind not in ("ext4", "xfs"):
        raise _unproven(mount.kind if mount else "a file system that is mounted elsewhere")
    folder = _resolve(f"/sys/dev/block/{mount.device}")
    options = f"{mount.options} {sysfs.read(f'/proc/fs/ext4/{folder.name}/options')}"
    # The one would replay old data over the results, and the other keeps files on a second device.
    if option := re.search(r"\b(data=journal|rtdev)\b", options):
        raise _unproven(f"{mount.kind} with {option[0]}")
    return _storage(folder, mount.kind)


def of_device(number: int) -> Storage:
    device = f"{os.major(number)}:{os.minor(number)}"
    folder = _resolve(f"/sys/dev/block/{device}")
    found = _storage(folder, "")
    if not found.array and not sysfs.exists(f"{folder}/partition"):
        raise BadInput(
            f"/dev/{folder.name} is a whole disk, which firmware might boot in place of the host's system",
            "Write the image to a partition, or launch it as a file.",
        )
    if any(mount.device == device for mount in mounts()):
        raise BadInput(f"/dev/{folder.name} is mounted", "Unmount it, and write the image again.")
    return found


def _resolve(path: str) -> PurePath:
    return PurePath(sysfs.resolve(path))


def _unproven(what: str) -> BadInput:
    return BadInput(f"the image is on {what}, which launch is not proven to be safe with", _ELSEWHERE)


def _storage(folder: PurePath, file_system: str) -> Storage:
    size = int(sysfs.read(f"{folder}/size")) * 512
    if holders := sysfs.children(f"{folder}/holders"):
        whole = os.path.basename(holders[0])
        raise BadInput(f"/dev/{folder.name} is part of /dev/{whole}, and is never written to by itself")
    if not sysfs.exists(f"{folder}/md"):
        drivers = _disk_drivers(folder)
        for part in {folder, _disk(folder)}:
            _check_not_a_member(part)
        return Storage(
            folder.name, size, drivers | ({"device-mapper"} if file_system else set()), file_system
        )
    members = _members(folder)
    drivers = frozenset({"raid1", "device-mapper"}).union(*(_disk_drivers(m) for m in members))
    found = {member.name: _superblock(member.name) for member in members}
    uuid, *others = {member.array for member in found.values()}
    if others:
        raise Failure(f"the members of /dev/{folder.name} do not agree on which array they belong to")
    lockless = "[llbitmap]" in sysfs.read(f"{folder}/md/bitmap_type")
    return Storage(folder.name, size, drivers, file_system, uuid, found, lockless)


def _disk(folder: PurePath) -> PurePath:
    return folder.parent if sysfs.exists(f"{folder}/partition") else folder


def _disk_drivers(folder: PurePath) -> frozenset[str]:
    """Refuses all but a local disk or a partition of one."""
    disk = _disk(folder)
    if sysfs.exists(f"{disk}/dm"):
        uuid = sysfs.read(f"{disk}/dm/uuid")
        raise _unproven(next((n for start, n in _MAPPED.items() if uuid.startswith(start)), "device-mapper"))
    if sysfs.exists(f"{disk}/md"):
        raise _unproven("a partition of an md array" if disk != folder else "an md array within another")
    # An NVMe disk that could have two ports hangs under its subsystem, next to links to its controllers.
    controllers = [
        _resolve(path) for path in sysfs.matching(f"{disk.parent}/nvme[0-9]*") if sysfs.link_name(path)
    ]
    drivers: set[str] = set()
    for path in controllers or [disk]:
        for part, name in _FAR_OR_VIRTUAL.items():
            if part in str(path):
                raise _unproven(f"{name} ({disk.name})")
        chain = [_resolve(f"{up}/driver") for up in path.parents if sysfs.link_name(f"{up}/driver")]
        drivers |= {driver.name for driver in chain if driver.name in DRIVERS}
        controller = next((driver for driver in chain if driver.name not in _ABOVE_CONTROLLERS), None)
        if controller and controller.name not in DRIVERS:
            drivers.add((sysfs.link_name(f"{controller}/module") or controller.name).replace("-", "_"))
    return frozenset(drivers)


def _check_not_a_member(folder: PurePath) -> None:
    """With its metadata at the end, half of a mirror that was never assembled mounts like any disk."""
    known = sysfs.read(f"/run/udev/data/b{sysfs.read(f'{folder}/dev')}")
    if kind := re.search(r"^E:ID_FS_TYPE=(\w+_raid_member)$", known, re.MULTILINE):
        raise BadInput(f"/dev/{folder.name} is a lone member of an array ({kind[1]})", _ELSEWHERE)


def _members(folder: PurePath) -> list[PurePath]:
    def read(name: str) -> str:
        return sysfs.read(f"{folder}/md/{name}")

    array = f"/dev/{folder.name}"
    if read("level") != "raid1":
        raise _unproven(f"md {read('level').upper()}")
    if read("metadata_version") != "1.2":
        raise _unproven(f"md RAID1 with metadata {read('metadata_version')}, not 1.2")
    if read("bitmap/location") == "file":
        raise _unproven("md RAID1 with its bitmap in a file")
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
            raise _unproven(f"md RAID1 whose member {member.rpartition('/dev-')[2]} is {state}")
    return [_resolve(f"{member}/block") for member in members]


def _superblock(name: str) -> md.Member:
    with open(sysfs.real(f"/dev/{name}"), "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 8192, os.POSIX_FADV_DONTNEED)
        member = md.read_member(file.fileno())
    if not member or member.features:
        raise _unproven(f"md RAID1 whose member {name} has bad blocks or unusual metadata")
    return member
