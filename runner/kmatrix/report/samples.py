"""What a report is made from: boots and their samples, wherever they were measured."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmatrix.formats.history import History, Visit
from kmatrix.formats.plan import Analysis
from kmatrix.formats.records import Status
from kmatrix.formats.workloads import Better

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Cell(NamedTuple):
    kernel: str
    variant: str

    def __str__(self) -> str:
        return f"{self.kernel}/{self.variant}"


class Metric(NamedTuple):
    workload: str
    name: str
    unit: str
    better: Better

    def __str__(self) -> str:
        return f"{self.workload}/{self.name}"


class Boot(NamedTuple):
    """One attempt. A boot from a CSV has no `visit`: nothing proves its state, yet it counts."""

    host: str
    round: int
    cell: Cell
    cpu: str = ""
    visit: Visit | None = None

    @property
    def status(self) -> Status:
        return self.visit.status if self.visit else "unverified"

    @property
    def counted(self) -> bool:
        return self.visit is None or self.visit.status == "ok"


class Readings(NamedTuple):
    """The samples of one metric. `boots` holds the index of each sample's boot."""

    boots: Integers
    values: Floats


def usable(values: Floats) -> NDArray[np.bool_]:
    """Above zero, and far enough from the ends of a float for sums and ratios."""
    return (values > 1e-100) & (values < 1e100)


@dataclass
class Samples:
    """`cells` are in the order of the matrix. `remarks` tell what happened while the inputs were read.

    `lines` gives the first line of each metric in a CSV.
    """

    boots: list[Boot] = field(default_factory=list)
    readings: dict[Metric, Readings] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)
    analysis: Analysis = field(default_factory=Analysis)
    histories: list[History] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    lines: dict[Metric, int] = field(default_factory=dict)

    @property
    def repeated(self) -> str:
        """The variant that the A/A control repeats."""
        plan = self.histories[0].plan
        return plan.analysis.baseline.rpartition("/")[2] or plan.cells[0].variant

    def verified(self) -> dict[tuple[str, Cell], list[Visit]]:
        """The boots that proved their state, by CPU model and cell."""
        found: dict[tuple[str, Cell], list[Visit]] = {}
        for boot in self.boots:
            if boot.visit and boot.counted:
                found.setdefault((boot.cpu, boot.cell), []).append(boot.visit)
        return found
