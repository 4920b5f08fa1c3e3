"""A pack: a small Debian system with the workload's packages, cached as a folder and as a file system."""

import itertools
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmatrix.formats.workloads import FILES, Workload
from kmatrix.host import cache, process
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, blame
from kmatrix.packs import own_files, owners, python, sandbox, system, tree
from kmatrix.packs.owners import Owners
from kmatrix.plan.workloads import WorkloadSpec

Config = Mapping[str, str] | None

# mksquashfs's name for each, its option, and its settings. The quickest to read come first.
COMPRESSIONS = {
    "lz4": ("SQUASHFS_LZ4", ()),
    "lzo": ("SQUASHFS_LZO", ("-Xalgorithm", "lzo1x_1")),
    "zstd": ("SQUASHFS_ZSTD", ("-Xcompression-level", "3")),
    "gzip": ("SQUASHFS_ZLIB", ("-Xcompression-level", "3")),
    "xz": ("SQUASHFS_XZ", ()),
}
# Squashfs has zlib unless that is switched off on purpose, and the others only if they are switched on.
_USUAL = "gzip"
_SQUASH = ("-no-xattrs", "-mkfs-time", "0", "-all-time", "1700000000", "-quiet")
SQUASHFS_SINCE = (3, 19, 0)


@dataclass(frozen=True)
class Pack:
    """`versions` are those of the packages that were named. `because` names what sets `oldest_kernel`.

    `digest` is the same wherever a pack is built of the same packages, though its bytes are not.
    """

    root: Path
    versions: dict[str, str]
    oldest_kernel: tuple[int, ...]
    because: str
    owners: Owners
    digest: str


def build(spec: WorkloadSpec, files: Path | None) -> Pack:
    """With `files`, they are part of the pack."""
    table = spec.table
    extras = ["python3", "libstdc++6"] * bool(table.python)
    extras += ["e2fsprogs"] * bool(spec.workload.scratch)
    named = {name.partition("=")[0]: name for name in (*extras, *table.debian)}
    archives = [name for name in table.unpack if not own_files.archive_among(spec, name)]
    scripts = _can_run_scripts(spec)
    with blame(f"workload.{spec.name}.debian"):
        planned = system.plan(list(named.values()), scripts=scripts)

    def make(entry: Path) -> None:
        say(f"Building the pack for {spec.name}")
        root = entry / "root"
        system.save_owners(entry, system.install(planned, root))
        wheels = python.install(table.python, root) if table.python else {}
        python.precompile(root)
        for name in archives:
            if not ((tarball := tree.find(root, name)) and tarball.is_file()):
                hint = "Give its path as `dpkg -L` shows it, or its name among the workload's files."
                raise BadInput(f"unpack: the pack holds no file {name}", hint)
            tree.unpack(tarball)
        if files:
            shutil.copytree(files, root / FILES.lstrip("/") / spec.name, symlinks=True)
        needed = max(tree.kernel_needed(root), (SQUASHFS_SINCE, "its pack's format"))
        # The same manifest can give another pack later on, with a newer wheel or a new key of a server.
        facts = {"wheels": wheels, "needed": needed, "id": os.urandom(8).hex()}
        (entry / "facts.json").write_text(json.dumps(facts))

    manifest = {
        **system.manifest(planned.packages),
        "scripts": scripts,
        "python": sorted(table.python),
        "pip": table.python and python.settings_digest(),
        "unpack": archives,
        "files": files and [spec.name, files.parent.name],
        "recipe": cache.recipe(__file__, python.__file__),
    }
    with blame(f"workload.{spec.name}"):
        entry = cache.cached("packs", manifest, make, spec.name)
    facts = _facts(entry)
    asked = {name.partition("=")[0] for name in table.debian}
    versions = {p.name: p.version for p in planned.packages if p.name in asked} | facts["wheels"]
    digest = cache.key(
        {
            "debian": {package.name: package.version for package in planned.packages},
            "python": facts["wheels"],
            "scripts": scripts,
            "unpack": archives,
        }
    )
    oldest, because = facts["needed"]
    return Pack(entry / "root", versions, tuple(oldest), because, system.load_owners(entry), digest)


def compression_for(configs: Mapping[str, Config], packed: Sequence[Workload]) -> str:
    """One that every kernel can read, given each one's configuration by its name.

    Refuses a kernel that could not mount what these workloads need. Empty if there are none.
    """
    if not packed:
        return ""
    for (name, config), workload in itertools.product(configs.items(), packed):
        needed = ["BLK_DEV_LOOP", "SQUASHFS"] + ["EXT4_FS"] * bool(workload.scratch)
        if config and (
            missing := [f"CONFIG_{option}" for option in needed if config.get(option, "n") == "n"]
        ):
            raise BadInput(
                f"the workload {workload.name} cannot {'be profiled' if workload.profile else 'run'} on "
                f"{name}, which lacks {', '.join(missing)}",
                "Add that to the kernel's kconfig or its modules, or leave out that kernel or this workload.",
            )
    readable = {name: _readable(config) for name, config in configs.items()}
    for compression in COMPRESSIONS:
        if all(compression in known for known in readable.values()):
            return compression
    listed = "; ".join(f"{name} reads {', '.join(known) or 'none'}" for name, known in readable.items())
    raise BadInput(
        f"no compression of a pack suits every kernel: {listed}",
        "Add CONFIG_SQUASHFS_ZLIB to the kconfig of those that lack it, or leave them out.",
    )


def squashed(root: Path, name: str, compression: str) -> Path:
    options = ["-comp", compression, *COMPRESSIONS[compression][1], *_SQUASH]

    def make(entry: Path) -> None:
        actions = entry / "actions"
        actions.write_text(owners.squashfs_actions(system.load_owners(root.parent)))
        process.run(["mksquashfs", root, entry / "pack.squashfs", *options, "-action-file", actions])

    manifest = {"of": root.parent.name, "id": _facts(root.parent)["id"], "options": options}
    return cache.cached("packs", manifest, make, f"{name}, compressed") / "pack.squashfs"


def _readable(config: Config) -> list[str]:
    if config is None:
        return [_USUAL]
    return [name for name, (option, _) in COMPRESSIONS.items() if config.get(option) == "y"]


def _facts(entry: Path) -> dict[str, Any]:
    return dict(json.loads((entry / "facts.json").read_text()))


def _can_run_scripts(spec: WorkloadSpec) -> bool:
    if spec.table.debian_scripts and (obstacle := sandbox.obstacle()):
        warn(
            f"the packages of {spec.name} are unpacked but not set up, so their users, generated files and "
            f"some links are missing. Their scripts need bubblewrap and a user namespace: {obstacle}"
        )
        return False
    return spec.table.debian_scripts
