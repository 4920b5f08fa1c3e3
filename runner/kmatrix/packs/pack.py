"""A pack: a small Debian system with the workload's packages, cached as a folder and as a file system."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from kmatrix.formats.workloads import FILES
from kmatrix.host import cache, debian, process
from kmatrix.host.console import say
from kmatrix.host.errors import blame
from kmatrix.packs import python, tree
from kmatrix.plan.workloads import WorkloadSpec

# The tools that scripts and Debian's packages take for granted.
_BASE = (
    *("bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip"),
    *("libc-bin", "mawk", "perl-base", "sed", "tar", "util-linux"),
)
# LZ4 is the quickest to make and to read. Squashfs has had it since Linux 3.19.
_SQUASH = ("-comp", "lz4", "-all-root", "-no-xattrs", "-mkfs-time", "0", "-all-time", "1700000000", "-quiet")
_SQUASHFS_SINCE = (3, 19, 0)


@dataclass(frozen=True)
class Pack:
    """`versions` are those of the packages that were named. `because` names what sets `oldest_kernel`."""

    root: Path
    versions: dict[str, str]
    oldest_kernel: tuple[int, ...]
    because: str


def build(spec: WorkloadSpec, files: Path | None) -> Pack:
    """With `files`, they are part of the pack."""
    table, archive = spec.table, debian.archive()
    extras = ["python3", "libstdc++6"] * bool(table.python)
    extras += ["e2fsprogs"] * bool(spec.workload.scratch)
    named = {name.partition("=")[0]: name for name in (*_BASE, *extras, *table.debian)}
    with blame(f"workload.{spec.name}.debian"):
        packages = archive.closure(named.values())

    def make(entry: Path) -> None:
        say(f"Building the pack for {spec.name}")
        root = entry / "root"
        root.mkdir()
        tree.install(archive.download_all(packages), root)
        wheels = python.install(table.python, root) if table.python else {}
        python.precompile(root)
        for name in table.unpack:
            tree.unpack(root, name)
        if files:
            shutil.copytree(files, root / FILES.lstrip("/") / spec.name)
        needed = max(tree.kernel_needed(root), (_SQUASHFS_SINCE, "its pack's format"))
        (entry / "facts.json").write_text(json.dumps({"wheels": wheels, "needed": needed}))

    manifest = {
        "debian": {package.name: package.version for package in packages},
        "python": sorted(table.python),
        "unpack": table.unpack,
        "files": files and [spec.name, files.parent.name],
        "recipe": cache.recipe(tree.__file__, python.__file__),
    }
    entry = cache.cached("packs", manifest, make, spec.name)
    facts = json.loads((entry / "facts.json").read_text())
    asked = {name.partition("=")[0] for name in table.debian}
    versions = {p.name: p.version for p in packages if p.name in asked} | facts["wheels"]
    return Pack(entry / "root", versions, tuple(facts["needed"][0]), facts["needed"][1])


def squashed(root: Path, name: str) -> Path:
    def make(entry: Path) -> None:
        process.run(["mksquashfs", root, entry / "pack.squashfs", *_SQUASH])

    manifest = {"of": root.parent.name, "options": _SQUASH}
    return cache.cached("packs", manifest, make, f"{name}, compressed") / "pack.squashfs"
