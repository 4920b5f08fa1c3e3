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


@dataclass(frozen=True)
class Driver:
    """`since` is the first `Plan.agent` whose images tell whether a kernel lacks it."""

    option: str
    module: str
    since: int = 0


# The drivers that may stand between a kernel and a host's disk, by their names in sysfs.
DRIVERS = {
    "raid1": Driver("MD_RAID1", "raid1"),
    "device-mapper": Driver("BLK_DEV_DM", "dm_mod"),
    "ipmi_watchdog": Driver("IPMI_WATCHDOG", "ipmi_watchdog"),
    "nvme": Driver("BLK_DEV_NVME", "nvme"),
    "vmd": Driver("VMD", "vmd"),
    "sd": Driver("BLK_DEV_SD", "sd_mod"),
    "ahci": Driver("SATA_AHCI", "ahci"),
    "ata_piix": Driver("ATA_PIIX", "ata_piix"),
    "megaraid_sas": Driver("MEGARAID_SAS", "megaraid_sas"),
    "mpt3sas": Driver("SCSI_MPT3SAS", "mpt3sas"),
    "smartpqi": Driver("SCSI_SMARTPQI", "smartpqi"),
    "hpsa": Driver("SCSI_HPSA", "hpsa"),
    "aacraid": Driver("SCSI_AACRAID", "aacraid"),
    "virtio_blk": Driver("VIRTIO_BLK", "virtio_blk"),
    "virtio_scsi": Driver("SCSI_VIRTIO", "virtio_scsi"),
    "usb-storage": Driver("USB_STORAGE", "usb_storage"),
    "uas": Driver("USB_UAS", "uas"),
    "mpi3mr": Driver("SCSI_MPI3MR", "mpi3mr", since=1),
    "mmcblk": Driver("MMC_BLOCK", "mmc_block", since=1),
    "sdhci-pci": Driver("MMC_SDHCI_PCI", "sdhci_pci", since=1),
    "sdhci-acpi": Driver("MMC_SDHCI_ACPI", "sdhci_acpi", since=1),
    "hv_storvsc": Driver("HYPERV_STORAGE", "hv_storvsc", since=1),
    "hv_pci": Driver("PCI_HYPERV", "pci_hyperv", since=1),
    "vmw_pvscsi": Driver("VMWARE_PVSCSI", "vmw_pvscsi", since=1),
}


@dataclass(frozen=True)
class Site:
    """The block device under the image: the RAID1 array with the UUID `array`, or else one of `size` bytes.

    `extents` are the stretches of it that make up the image, in order. With none, the device is the image.
    """

    size: int
    extents: tuple[Blob, ...] = ()
    array: str = ""

    def on_member(self, data_offset: int) -> "Site":
        """The same image on a member of the array, whose data starts there."""
        return Site(self.size, tuple(Blob(data_offset + e.offset, e.size) for e in self.extents))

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
    return tuple(name for name, d in DRIVERS.items() if config and config.get(d.option) not in present)
