"""Loading the modules that this machine's devices ask for, as udev would."""

import os
from collections.abc import Callable

from kmatrix.agent import kernel_log, programs, sysfs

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
