"""From packages or a bare image to a cache entry: the bzImage, its configuration and its modules."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.errors import BadInput
from kmatrix.host.files import remove_tree
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.prebuilt import archives, installed, pe, shipped_config, unified
from kmatrix.kernels.prebuilt.bzimage import read_header
from kmatrix.kernels.prebuilt.shipped_config import MODULE_FOLDERS, Places
from kmatrix.kernels.stored import NOT_MODULES, index_modules, stored_kernel

_MODULE = re.compile(r".*\.ko(\.\w+)?")
_WHICH_PACKAGES = (
    "List the package with the image, such as linux-image-RELEASE, kernel-core or kernel-default, and those"
    " with its modules. A metapackage holds neither."
)


def from_packages(packages: Sequence[Path], digests: Sequence[str] = ()) -> Kernel:
    def unpack(entry: Path) -> None:
        root = entry / "root"
        archives.unpack(packages, root)
        image = _only_kernel(root)
        release = read_header(image).release
        _store_image(entry, image, shipped_config.in_system(root, release))
        if not (entry / "config").exists():
            _check_complete(list(filter(archives.is_deb, packages)))
        _take_modules(entry, root, release)
        remove_tree(root)

    digests = digests or [cache.file_digest(package) for package in packages]
    entry = cache.cached("binaries", {"packages": sorted(digests), "recipe": _recipe()}, unpack)
    return stored_kernel(entry, {"sha256": ", ".join(digests)})


def _only_kernel(root: Path) -> Path:
    """It may be there several times: in /boot, beside its modules, and in a unified image."""
    builds: dict[tuple[str, str], Path] = {}
    for path, header in installed.kernels(root):
        builds.setdefault((header.release, header.version), path)
    if not builds and (others := installed.candidates(root)):
        hint = "List the packages for x86-64, which Debian calls amd64."
        raise BadInput(f"/{others[0].relative_to(root)} in the packages is no x86-64 kernel", hint)
    if len(builds) != 1:
        raise BadInput(f"the packages hold {len(builds)} kernels, not one", _WHICH_PACKAGES)
    return next(iter(builds.values()))


def _check_complete(debs: Sequence[Path]) -> None:
    """Ubuntu keeps both the drivers and the configuration in a package that the image's depends on."""
    names, depends = (
        " ".join(process.output(["dpkg-deb", "--field", deb, field]) for deb in debs)
        for field in ("Package", "Depends")
    )
    for needed in re.findall(r"linux-modules-[\w.+-]+", depends):
        if needed not in names.split():
            hint = "List that package beside the image's in binary."
            raise BadInput(f"its modules and its configuration are in {needed}, which is not listed", hint)


def from_image(image: Path, modules: Path | None, configs: Sequence[Path] = ()) -> Kernel:
    """Without `modules`, they are those beside the image, or else those in a unified image's initrd."""
    release = read_header(image).release
    if not modules and (beside := image.resolve().parent).name == release and (beside / "kernel").is_dir():
        modules = beside
    if modules:
        below = [modules / parent / release for parent in (*MODULE_FOLDERS, ".")]
        modules = next((folder for folder in below if folder.is_dir()), modules)
        _check_modules(modules, release)
    places = shipped_config.around(image, modules, release, configs)
    files = _module_files(modules) if modules else {}

    def copy(entry: Path) -> None:
        _store_image(entry, image, places)
        if files:
            # Contents alone: depmod has to write here, and Nix, Guix and Bazel leave all of it read-only.
            _store_modules(entry, release, files, shutil.copyfile)
        elif unified.sections(image):
            scratch = entry / "initrd"
            scratch.mkdir()
            archives.unpack(unified.initrd_modules(image, scratch), scratch / "root")
            if not (entry / "config").exists():
                _store_image(entry, image, shipped_config.in_system(scratch / "root", release))
            _take_modules(entry, scratch / "root", release)
            remove_tree(scratch)

    manifest = {
        "release": release,
        "image": (digest := cache.file_digest(image)),
        "config": places.digests(),
        "modules": cache.key({name: cache.file_digest(path) for name, path in files.items()}),
        "recipe": _recipe(),
    }
    return stored_kernel(cache.cached("binaries", manifest, copy), {"sha256": digest})


def _recipe() -> str:
    return cache.recipe(__file__, shipped_config.__file__, archives.__file__, unified.__file__, pe.__file__)


def _store_image(entry: Path, image: Path, places: Places) -> None:
    (entry / "bzImage").write_bytes(unified.bzimage(image))
    if text := places.read(entry / "bzImage"):
        (entry / "config").write_text(text)


def _take_modules(entry: Path, root: Path, release: str) -> None:
    """`root` is a tree that is about to be deleted."""
    files: dict[str, Path] = {}
    for folder in (path for parent in MODULE_FOLDERS for path in root.glob(f"{parent}/*") if path.is_dir()):
        if folder.name == release:
            files |= _module_files(folder)
        elif (folder / "kernel").is_dir():
            hint = "List packages of one release."
            raise BadInput(f"the modules are for {folder.name}, the kernel is {release}", hint)
    # Fedora's kernel-core has the lists of modules, and no module.
    if any(map(_MODULE.fullmatch, files)):
        _store_modules(entry, release, files, lambda path, target: os.link(path.resolve(), target))


def _store_modules(
    entry: Path, release: str, files: Mapping[str, Path], put: Callable[[Path, Path], object]
) -> None:
    for name, path in files.items():
        target = entry / "lib/modules" / release / name
        target.parent.mkdir(parents=True, exist_ok=True)
        # Debian's depmod passes over a gzipped module without a word.
        if name.endswith(".ko.gz"):
            target.with_suffix("").write_bytes(process.run(["gzip", "-dc"], feed=path.read_bytes()).stdout)
        else:
            put(path, target)
    index_modules(entry, release)


def _module_files(folder: Path) -> dict[str, Path]:
    """The modules, and the lists that depmod reads."""
    named = {str(path.relative_to(folder)): path for path in _walk(folder)}
    lists = ("modules.builtin", "modules.builtin.modinfo", "modules.order")
    return {name: path for name, path in named.items() if name in lists or _MODULE.fullmatch(name)}


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Through links, unless they lead in a circle."""
    for path in sorted(folder.iterdir()):
        if not above and path.name in NOT_MODULES:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in (here := (*above, folder.resolve())):
            yield from _walk(path, here)


def _check_modules(folder: Path, release: str) -> None:
    module = next(folder.glob("kernel/**/*.ko*"), None)
    hint = f"Name the folder lib/modules/{release} that `make modules_install` made."
    if not module and not (folder / "modules.builtin").exists():
        raise BadInput(f"{folder} holds no installed modules", hint)
    magic = process.run(["modinfo", "--field=vermagic", module], check=False).stdout.split() if module else []
    if magic and magic[0].decode() != release:
        raise BadInput(f"the modules in {folder} are for {magic[0].decode()}, the kernel is {release}", hint)
