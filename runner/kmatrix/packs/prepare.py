"""What each workload needs in the image: small files for the initramfs, and a pack for the rest."""

import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.formats.workloads import Workload
from kmatrix.host import cache, process
from kmatrix.host.errors import BadInput
from kmatrix.packs import pack, tree
from kmatrix.plan.model import Matrix
from kmatrix.plan.workloads import MANIFEST, WorkloadSpec

Config = Mapping[str, str] | None

# More than this would weigh on every hop, so it goes into a pack.
_MOST_IN_INITRAMFS = 1_500_000
_COMPILE = ("gcc", "-O2", "-static", "-s", "-pthread", "-ffunction-sections", "-Wl,--gc-sections")


@dataclass(frozen=True)
class Prepared:
    """`files` go to /workloads/NAME in the initramfs. Workloads may share one `pack`."""

    workload: Workload
    files: Path | None
    pack: Path | None


@dataclass(frozen=True)
class Parts:
    """`root` is the pack's content, as a folder. `files` is None if there are none, or `root` has them."""

    workload: Workload
    files: Path | None
    root: Path | None


def prepare(matrix: Matrix, kernels: Collection[tuple[str, Config]]) -> list[Prepared]:
    """`kernels` holds the release and the configuration of each cell's kernel."""
    prepared = []
    room = _MOST_IN_INITRAMFS
    for spec in matrix.workloads:
        parts = gather(spec, [release for release, _ in kernels], room)
        room -= _size(parts.files) if parts.files else 0
        for release, config in kernels if parts.root else ():
            check_can_mount(spec.workload, release, config)
        prepared.append(
            Prepared(parts.workload, parts.files, parts.root and pack.squashed(parts.root, spec.name))
        )
    return prepared


def check_can_mount(workload: Workload, release: str, config: Config) -> None:
    needed = ["BLK_DEV_LOOP", "SQUASHFS", "SQUASHFS_LZ4"] + ["EXT4_FS"] * bool(workload.scratch)
    if config and (missing := [f"CONFIG_{name}" for name in needed if config.get(name) not in ("y", "m")]):
        raise BadInput(
            f"the workload {workload.name} cannot run on {release}, which lacks {', '.join(missing)}",
            "Add that to the kernel's kconfig, or leave out that kernel or this workload.",
        )


def gather(spec: WorkloadSpec, releases: Collection[str], room: int = _MOST_IN_INITRAMFS) -> Parts:
    """Raises BadInput if the workload cannot run on the oldest of `releases`."""
    table, release = spec.table, min(releases, key=_version)
    _require(spec, release, _version(table.oldest_kernel), "its oldest_kernel")
    files = _files(spec) if spec.files else None
    if files:
        _require(spec, release, *tree.kernel_needed(files))
    large = files is not None and _size(files) > room
    if not (table.debian or table.python or spec.workload.scratch or large):
        return Parts(spec.workload, files, None)
    built = pack.build(spec, files if large else None)
    _require(spec, release, built.oldest_kernel, built.because)
    return Parts(replace(spec.workload, packages=built.versions), None if large else files, built.root)


def _version(release: str) -> tuple[int, ...]:
    found = re.match(r"\d+(\.\d+){0,2}", release)
    return (*map(int, found[0].split(".")), 0, 0)[:3] if found else ()


def _require(spec: WorkloadSpec, release: str, needed: tuple[int, ...], because: str) -> None:
    if _version(release) and _version(release) < needed:
        raise BadInput(
            f"the workload {spec.name} cannot run on {release}: "
            f"{because} asks for Linux {'.'.join(map(str, needed))} or later",
            "Leave out that kernel or this workload.",
        )


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _files(spec: WorkloadSpec) -> Path:
    """The workload's own files in one folder, readable by any user, with its program compiled."""
    sources = [path for path in spec.files if path.name != MANIFEST]
    program = spec.table.program

    def make(entry: Path) -> None:
        folder = entry / "files"
        folder.mkdir()
        for source in sources:
            if source.is_dir():
                shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, folder)
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)
        if program:
            units = sorted(f"./{path.name}" for path in folder.glob("*.c"))
            process.run([*_COMPILE, "-o", program, *units, "-lm"], cwd=folder)
            for path in folder.glob("*.[ch]"):
                path.unlink()

    manifest = {
        "files": {p.name: cache.folder_digest(p) if p.is_dir() else cache.file_digest(p) for p in sources},
        "executable": [p.name for p in sources if p.stat().st_mode & 0o100],
        "program": program and [program, *_COMPILE, process.output(["gcc", "--version"]).splitlines()[0]],
    }
    return cache.cached("workloads", manifest, make, spec.name) / "files"
