"""What each workload needs in the image: small files for the initramfs, and a pack for the rest."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from kmatrix.formats.blob import Blob
from kmatrix.formats.workloads import Workload
from kmatrix.host.errors import BadInput, blame
from kmatrix.packs import own_files, pack, perf, tree
from kmatrix.packs.images import pack as images
from kmatrix.packs.images import tools
from kmatrix.packs.owners import Owners
from kmatrix.plan.workloads import WorkloadSpec

# More of a workload's files than this would weigh on every hop, so they go into a pack.
MOST_IN_INITRAMFS = 1_500_000


@dataclass(frozen=True)
class Parts:
    """`files` go to /workloads/NAME in the initramfs, and `root` is the pack's content, as a folder.

    `files` is None if there are none, or `root` has them. `oldest` is the oldest kernel that it runs on,
    and what sets that. `owners` are the owners and modes in the pack that the folder does not show.
    `tools` is the content of the second pack that a container image gets, and `perf` that of the pack for
    a profile.
    """

    workload: Workload
    files: Path | None
    root: Path | None
    oldest: tuple[tuple[int, ...], str]
    owners: Owners = field(default_factory=dict)
    tools: Path | None = None
    perf: Path | None = None

    def stored(self, compression: str, store: Callable[[Path], Blob]) -> Workload:
        """The workload, with the places that `store` gives to its packs."""
        workload = self.workload
        if self.perf:
            workload = replace(workload, perf=store(images.squashed(self.perf, "perf", compression)))
        if not self.root:
            return workload
        if not (workload.image and self.tools):
            return replace(workload, pack=store(pack.squashed(self.root, workload.name, compression)))
        root = store(images.squashed(self.root, workload.name, compression))
        beside = store(images.squashed(self.tools, f"tools of {workload.name}", compression))
        return replace(workload, pack=root, image=replace(workload.image, tools=beside))

    def check_kernel(self, release: str) -> None:
        needed, because = self.oldest
        if _version(release) and _version(release) < needed:
            raise BadInput(
                f"the workload {self.workload.name} cannot run on {release}: "
                f"{because} asks for Linux {'.'.join(map(str, needed))} or later",
                "Leave out that kernel or this workload.",
            )


def gather(spec: WorkloadSpec, *, loose: bool = False) -> Parts:
    """A `loose` workload gets no pack, because it runs on a system that has a disk and all else."""
    return replace(_own_parts(spec, loose), perf=perf.build() if spec.workload.profile else None)


def _own_parts(spec: WorkloadSpec, loose: bool) -> Parts:
    table = spec.table
    packaged = not (spec.image or loose) and (table.debian or table.python or spec.workload.scratch)
    for name in table.unpack:
        if not (packaged or own_files.archive_among(spec, name)):
            hint = "Add it to files, or the package that holds it to debian."
            raise BadInput(f"workload.{spec.name}.unpack: there is no file {name}", hint)
    files = own_files.gather(spec) if spec.files else None
    oldest = _version(table.oldest_kernel), "its oldest_kernel"
    if files:
        oldest = max(oldest, tree.kernel_needed(files))
    large = files is not None and not loose and _size(files) > MOST_IN_INITRAMFS
    workload = replace(
        spec.workload, files_digest=own_files.digest(own_files.listing(files) if files else ())
    )
    if spec.image:
        with blame(f"workload.{spec.name}.image"):
            built, run = images.build(spec, spec.image)
        workload = replace(run, files_digest=workload.files_digest, pack_digest=built.digest)
        oldest = max(oldest, (built.oldest_kernel, built.because))
        return Parts(workload, None, built.root, oldest, built.owners, tools.build(spec.name, files))
    if not (packaged or large):
        return Parts(workload, files, None, oldest)
    built = pack.build(spec, files if large else None)
    oldest = max(oldest, (built.oldest_kernel, built.because))
    workload = replace(workload, packages=built.versions, pack_digest=built.digest)
    return Parts(workload, None if large else files, built.root, oldest, built.owners)


def _version(release: str) -> tuple[int, ...]:
    found = re.match(r"\d+(\.\d+){0,2}", release)
    return (*map(int, found[0].split(".")), 0, 0)[:3] if found else ()


def _size(folder: Path) -> int:
    paths = (path for _, path in own_files.listing(folder) if isinstance(path, Path))
    return sum(path.stat().st_size for path in paths if path.is_file())
