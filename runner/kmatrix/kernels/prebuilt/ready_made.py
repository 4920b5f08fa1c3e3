"""Kernels that someone else compiled: packages, a bare or a unified image, or one that is installed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kmatrix.formats.text.secrets import masked
from kmatrix.host import debian
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, blame
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.prebuilt import shipped_config, unified
from kmatrix.kernels.prebuilt.bzimage import read_header
from kmatrix.kernels.prebuilt.installed import installed_image, module_folder
from kmatrix.kernels.prebuilt.storing import from_image, from_packages
from kmatrix.linux.modules.drivers import TABLE
from kmatrix.mitigations import cmdline
from kmatrix.plan.kernel_spec import BzImage, DebianPackage, Installed, KernelSpec, PackageFiles

_PARTS = re.compile(r"linux-(image|binary|modules|base)-")
_SWITCH = re.compile(r"[^=]*=([01yn]|on|off)", re.IGNORECASE)


def ready_made(spec: KernelSpec) -> Kernel:
    with blame(f"kernels.{spec.name}"):
        match spec.binary:
            case DebianPackage(suite, name):
                kernel = _from_archive(suite or debian.DEFAULT_SUITE, name)
            case PackageFiles(paths):
                kernel = from_packages(paths)
            case BzImage(path, modules):
                kernel = from_image(path, modules)
                kernel = replace(kernel, cmdline=_without_secrets(unified.command_line(path)))
            case Installed(release):
                kernel = installed_kernel(release)
            case _:
                kernel = running_kernel()
    if kernel.options is None:
        warn(
            f"kernels.{spec.name} comes without its configuration, so only a boot will show whether it can"
            f" run a sweep. Put config-{kernel.release} beside a bzImage, or list the package that holds it."
        )
    elif not kernel.modules and "m" in kernel.options.values():
        warn(
            f"kernels.{spec.name} comes without its modules and may not reach the disk. Name them in"
            " `modules` for a bzImage, or list the modules package beside the image's in `binary`."
        )
    elif absent := _absent_drivers(kernel):
        warn(
            f"kernels.{spec.name} comes without the modules {', '.join(absent)}, which some machines or"
            " workloads need. List all of its modules packages in `binary`, or name the folder in `modules`."
        )
    return replace(kernel, origin={"source": spec.text, **kernel.origin})


def _absent_drivers(kernel: Kernel) -> list[str]:
    """Distributions spread modules over several packages, and an initrd has only a few."""
    options = kernel.options or {}
    files = kernel.modules.rglob("*.ko*") if kernel.modules else ()
    there = {file.name.partition(".")[0].replace("-", "_") for file in files}
    return [
        d.module for d in TABLE if d.in_initramfs and options.get(d.option) == "m" and d.module not in there
    ]


def _from_archive(suite: str, name: str) -> Kernel:
    """A metapackage leads to the image's package, and that to the packages into which it is split."""
    archive = debian.archive(suite)
    packages = [archive.package(name)]
    for package in packages:
        seen = {p.name for p in packages}
        packages += archive.packages(n for n in package.depends if _PARTS.match(n) and n not in seen)
    if not any(_PARTS.match(package.name) for package in packages):
        raise BadInput(f"{name} is not a kernel image", "Name a package such as linux-image-amd64.")
    kernel = from_packages([archive.download(p) for p in packages], [p.sha256 for p in packages])
    main = max(packages, key=lambda package: ("-modules-" not in package.name, package.size))
    return replace(kernel, origin={"package": main.name, "version": main.version, "sha256": main.sha256})


def running_config(root: Path = Path("/")) -> list[Path]:
    """The files that hold the running kernel's configuration, the surest first."""
    release = (root / "proc/sys/kernel/osrelease").read_text().strip()
    places, own = shipped_config.in_system(root, release), root / "proc/config.gz"
    return [*([own] if own.is_file() else []), *places.installed, *places.nearby]


def running_kernel(root: Path = Path("/")) -> Kernel:
    """The running kernel, with its modules and its command line."""
    release, version = (
        (root / "proc/sys/kernel" / name).read_text().strip() for name in ("osrelease", "version")
    )
    return _of_host(installed_image(release, root, version), root, [root / "proc/config.gz"])


def installed_kernel(release: str, root: Path = Path("/")) -> Kernel:
    """It gets the running kernel's command line, so that the two differ in nothing else."""
    return _of_host(installed_image(release, root), root, [])


def _of_host(image: Path, root: Path, configs: Sequence[Path]) -> Kernel:
    kernel = from_image(image, module_folder(read_header(image).release, root), configs)
    return replace(kernel, cmdline=_without_secrets((root / "proc/cmdline").read_text()))


def _without_secrets(line: str) -> tuple[str, ...]:
    """They are for the host's own initramfs. A mere switch is none, even if it is `secretmem.enable=1`."""
    words = cmdline.split(line)
    secret = [word for word in words if masked(word) != word and not _SWITCH.fullmatch(word)]
    if secret:
        names = ", ".join(masked(word).partition("=")[0] for word in secret)
        say(f"Left out of the inherited command line, since they may hold secrets: {names}")
    return tuple(word for word in words if word not in secret)
