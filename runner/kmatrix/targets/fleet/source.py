"""What a fleet sweeps: an image that has not begun, or a matrix for the installed systems."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import cache
from kmatrix.host.errors import BadInput, suggest
from kmatrix.plan.document import MAX_BYTES
from kmatrix.plan.load import load_matrix
from kmatrix.plan.model import Matrix
from kmatrix.results.history import read_history
from kmatrix.results.opening import open_image
from kmatrix.targets.system import kernels

# In seconds: a shutdown that hangs is ended after 30 minutes, and a server's firmware can take ten more.
_AROUND = 3600


@dataclass(frozen=True)
class SweepSource:
    """`path` is an image unless there is a `matrix`. `digest` tells it from any other.

    `longest_boot` is how many seconds one boot can keep a host off the network.
    """

    path: Path
    digest: str
    hosts: tuple[str, ...]
    boots: int
    longest_boot: float = 0
    matrix: Matrix | None = None

    def longest_silence(self, boots: int, deadline: int) -> float:
        """After so many seconds without an answer, a host is not coming back by itself."""
        return _AROUND + min(boots * self.longest_boot, deadline or float("inf"))

    def check_names(self, names: Sequence[str]) -> None:
        known = set(self.hosts)
        if known and (unknown := [name for name in names if name not in known]):
            more = f" and {len(unknown) - 1} more" if unknown[1:] else ""
            raise BadInput(
                f"the inventory has {unknown[0]}{more}, which the matrix's hosts do not name",
                f"{suggest(unknown[0], self.hosts)} Use the same names in both, narrow the inventory with "
                "--limit, or remove hosts from the matrix to take the inventory's.".strip(),
            )


def read_source(path: Path) -> SweepSource:
    if path.is_block_device():
        raise BadInput(f"{path} is a disk", "Name the image file that was written to it.")
    if path.suffix.lower() == ".toml" or (path.is_file() and path.stat().st_size <= MAX_BYTES):
        matrix = load_matrix(path)
        kernels.check_installed(matrix)
        boots = len(matrix.cells) * matrix.rounds
        return SweepSource(path, cache.key({"text": matrix.text.split()}), matrix.hosts, boots, matrix=matrix)
    with open_image(path) as journal:
        history, plan = read_history(journal), journal.plan
        if history.last_step or history.damaged:
            raise BadInput(
                f"{path} has been run, or is damaged", "Each host needs a fresh copy. Build it again."
            )
    longest = sum(w.allowance for w in plan.workloads) + plan.settings.watchdog + plan.settings.disk_wait
    boots = history.position.total
    return SweepSource(path, f"{plan.id}-{boots}", plan.hosts, boots, longest)
