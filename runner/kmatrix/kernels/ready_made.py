"""Kernels that someone else compiled: packages, a bare bzImage, or the one that is running."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kmatrix.host import cache, debian, process
from kmatrix.host.console import warn
from kmatrix.host.errors import BadInput, Failure, blame
from kmatrix.kernels.bzimage import read_header
from kmatrix.kernels.config import read_config, read_text
from kmatrix.kernels.embedded import embedded_config
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.stored import NOT_MODULES, index_modules, stored_kernel
from kmatrix.plan import cmdline
from kmatrix.plan.kernel_spec import BzImage, DebFiles, DebianPackage, KernelSpec

_PARTS = re.compile(r"linux-(image|binary|modules|base)-")
_MODULE_FOLDERS = ("usr/lib/modules", "lib/modules")


def ready_made(spec: KernelSpec) -> Kernel:
    with blame(f"kernels.{spec.name}"):
        match spec.binary:
            case DebianPackage(suite, name):
                kernel = _from_archive(suite or debian.DEFAULT_SUITE, name)
            case DebFiles(paths):
                kernel = _from_packages(paths)
            case BzImage(path, modules):
                kernel = _from_image(path, modules)
            case _:
                kernel = running_kernel()
    if not kernel.modules and kernel.config and "m" in read_config(kernel.config).values():
        warn(
            f"kernels.{spec.name} comes without its modules and may not reach the disk. Name them in"
            " `modules` for a bzImage, or list the modules package beside the image's in `binary`."
        )
    return replace(kernel, origin={"source": spec.text, **kernel.origin})


def _from_archive(suite: str, name: str) -> Kernel:
    """A metapackage leads to the image's package, and that to the packages into which it is split."""
    archive = debian.archive(suite)
    packages = [archive.package(name)]
    for package in packages:
        seen = {p.name for p in packages}
        packages += archive.packages(n for n in package.depends if _PARTS.match(n) and n not in seen)
    if not any(_PARTS.match(package.name) for package in packages):
        raise BadInput(f"{name} is not a kernel image", "Name a package such as linux-image-amd64.")
    kernel = _from_packages([archive.download(p) for p in packages], [p.sha256 for p in packages])
    main = max(packages, key=lambda package: ("-modules-" not in package.name, package.size))
    return replace(kernel, origin={"package": main.name, "version": main.version, "sha256": main.sha256})


def _from_packages(debs: Sequence[Path], digests: Sequence[str] = ()) -> Kernel:
    def unpack(entry: Path) -> None:
        root = entry / "root"
        for deb in debs:
            try:
                debian.unpack(deb, root)
            except Failure as failure:
                raise BadInput(f"{deb} cannot be unpacked: {failure}", failure.hint) from None
        images = _files(root, "boot/vmlinuz-*") or _files(root, "usr/lib/modules/*/vmlinuz*")
        if len(images) != 1:
            hint = "List one linux-image package that is not a metapackage, and its linux-modules packages."
            raise BadInput(f"the packages hold {len(images)} kernels, not one", hint)
        release = read_header(images[0]).release
        shutil.copyfile(images[0], entry / "bzImage")
        _store_config(entry, _files(root, f"boot/config-{release}", f"usr/lib/modules/{release}/config"))
        for folder in (path for parent in _MODULE_FOLDERS for path in root.glob(f"{parent}/*/kernel")):
            if folder.parent.name != release:
                hint = "List packages of one release."
                raise BadInput(f"the modules are for {folder.parent.name}, the kernel is {release}", hint)
            target = entry / "lib/modules" / release
            shutil.copytree(folder.parent, target, symlinks=True, copy_function=os.rename, dirs_exist_ok=True)
        if (entry / "lib").exists():
            index_modules(entry, release)
        shutil.rmtree(root)

    digests = digests or [cache.file_digest(deb) for deb in debs]
    entry = cache.cached("binaries", {"packages": sorted(digests), "recipe": cache.recipe(__file__)}, unpack)
    return stored_kernel(entry, {"sha256": ", ".join(digests)})


def _files(root: Path, *patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in root.glob(pattern) if not path.is_symlink()]


def _store_config(entry: Path, candidates: Sequence[Path]) -> None:
    if text := read_text(candidates[0]) if candidates else embedded_config(entry / "bzImage"):
        (entry / "config").write_text(text)


def _from_image(image: Path, modules: Path | None, configs: Sequence[Path] = ()) -> Kernel:
    release = read_header(image).release
    configs = [path for path in (*configs, image.with_name(f"config-{release}")) if path.is_file()]
    if modules:
        below = [modules / parent / release for parent in (*_MODULE_FOLDERS, ".")]
        modules = next((folder for folder in below if folder.is_dir()), modules)
        _check_modules(modules, release)

    def copy(entry: Path) -> None:
        shutil.copyfile(image, entry / "bzImage")
        _store_config(entry, configs)
        if modules:
            shutil.copytree(
                modules,
                entry / "lib/modules" / release,
                ignore=lambda folder, _: NOT_MODULES if Path(folder) == modules else (),
                ignore_dangling_symlinks=True,
            )
            index_modules(entry, release)

    manifest = {
        "release": release,
        "image": cache.file_digest(image),
        "config": cache.file_digest(configs[0]) if configs else "",
        "modules": cache.folder_digest(modules) if modules else "",
    }
    entry = cache.cached("binaries", {**manifest, "recipe": cache.recipe(__file__)}, copy)
    return stored_kernel(entry, {"sha256": manifest["image"]})


def _check_modules(folder: Path, release: str) -> None:
    module = next(folder.glob("kernel/**/*.ko*"), None)
    hint = f"Name the folder lib/modules/{release} that `make modules_install` made."
    if not module and not (folder / "modules.builtin").exists():
        raise BadInput(f"{folder} holds no installed modules", hint)
    magic = process.run(["modinfo", "--field=vermagic", module], check=False).stdout.split() if module else []
    if magic and magic[0].decode() != release:
        raise BadInput(f"the modules in {folder} are for {magic[0].decode()}, the kernel is {release}", hint)


def running_config(root: Path = Path("/")) -> list[Path]:
    """The files that hold the running kernel's configuration, the surest first."""
    release = (root / "proc/sys/kernel/osrelease").read_text().strip()
    places = ("proc/config.gz", f"boot/config-{release}", f"usr/lib/modules/{release}/config")
    return [root / place for place in places if (root / place).is_file()]


def running_kernel(root: Path = Path("/")) -> Kernel:
    """The running kernel, with its modules and its command line."""
    release, version = (
        (root / "proc/sys/kernel" / name).read_text().strip() for name in ("osrelease", "version")
    )
    places = [f"boot/vmlinuz-{release}", *(f"{parent}/{release}/vmlinuz" for parent in _MODULE_FOLDERS)]
    images = [root / place for place in places if (root / place).is_file()]
    if not images:
        hint = "Containers and some virtual machines do not hold theirs. Give its bzImage or .deb as binary."
        raise BadInput(f"the running kernel {release} is not at {root / places[0]}", hint)
    if not os.access(images[0], os.R_OK):
        raise BadInput(f"{images[0]} is readable only by root", f"Run: sudo chmod a+r {images[0]}")
    installed = read_header(images[0]).version
    if installed != version:
        hint = "It was upgraded since the last boot. Reboot, or give that file as binary."
        raise BadInput(f"{images[0]} is {installed!r}, but {version!r} is running", hint)
    folders = [root / parent / release for parent in _MODULE_FOLDERS]
    kernel = _from_image(images[0], next((f for f in folders if f.is_dir()), None), running_config(root))
    return replace(kernel, cmdline=cmdline.split((root / "proc/cmdline").read_text()))
