"""The modules that a sweep may need of a modular kernel."""

import gzip
import json
import lzma
import re
import shutil
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.errors import BadInput
from kmatrix.initramfs import archive
from kmatrix.initramfs.layers import HOME
from kmatrix.kernels.kernel import Kernel
from kmatrix.linux.modules.drivers import TABLE
from kmatrix.linux.modules.modprobe import INDEX, Index

# Bytes. Up to this size lie the modules that every boot loads, and a virtual machine's disk drivers.
_SMALL = 100_000


def available(kernel: Kernel) -> dict[str, list[str]]:
    """For each module's name, its file and those that it depends on."""
    lines = (kernel.modules / "modules.dep").read_text().splitlines() if kernel.modules else []
    return {_name(line.partition(":")[0]): line.replace(":", " ").split() for line in lines}


def needed(kernel: Kernel, extra: Iterable[str]) -> list[str]:
    """The files that go into its initramfs, as paths within its modules folder."""
    known = available(kernel)
    wanted = [*(driver.module for driver in TABLE if driver.in_initramfs), *map(_name, extra)]
    return sorted({file for name in wanted for file in known.get(name, ())})


def write_folder(kernel: Kernel, contents: Mapping[str, bytes], folder: Path) -> Path:
    """A stand-in for its modules folder, with new and uncompressed contents for the files that are needed."""
    folder.mkdir()
    for file, content in contents.items():
        (folder / f"{_name(file)}.ko").write_bytes(content)
    kept = ([f"{_name(f)}.ko" for f in files] for files in available(kernel).values() if files[0] in contents)
    (folder / "modules.dep").write_text("".join(f"{own}: {' '.join(others)}\n" for own, *others in kept))
    return folder


def modules_layer(kernel: Kernel, extra: Iterable[str], *, default_rootfs: bool) -> Path | None:
    """A cpio archive. A large module stays compressed, so that a hop pays for it only if it loads it."""
    folder, files = kernel.modules, needed(kernel, extra)
    if not folder or not files:
        return None

    def make(entry: Path) -> None:
        target = entry / "lib/modules" / kernel.release
        target.mkdir(parents=True)
        for file in files:
            if default_rootfs and len(content := uncompressed(folder / file)) <= _SMALL:
                (target / f"{_name(file)}.ko").write_bytes(content)
            else:
                (target / f"{_name(file)}.ko.xz").write_bytes(_as_xz(folder / file))
        process.run(["depmod", "--basedir", entry, kernel.release])
        for table in target.glob("modules.*"):
            if table.name not in ("modules.dep", "modules.alias"):
                table.unlink()
        if default_rootfs:
            tables = ((target / f"modules.{name}").read_text() for name in ("dep", "alias"))
            (target / INDEX).write_text(json.dumps(index(*tables)))
            _put_off_modprobe(entry / "root", target.parent)
        (entry / "root" / HOME).mkdir(parents=True)
        target.parent.rename(entry / "root" / HOME / "modules")
        (entry / "modules.cpio").write_bytes(archive.pack(entry / "root"))
        shutil.rmtree(entry / "root")

    manifest = {
        "name": f"modules of {kernel.release}",
        "modules": cache.key({file: cache.file_digest(folder / file) for file in files}),
        "default root file system": default_rootfs,
        "recipe": cache.recipe(__file__),
    }
    return cache.cached("initramfs", manifest, make) / "modules.cpio"


def index(dependencies: str, aliases: str) -> Index:
    """Of modules.dep and modules.alias."""
    lines = (line.replace(":", " ").split() for line in dependencies.splitlines())
    found = Index({_name(files[0]): files[::-1] for files in lines}, {})
    for pattern, module in re.findall(r"^alias (\S+) (\S+)$", aliases, re.MULTILINE):
        # Within brackets, a hyphen makes a range.
        pattern = re.sub(r"(\[.*?\])|-", lambda match: match[1] or "_", pattern)
        found.aliases.setdefault(re.split(r"[*?\[]", pattern)[0], []).append([pattern, module])
    return found


def _put_off_modprobe(root: Path, modules: Path) -> None:
    """A starting kernel runs modprobe several times, in vain until the agent has mounted /lib/modules.

    By way of that folder, there is no program to start until then.
    """
    (root / "sbin").mkdir(parents=True)
    (root / "sbin/modprobe").symlink_to("/lib/modules/.modprobe")
    (modules / ".modprobe").symlink_to("/bin/busybox")


def _name(file: str) -> str:
    return Path(file).name.partition(".")[0].replace("-", "_")


def uncompressed(module: Path) -> bytes:
    data = module.read_bytes()
    try:
        if module.suffix == ".xz":
            return lzma.decompress(data)
        if module.suffix == ".gz":
            return gzip.decompress(data)
        return process.run(["zstd", "--decompress"], feed=data).stdout if module.suffix == ".zst" else data
    except (lzma.LZMAError, gzip.BadGzipFile, zlib.error, EOFError, process.ProgramFailed):
        hint = "Install or copy that kernel's modules again."
        raise BadInput(f"the module {module.name} is damaged or cut short", hint) from None


def _as_xz(module: Path) -> bytes:
    if module.suffix == ".xz":
        return module.read_bytes()
    return lzma.compress(uncompressed(module), check=lzma.CHECK_CRC32, preset=1)
