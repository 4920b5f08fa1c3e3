"""What each workload needs in the image: small files for the initramfs, and a pack for the rest."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.formats.workloads import Workload
from kmatrix.host import cache, process
from kmatrix.host.errors import BadInput
from kmatrix.packs import pack, tree
from kmatrix.plan.workloads import MANIFEST, WorkloadSpec

Config = Mapping[str, str] | None

# More than this would weigh on every hop, so it goes into a pack.
_MOST_IN_INITRAMFS = 1_500_000
_COMPILE = ("gcc", "-O2", "-static", "-s", "-pthread", "-ffunction-sections", "-Wl,--gc-sections")


@dataclass(frozen=True)
class Parts:
    """`files` go to /workloads/NAME in the initramfs, and `root` is the pack's content, as a folder.

    `files` is None if there are none, or `root` has them. `oldest` is the oldest kernel that it runs on,
    and what sets that.
    """

    workload: Workload
    files: Path | None
    root: Path | None
    oldest: tuple[tuple[int, ...], str]

    def check_kernel(self, release: str, config: Config = None) -> None:
        needed, because = self.oldest
        if _version(release) and _version(release) < needed:
            raise BadInput(
                f"the workload {self.workload.name} cannot run on {release}: "
                f"{because} asks for Linux {'.'.join(map(str, needed))} or later",
                "Leave out that kernel or this workload.",
            )
        if self.root:
            check_can_mount(self.workload, release, config)


def gather(spec: WorkloadSpec) -> Parts:
    table = spec.table
    files = _files(spec) if spec.files else None
    oldest = _version(table.oldest_kernel), "its oldest_kernel"
    if files:
        oldest = max(oldest, tree.kernel_needed(files))
    large = files is not None and _size(files) > _MOST_IN_INITRAMFS
    if not (table.debian or table.python or spec.workload.scratch or large):
        return Parts(spec.workload, files, None, oldest)
    built = pack.build(spec, files if large else None)
    oldest = max(oldest, (built.oldest_kernel, built.because))
    return Parts(
        replace(spec.workload, packages=built.versions), None if large else files, built.root, oldest
    )


def check_can_mount(workload: Workload, release: str, config: Config) -> None:
    needed = ["BLK_DEV_LOOP", "SQUASHFS", "SQUASHFS_LZ4"] + ["EXT4_FS"] * bool(workload.scratch)
    if config and (missing := [f"CONFIG_{name}" for name in needed if config.get(name) not in ("y", "m")]):
        raise BadInput(
            f"the workload {workload.name} cannot run on {release}, which lacks {', '.join(missing)}",
            "Add that to the kernel's kconfig, or leave out that kernel or this workload.",
        )


def _version(release: str) -> tuple[int, ...]:
    found = re.match(r"\d+(\.\d+){0,2}", release)
    return (*map(int, found[0].split(".")), 0, 0)[:3] if found else ()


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
