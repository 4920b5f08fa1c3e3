"""The drivers that a sweep may need, and loading those that this machine's devices ask for, as udev would."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from kmatrix.formats.plan import Settings
from kmatrix.linux import sysfs
from kmatrix.linux.modules import modprobe

# A `disk` makes a disk appear in /dev, whichever `controller` it hangs on. A virtio disk also needs a
# `transport`. `packs` are what a workload's pack and the scratch area are mounted with.
Role = Literal["disk", "controller", "transport", "mapping", "watchdog", "packs", "other"]


class Driver(NamedTuple):
    """`option` is given where a kernel's configuration is checked for it.

    `bus` is where its devices appear. Without one, it is loaded by name or for the CPU.
    `name` is the one in sysfs, by which a plan says that a kernel lacks it. `since` is the first
    `Plan.agent` whose images say so. `identity` is what it calls its watchdog. Plans store both names.
    """

    module: str
    role: Role = "other"
    option: str = ""
    bus: str = ""
    name: str = ""
    since: int = 0
    identity: str = ""
    in_initramfs: bool = True


TABLE = (
    Driver("raid1", "mapping", "MD_RAID1", name="raid1"),
    Driver("dm_mod", "mapping", "BLK_DEV_DM", name="device-mapper"),
    Driver("ipmi_watchdog", "watchdog", "IPMI_WATCHDOG", name="ipmi_watchdog", identity="IPMI"),
    Driver("nvme", "disk", "BLK_DEV_NVME", "pci", "nvme"),
    Driver("vmd", "controller", "VMD", "pci", "vmd"),
    Driver("sd_mod", "disk", "BLK_DEV_SD", "scsi", "sd"),
    Driver("ahci", "controller", "SATA_AHCI", "pci", "ahci"),
    Driver("ata_piix", "controller", "ATA_PIIX", "pci", "ata_piix"),
    Driver("megaraid_sas", "controller", "MEGARAID_SAS", "pci", "megaraid_sas"),
    Driver("mpt3sas", "controller", "SCSI_MPT3SAS", "pci", "mpt3sas"),
    Driver("smartpqi", "controller", "SCSI_SMARTPQI", "pci", "smartpqi"),
    Driver("hpsa", "controller", "SCSI_HPSA", "pci", "hpsa"),
    Driver("aacraid", "controller", "SCSI_AACRAID", "pci", "aacraid"),
    Driver("virtio_blk", "disk", "VIRTIO_BLK", "virtio", "virtio_blk"),
    Driver("virtio_scsi", "controller", "SCSI_VIRTIO", "virtio", "virtio_scsi"),
    Driver("usb_storage", "controller", "USB_STORAGE", "usb", "usb-storage"),
    Driver("uas", "controller", "USB_UAS", "usb", "uas"),
    Driver("mpi3mr", "controller", "SCSI_MPI3MR", "pci", "mpi3mr", since=1),
    Driver("mmc_block", "disk", "MMC_BLOCK", "mmc", "mmcblk", since=1),
    Driver("sdhci_pci", "controller", "MMC_SDHCI_PCI", "pci", "sdhci-pci", since=1),
    Driver("sdhci_acpi", "controller", "MMC_SDHCI_ACPI", "platform", "sdhci-acpi", since=1),
    Driver("hv_storvsc", "controller", "HYPERV_STORAGE", "vmbus", "hv_storvsc", since=1),
    Driver("pci_hyperv", "controller", "PCI_HYPERV", "vmbus", "hv_pci", since=1),
    Driver("vmw_pvscsi", "controller", "VMWARE_PVSCSI", "pci", "vmw_pvscsi", since=1),
    Driver("xen_blkfront", "disk", "XEN_BLKDEV_FRONTEND", "xen"),
    # It is large and seldom wanted, and every hop would copy it. `machine.modules` brings it along.
    Driver("nd_pmem", "disk", "BLK_DEV_PMEM", in_initramfs=False),
    Driver("ide_gd_mod", "disk", "IDE_GD", in_initramfs=False),  # its controllers have to be named anyway
    Driver("cciss", "disk", "BLK_CPQ_CISS_DA", "pci"),
    Driver("virtio_pci", "transport", "VIRTIO_PCI", "pci"),
    Driver("virtio_mmio", "transport", "VIRTIO_MMIO", "platform"),
    *(Driver(usb, "controller", bus="pci") for usb in ("xhci_pci", "xhci_pci_renesas", "ehci_pci")),
    *(Driver(usb, "controller", bus="pci") for usb in ("ohci_pci", "uhci_hcd")),
    Driver("wdat_wdt", "watchdog", "WDAT_WDT", "platform", identity="wdat_wdt"),
    Driver("iTCO_wdt", "watchdog", "ITCO_WDT", "platform", identity="iTCO_wdt"),
    Driver("sp5100_tco", "watchdog", "SP5100_TCO", "pci", identity="SP5100 TCO timer"),
    Driver("i6300esb", "watchdog", "I6300ESB_WDT", "pci", identity="i6300ESB timer"),
    # What watchdogs sit on.
    Driver("ipmi_si", bus="acpi"),
    Driver("lpc_ich", bus="pci"),
    Driver("i2c_i801", bus="pci"),
    Driver("loop", "packs", "BLK_DEV_LOOP"),
    Driver("squashfs", "packs", "SQUASHFS"),
    Driver("ext4", "packs", "EXT4_FS"),
    *map(Driver, ("crc32c_generic", "crc32c_intel", "unix")),  # ext4 and workloads ask for these
    *map(Driver, ("msr", "ramoops", "configs")),  # evidence
    *map(Driver, ("acpi_cpufreq", "amd_pstate")),
    *map(Driver, ("cpufreq_powersave", "cpufreq_ondemand", "cpufreq_conservative")),
    *map(Driver, ("coretemp", "k10temp", "intel_rapl", "intel_rapl_msr")),  # sensors
)
# Those that a launch may depend on, by their names in sysfs.
DRIVERS = {driver.name: driver for driver in TABLE if driver.name}
WATCHDOGS = {driver.identity: driver for driver in TABLE if driver.identity}
_BUSES = {driver.bus for driver in TABLE if driver.bus}
_DISK_CLASSES = ("0x01", "0x0c03")  # storage, USB


def load(*names: str) -> None:
    """A module that is built in, missing or of no use on this machine is no error."""
    modprobe.load(*names)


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
        modprobe.run("ipmi_watchdog", *options)


def load_for_cpu() -> None:
    """Frequency scaling, temperature and energy."""
    load(*sysfs.read(f"{sysfs.CPU}/modalias").split())


# The controller counts tenths of a second in 16 bits.
_IPMI_LONGEST = 6553


def ipmi_parameters(settings: Settings) -> tuple[str, ...]:
    """Without these, the IPMI driver stops the timer when it loads.

    Nobody feeds it until the agent runs, and built-in disk drivers look for their disks before that.
    """
    timeout = min(max(settings.watchdog + settings.disk_wait, 120), _IPMI_LONGEST)
    return ("ipmi_watchdog.start_now=1", f"ipmi_watchdog.timeout={timeout}")


def lacking(config: Mapping[str, str] | None, *, modular: bool) -> tuple[str, ...]:
    """The `DRIVERS` that a kernel is known not to have. `modular` is whether its modules came with it."""
    present = ("y", "m") if modular else ("y",)
    return tuple(name for name, d in DRIVERS.items() if config and config.get(d.option) not in present)
