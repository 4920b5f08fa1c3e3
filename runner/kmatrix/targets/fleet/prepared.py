"""A matrix with its workloads built, as it travels to a host that has no compiler and reaches no registry.

The host cannot read the matrix's own file, whose paths are the controller's. So the checked matrix is
pickled, and read by the copy of kmatrix that travels with it.
"""

import dataclasses
import pickle
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kmatrix.formats.blob import Blob
from kmatrix.formats.workloads import Workload
from kmatrix.host import files
from kmatrix.packs.prepare import Parts
from kmatrix.plan.model import Matrix
from kmatrix.targets.system import planning

_MATRIX, _FILES, _PACKS = "matrix.pickle", "files", "packs"
# The packs are made before any host's kernels are known, and every distribution's kernel reads this.
_COMPRESSION = "gzip"


@dataclass(frozen=True)
class _Sent(Parts):
    """Until it is stored, each blob of `workload` has for its offset the name of a file in `packs`."""

    packs: Path = Path()

    def stored(self, compression: str, store: Callable[[Path], Blob]) -> Workload:
        def placed(value: Any) -> Any:
            if isinstance(value, Blob):
                return store(self.packs / str(value.offset))
            if not dataclasses.is_dataclass(value) or isinstance(value, type):
                return value
            return replace(
                value, **{f.name: placed(getattr(value, f.name)) for f in dataclasses.fields(value)}
            )

        workload: Workload = placed(self.workload)
        return workload


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Python 3.13 would name a module of pathlib's that earlier ones lack."""
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)


def save(matrix: Matrix, folder: Path) -> None:
    """The packs in `folder` are links into the cache."""
    packs: list[Path] = []

    def link(pack: Path) -> Blob:
        (folder / _PACKS / str(len(packs))).symlink_to(pack)
        packs.append(pack)
        return Blob(len(packs) - 1, 0)

    (folder / _PACKS).mkdir()
    sent = []
    with tarfile.open(folder / f"{_FILES}.tar", "w") as archive:
        for parts in planning.gather_workloads(matrix):
            name = parts.files and Path(parts.workload.name)
            if parts.files:
                archive.add(parts.files, str(name))
            sent.append(_Sent(parts.stored(_COMPRESSION, link), name, None, parts.oldest))
    # A reference to an image may hold a login.
    specs = tuple(replace(spec, image=spec.image and Path()) for spec in matrix.workloads)
    with (folder / _MATRIX).open("wb") as file:
        _Pickler(file, protocol=5).dump((replace(matrix, workloads=specs), sent))


def load(folder: Path) -> tuple[Matrix, planning.Built]:
    matrix, sent = pickle.loads((folder / _MATRIX).read_bytes())
    files.remove_tree(folder / _FILES)
    with tarfile.open(folder / f"{_FILES}.tar") as archive:
        # Their links may lead anywhere, as they may when `system` copies them itself.
        archive.extraction_filter = lambda member, path: member
        archive.extractall(folder / _FILES)
    workloads = [
        replace(parts, files=parts.files and folder / _FILES / parts.files, packs=folder / _PACKS)
        for parts in sent
    ]
    return matrix, planning.Built(workloads, _COMPRESSION)
