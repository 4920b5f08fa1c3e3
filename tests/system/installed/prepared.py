"""`kmatrix`, with workloads that were built outside the guest, which has no compiler and no network."""

import pickle
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.cli.main import main
from kmatrix.formats.blob import Blob
from kmatrix.formats.workloads import Workload
from kmatrix.plan.load import load_matrix
from kmatrix.targets.system import planning

IN_THE_GUEST = Path("/root/prepared")


@dataclass(frozen=True)
class Prepared:
    """Stands for `Parts`. Until it is stored, the offset of a pack is the name of its file."""

    workload: Workload
    files: Path | None

    def check_kernel(self, release):
        pass

    def stored(self, compression, store):
        workload, image = self.workload, self.workload.image
        pack = workload.pack and store(IN_THE_GUEST / str(workload.pack.offset))
        image = image and replace(image, tools=store(IN_THE_GUEST / str(image.tools.offset)))
        perf = workload.perf and store(IN_THE_GUEST / str(workload.perf.offset))
        return replace(workload, pack=pack, image=image, perf=perf)


def prepare(matrix, folder):
    """`folder` is to become `IN_THE_GUEST`."""
    folder.mkdir()
    shutil.copy(__file__, folder / "run.py")

    def copy(pack):
        number = len(list(folder.iterdir()))
        shutil.copy(pack, folder / str(number))
        return Blob(number, 0)

    found = []
    for parts in planning.gather_workloads(load_matrix(matrix)):
        if parts.files:
            shutil.copytree(parts.files, folder / parts.workload.name)
        found.append((parts.stored("lz4", copy), parts.files and IN_THE_GUEST / parts.workload.name))
    (folder / "workloads").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    built = [Prepared(*each) for each in pickle.loads((IN_THE_GUEST / "workloads").read_bytes())]
    planning.gather_workloads = lambda matrix: built
    sys.exit(main())
