"""What `kmatrix launch` tells the agent, and how both reach an image that lies in pieces on a host's disk."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from kmatrix.formats import codec, cpio
from kmatrix.formats.blob import Blob

TICKET = "/kmatrix-ticket.json"
# For every kernel of a launched sweep. After a panic the IPMI driver would give its watchdog 255 s, and
# a controller that keeps counting through the reset would then reset the host's own system.
HOSTED = ("kmatrix.hosted=1", "ipmi_watchdog.panic_wdt_timeout=1")
CHUNK = 1 << 20
# The drivers that may stand between a kernel and a host's disk: the name in sysfs, and the option.
DRIVERS = {
    "raid1": "MD_RAID1",
    "device-mapper": "BLK_DEV_DM",
    "ipmi_watchdog": "IPMI_WATCHDOG",
    "nvme": "BLK_DEV_NVME",
    "vmd": "VMD",
    "sd": "BLK_DEV_SD",
    "ahci": "SATA_AHCI",
    "ata_piix": "ATA_PIIX",
    "megaraid_sas": "MEGARAID_SAS",
    "mpt3sas": "SCSI_MPT3SAS",
    "smartpqi": "SCSI_SMARTPQI",
    "hpsa": "SCSI_HPSA",
    "aacraid": "SCSI_AACRAID",
    "virtio_blk": "VIRTIO_BLK",
    "virtio_scsi": "SCSI_VIRTIO",
    "usb-storage": "USB_STORAGE",
    "uas": "USB_UAS",
}


@dataclass(frozen=True)
class Site:
    """The block device under the image: the RAID1 array with the UUID `array`, or else one of `size` bytes.

    `extents` are the stretches of it that make up the image, in order. With none, the device is the image.
    """

    size: int
    extents: tuple[Blob, ...] = ()
    array: str = ""

    def pieces(self, area: Blob) -> Iterator[tuple[int, int]]:
        """The offsets and sizes on the device of an area of the image, in pieces that are quick to read."""
        start = 0
        for extent in self.extents or (Blob(0, self.size),):
            end = min(start + extent.size, area.offset + area.size)
            for at in range(max(start, area.offset), end, CHUNK):
                yield extent.offset + at - start, min(CHUNK, end - at)
            start += extent.size

    def digest(self, device: int, areas: Iterable[Blob]) -> str:
        found = hashlib.sha256()
        for area in areas:
            for offset, size in self.pieces(area):
                found.update(os.pread(device, size, offset))
        return found.hexdigest()


@dataclass(frozen=True)
class Proof:
    """These areas of the image have this digest."""

    areas: tuple[Blob, ...]
    digest: str

    def holds(self, site: Site, device: int) -> bool:
        return site.digest(device, self.areas) == self.digest


@dataclass(frozen=True)
class Ticket:
    """One launch. It travels from kernel to kernel as the first part of the initrd.

    `mark` covers the journal's record of this launch, which no other place on any disk holds. `writable`
    covers all that the sweep may write to, as the host left it. `deadline` is a time on the machine's
    battery clock, by which every kernel sets its own. `parameters` come from the host's command line.
    """

    site: Site
    mark: Proof
    writable: Proof
    parameters: tuple[str, ...] = ()
    deadline: float | None = None
    rehearsal: bool = False
    without_watchdog: bool = False

    def as_archive(self) -> bytes:
        """Uncompressed, which may come before parts of any compression, and before early microcode."""
        return cpio.archive([cpio.member(TICKET[1:], 0o100400, codec.encode(self))])


def lacking(config: Mapping[str, str] | None, *, modular: bool) -> tuple[str, ...]:
    """The `DRIVERS` that a kernel is known not to have. `modular` is whether its modules came with it."""
    present = ("y", "m") if modular else ("y",)
    return tuple(name for name, option in DRIVERS.items() if config and config.get(option) not in present)
