"""From a matrix's cell and its kernel to what the plan says of it."""

from collections.abc import Collection

from kmatrix.formats.plan import KernelInfo
from kmatrix.host import cache
from kmatrix.image.requirements import Config
from kmatrix.initramfs.modules import available
from kmatrix.kernels.kernel import Kernel
from kmatrix.linux.modules.drivers import WATCHDOGS

_XLOADFLAGS, _XLF_5LEVEL = 0x236, 1 << 5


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
    modules, options = available(kernel), config or {}
    return tuple(name for name, d in WATCHDOGS.items() if d.module in modules or options.get(d.option) == "y")


def five_level(kernel: Kernel) -> bool:
    with kernel.image.open("rb") as file:
        return bool(file.read(_XLOADFLAGS + 1)[-1] & _XLF_5LEVEL)
