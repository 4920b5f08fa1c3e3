"""How much of the journal a boot may take."""

from collections.abc import Iterable

from kmatrix.formats.journal import BLOCK, blocks
from kmatrix.formats.workloads import Workload

# In characters: the log up to a cell's arrival, and each later piece of it.
ARRIVAL_LOG = 160_000
LATER_LOG = 24_000


def shorten(log: str, limit: int) -> str:
    """The start and the end of `log`. Both tell more than its middle."""
    if len(log) <= limit:
        return log
    return f"{log[: limit // 3]}\n[{len(log) - limit} characters left out]\n{log[-(limit - limit // 3) :]}"


def boot_size(workloads: Iterable[Workload]) -> int:
    """An ample allowance in bytes, with every log at its limit."""
    results = sum(blocks(workload.record_size + LATER_LOG) + BLOCK for workload in workloads)
    return blocks(ARRIVAL_LOG) + results + 10 * BLOCK


def journal_size(workloads: Iterable[Workload], boots: int) -> int:
    """With room for the losses of a few cells. Most boots take far less than their allowance."""
    return (boots + 24) * boot_size(workloads)
