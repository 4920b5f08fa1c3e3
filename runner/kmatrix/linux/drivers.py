"""Loading the modules that this machine's devices ask for, as udev would."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kmatrix.formats.plan import Settings
from kmatrix.linux import kernel_log, programs, sysfs

_BUSES = ("pci", "virtio", "usb", "scsi", "platform", "acpi", "mmc", "vmbus", "xen")
_DISK_CLASSES = ("0x01", "0x0c03")  # storage, USB


def load(*names: str) -> None:
    """A module that is built in, missing or of no use on this machine is no error."""
    if names:
        _modprobe("-a", *names)


def _modprobe(*arguments: str) -> None:
    if os.path.exists(f"/lib/modules/{os.uname().release}/modules.dep"):
        # BusyBox first offers each file as it is, and kernels that cannot unpack it complain.
        with kernel_log.silence():
            programs.run("modprobe", "-q", *arguments)


class Drivers:
    def __init__(self) -> None:
        self._seen: set[str] = set()

    def load_new(self, only: Callable[[str], bool] = bool) -> bool:
        """Whether devices have appeared since the last call. A driver may bring up further ones."""
        devices = {path for bus in _BUSES for path in sysfs.children(f"/sys/bus/{bus}/devices")}
        new = sorted(filter(only, devices - self._seen))
        self._seen.update(new)
        # Not every bus has a modalias file.
        events = (sysfs.read(f"{device}/uevent").partition("MODALIAS=")[2] for device in new)
        load(*dict.fromkeys(event.partition("\n")[0] for event in events if event))
        return bool(new)

    def load_watchdogs(self) -> None:
        """The drivers of all but the disks' controllers."""
        self.load_new(
            lambda path: "/pci/" in path and not sysfs.read(f"{path}/class").startswith(_DISK_CLASSES)
        )
        self.load_new(lambda path: "/platform/" in path)


def load_ipmi_watchdog() -> None:
    """It has to come before any other, because it knows only the one device file /dev/watchdog."""
    if sysfs.children("/sys/bus/acpi/devices", "IPI0001") or sysfs.children(
        "/sys/devices/platform", "dmi-ipmi"
    ):
        load("ipmi_si")
        # Not every modprobe takes a module's options from the kernel's command line.
        options = (
            f"{name.partition('.')[2]}={value}"
            for name, value in sysfs.parameters().items()
            if name.startswith("ipmi_watchdog.")
        )
        _modprobe("ipmi_watchdog", *options)


def load_for_cpu() -> None:
    """Frequency scaling, temperature and energy."""
    load(*sysfs.read(f"{sysfs.CPU}/modalias").split())


WATCHDOGS = {
    "IPMI": ("IPMI_WATCHDOG", "ipmi_watchdog"),
    "wdat_wdt": ("WDAT_WDT", "wdat_wdt"),
    "iTCO_wdt": ("ITCO_WDT", "iTCO_wdt"),
    "SP5100 TCO timer": ("SP5100_TCO", "sp5100_tco"),
    "i6300ESB timer": ("I6300ESB_WDT", "i6300esb"),
}
# The controller counts tenths of a second in 16 bits.
_IPMI_LONGEST = 6553


def ipmi_parameters(settings: Settings) -> tuple[str, ...]:
    """Without these, the IPMI driver stops the timer when it loads.

    Nobody feeds it until the agent runs, and built-in disk drivers look for their disks before that.
    """
    timeout = min(max(settings.watchdog + settings.disk_wait, 120), _IPMI_LONGEST)
    return ("ipmi_watchdog.start_now=1", f"ipmi_watchdog.timeout={timeout}")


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


def lacking(config: Mapping[str, str] | None, *, modular: bool) -> tuple[str, ...]:
    """The `DRIVERS` that a kernel is known not to have. `modular` is whether its modules came with it."""
    present = ("y", "m") if modular else ("y",)
    return tuple(name for name, d in DRIVERS.items() if config and config.get(d.option) not in present)
