"""From a matrix's cell and its kernel to what the plan says of it."""

from collections.abc import Collection, Mapping

from kmatrix.formats.plan import KernelInfo
from kmatrix.formats.watchdogs import WATCHDOGS
from kmatrix.host import cache
from kmatrix.host.errors import BadInput
from kmatrix.initramfs.modules import available
from kmatrix.kernels.kernel import Kernel

Config = Mapping[str, str] | None

_XLOADFLAGS, _XLF_5LEVEL = 0x236, 1 << 5
_NEEDED = ("BLK_DEV_INITRD", "DEVTMPFS", "PROC_FS", "SYSFS", "TMPFS", "BINFMT_ELF", "BINFMT_SCRIPT", "PRINTK")


def kernel_info(kernel: Kernel, config: Config, symbols: Collection[str], *, compiled: bool) -> KernelInfo:
    return KernelInfo(
        release=kernel.release,
        version=kernel.version,
        compiler=kernel.compiler,
        image_sha256=cache.file_digest(kernel.image),
        config_sha256=cache.file_digest(kernel.config) if kernel.config else "",
        options=None
        if config is None
        else {name: config[name] for name in sorted(symbols) if name in config},
        origin=kernel.origin,
        compiled=compiled,
    )


def watchdogs(kernel: Kernel, config: Config) -> tuple[str, ...]:
    """Those that it is known to have a driver for."""
    modules = available(kernel)
    drivers = WATCHDOGS.items()
    return tuple(
        n for n, (option, module) in drivers if module in modules or (config or {}).get(option) == "y"
    )


def five_level(kernel: Kernel) -> bool:
    with kernel.image.open("rb") as file:
        return bool(file.read(_XLOADFLAGS + 1)[-1] & _XLF_5LEVEL)


def check_can_sweep(name: str, config: Config, *, launcher: bool = False) -> None:
    """A cell that cannot kexec resets instead, but the launcher has no such way out."""
    if config is None:
        return
    missing = [option for option in _NEEDED if config.get(option) != "y"]
    if launcher and "y" not in (config.get("KEXEC"), config.get("KEXEC_FILE")):
        missing.append("KEXEC_FILE")
    if missing:
        listed = ", ".join(f"CONFIG_{option}" for option in missing)
        raise BadInput(f"{name} cannot run a sweep: it lacks {listed}", "Give its source, or another build.")
