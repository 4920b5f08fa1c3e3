"""What a sweep needs of a kernel, held against what the kernel's files show."""

from collections.abc import Mapping

from kmatrix.host.errors import BadInput
from kmatrix.initramfs.modules import available
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.prebuilt import pe
from kmatrix.linux.modules.drivers import TABLE, Driver

Config = Mapping[str, str] | None

# /init and the agent need these before they can load any module.
_BUILT_IN = (
    *("BLK_DEV_INITRD", "BINFMT_ELF", "BINFMT_SCRIPT", "DEVTMPFS", "PROC_FS", "SYSFS", "TMPFS", "PRINTK"),
    "FUTEX",  # glibc aborts without it, as soon as the watchdog's thread waits
    "MULTIUSER",  # each workload is given its user and groups
    "BLOCK",
)
_FATAL = {
    "CMDLINE_OVERRIDE": "ignores the command line that it is given",
    "INITRAMFS_FORCE": "ignores the initramfs that it is given",
}
_ANOTHER = "Give its source, or another build."


def usable(kernel: Kernel, config: Config) -> Config:
    """`config`, but that a driver is off if its module did not come with the kernel."""
    if config is None:
        return None
    modules = available(kernel)
    absent = (d for d in TABLE if d.module not in modules)
    return {**config, **{driver.option: "n" for driver in absent if config.get(driver.option) == "m"}}


def check_can_sweep(name: str, kernel: Kernel, config: Config) -> None:
    if not config or not (present := usable(kernel, config)):
        return
    known = {"MULTIUSER": "y", **config}  # before 4.1, as in RHEL 7, every kernel has it and none names it
    if missing := [f"CONFIG_{option}" for option in _BUILT_IN if known.get(option) != "y"]:
        raise BadInput(f"{name} cannot run a sweep: it lacks {', '.join(missing)}", _ANOTHER)
    for option, effect in _FATAL.items():
        if config.get(option) == "y":
            raise BadInput(f"{name} cannot run a sweep: with CONFIG_{option} it {effect}", _ANOTHER)
    if _disk_drivers(present):
        return
    if modular := _disk_drivers(config):
        raise BadInput(
            f"{name} cannot run a sweep: its disk drivers are modules that did not come with it "
            f"({', '.join(driver.module for driver in modular)})",
            "Name their folder in modules, or list the modules package beside the image's in binary.",
        )
    examples = "CONFIG_BLK_DEV_SD, CONFIG_BLK_DEV_NVME, or CONFIG_VIRTIO_BLK with CONFIG_VIRTIO_PCI"
    raise BadInput(f"{name} cannot run a sweep: it has no disk driver, such as {examples}", _ANOTHER)


def check_can_launch(config: Config, cells: Mapping[str, Kernel | None]) -> None:
    """A cell that cannot kexec resets instead, but the launcher has no such way out.

    `cells` are the kernels by name, with None for one that is yet to be compiled.
    """
    if config is None:
        return
    on = {option for option, value in config.items() if value == "y"}
    locked = bool(on & {"LOCK_DOWN_KERNEL_FORCE_INTEGRITY", "LOCK_DOWN_KERNEL_FORCE_CONFIDENTIALITY"})
    if "KEXEC" in on and not locked:
        return
    hint = "Name another kernel as launcher, or leave out launcher to get Debian's."
    if "KEXEC_FILE" not in on:
        raise BadInput("the launcher cannot run a sweep: it lacks CONFIG_KEXEC_FILE", hint)
    if on & {"KEXEC_SIG_FORCE", "KEXEC_VERIFY_SIG"} or (locked and "KEXEC_SIG" in on):
        for name, kernel in cells.items():
            if not (kernel and pe.signatures(kernel.image.read_bytes())):
                raise BadInput(
                    f"the launcher starts only signed kernels, and {name} is not signed",
                    f"{hint} For a machine with Secure Boot, --sign KEY CERT does too.",
                )


def _disk_drivers(config: Mapping[str, str]) -> list[Driver]:
    on = [driver for driver in TABLE if config.get(driver.option) in ("y", "m")]
    has_transport = any(driver.role == "transport" for driver in on)
    return [driver for driver in on if driver.role == "disk" and (driver.bus != "virtio" or has_transport)]
