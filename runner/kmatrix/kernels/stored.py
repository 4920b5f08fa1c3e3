"""A kernel as a cache entry holds it, whether it was compiled here or came ready-made."""

from pathlib import Path

from kmatrix.host import process
from kmatrix.kernels.config.dotconfig import read_config, unquote
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.prebuilt.bzimage import read_header

NOT_MODULES = ("build", "source")


def stored_kernel(entry: Path, origin: dict[str, str]) -> Kernel:
    """The kernel in a cache entry, which holds `bzImage` and may hold `config` and `lib/modules`."""
    header = read_header(entry / "bzImage")
    config, modules = entry / "config", entry / "lib/modules" / header.release
    return Kernel(
        image=entry / "bzImage",
        release=header.release,
        version=header.version,
        compiler=unquote(read_config(config).get("CC_VERSION_TEXT", "")) if config.exists() else "",
        config=config if config.exists() else None,
        modules=modules if modules.exists() else None,
        origin=origin,
    )


def index_modules(entry: Path, release: str) -> None:
    """Run depmod, and drop the links that lead out of the cache to headers and sources."""
    for link in NOT_MODULES:
        if (path := entry / "lib/modules" / release / link).is_symlink():
            path.unlink()
    process.run(["depmod", "--basedir", entry, release])
