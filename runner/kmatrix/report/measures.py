"""Reduces each boot to one value, for each metric and for each workload as a whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from kmatrix.report.estimates import Table, ratio
from kmatrix.report.samples import Floats, Integers, Metric, Readings, Samples

T = TypeVar("T")

# It never enters the kernel, so it would only water down its workload's mean. It goes by the metric's
# name alone, which a copy of `syscall` and a CSV both keep.
USER_SPACE_CONTROL = "user_loop"


@dataclass(frozen=True, eq=False)
class Measure:
    """A metric on one CPU model, or with `metric` None, the geometric mean of a workload's `size` metrics.

    `whole` marks what stands for the workload: that mean, or its only metric. `boots` holds the index of
    the boot in each row of the table.
    """

    cpu: str
    workload: str
    metric: Metric | None
    whole: bool
    size: int
    boots: Integers
    table: Table

    def __str__(self) -> str:
        return str(self.metric) if self.metric else f"{self.workload} (mean of {self.size})"

    @cached_property
    def logs(self) -> Floats:
        """The logarithm of each boot's value in the metric's own unit."""
        return -self.table.costs if self.metric and self.metric.better == "higher" else self.table.costs

    def value(self, cell: int) -> float:
        return ratio(float(self.logs[self.table.rows[cell]].mean()))


class Layout:
    """The cell, host, round and CPU model of every boot, as codes."""

    def __init__(self, samples: Samples) -> None:
        boots = samples.boots
        self.cell_codes = {cell: code for code, cell in enumerate(samples.cells)}
        self.cells = np.array([self.cell_codes[boot.cell] for boot in boots], dtype=np.int64)
        self.host_names, self.hosts = _coded(boot.host for boot in boots)
        self.cpu_names, self.cpus = _coded(boot.cpu for boot in boots)
        self.rounds = _coded(boot.round for boot in boots)[1]

    def table(self, boots: Integers, costs: Floats) -> Table:
        return Table(costs, self.cells[boots], self.hosts[boots], self.rounds[boots])


def _coded(names: Iterable[T]) -> tuple[list[T], Integers]:
    codes: dict[T, int] = {}
    coded = np.fromiter((codes.setdefault(name, len(codes)) for name in names), dtype=np.int64)
    return list(codes), coded


def boot_costs(metric: Metric, readings: Readings) -> tuple[Integers, Floats]:
    """The mean, not a minimum or median: those hide a cost that comes only now and then."""
    boots, boot, sizes = np.unique(readings.boots, return_inverse=True, return_counts=True)
    logs = np.log(np.bincount(boot, readings.values / sizes[boot]))
    return boots, logs if metric.better == "lower" else -logs


def measures(samples: Samples, layout: Layout) -> Iterator[Measure]:
    groups: dict[tuple[int, str], dict[Metric, tuple[Integers, Floats]]] = {}
    for metric, readings in samples.readings.items():
        boots, costs = boot_costs(metric, readings)
        for cpu in np.unique(layout.cpus[boots]).tolist():
            here = layout.cpus[boots] == cpu
            groups.setdefault((cpu, metric.workload), {})[metric] = boots[here], costs[here]
    for (cpu, workload), metrics in sorted(groups.items(), key=lambda group: group[0][0]):
        name, alone = layout.cpu_names[cpu], len(metrics) == 1
        own = [
            Measure(name, workload, metric, alone, 1, boots, layout.table(boots, costs))
            for metric, (boots, costs) in metrics.items()
        ]
        yield from own
        if not alone:
            yield from _geometric_mean(own, layout)


def _geometric_mean(parts: list[Measure], layout: Layout) -> Iterator[Measure]:
    """Taken within each boot, so that metrics which move together do not pass for independent evidence.

    It leaves out a metric that some cell lacks, and then any boot that lacks one of the rest.
    """
    cells = {cell for part in parts for cell in part.table.rows}
    counted = (part for part in parts if part.metric and part.metric[1] != USER_SPACE_CONTROL)
    shared = [part for part in counted if len(part.table.rows) == len(cells)]
    if not shared:
        return
    every = np.concatenate([part.boots for part in shared])
    boots, boot, sizes = np.unique(every, return_inverse=True, return_counts=True)
    costs = np.bincount(boot, np.concatenate([part.table.costs for part in shared])) / sizes
    if (full := sizes == len(shared)).any():
        table = layout.table(boots[full], costs[full])
        yield Measure(parts[0].cpu, parts[0].workload, None, True, len(shared), boots[full], table)
