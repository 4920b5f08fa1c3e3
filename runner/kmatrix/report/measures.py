"""Reduces each boot to one value, for each metric and for each workload as a whole."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kmatrix.formats.text import units
from kmatrix.report.samples import CellName, MetricName, Readings, Samples
from kmatrix.stats.estimates import CostTable, ratio
from kmatrix.stats.least_squares import Floats, Integers

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Measure:
    """A metric on one CPU model, or with `metric` None, the geometric mean of a workload's `size` metrics.

    `whole` marks what stands for the workload: that mean, or its only metric. `boots` holds the index of
    the boot in each row of the table. `zeros` are the cells with a boot at zero. If there are any, the
    table holds no logarithms but the values themselves, in multiples of `scale`. With `for_want_of_mean`,
    zeros in all the workload's metrics leave nothing to stand for it.
    """

    cpu: str
    workload: str
    metric: MetricName | None
    whole: bool
    size: int
    boots: Integers
    table: CostTable
    zeros: frozenset[int] = frozenset()
    scale: float = 1.0
    for_want_of_mean: bool = False

    def __str__(self) -> str:
        return str(self.metric) if self.metric else f"{self.workload} (mean of {self.size})"

    @property
    def sign(self) -> int:
        return -1 if self.metric and self.metric.better == "higher" else 1

    @cached_property
    def values(self) -> Floats:
        """Each boot's, in the metric's own unit."""
        signed = self.sign * self.table.costs
        return signed * self.scale if self.zeros else np.exp(signed)

    def in_unit(self, cost: float) -> float:
        if self.zeros:
            return float(f"{self.sign * round(cost, 12) * self.scale:.10g}") + 0.0
        return ratio(self.sign * cost)

    def value(self, cell: int) -> float:
        return self.in_unit(float(self.table.costs[self.table.rows[cell]].mean()))


class BootValues(NamedTuple):
    """One value for each of `boots`, from samples that were rounded to multiples of `step`."""

    boots: Integers
    values: Floats
    step: float

    def only(self, chosen: NDArray[np.bool_]) -> "BootValues":
        return BootValues(self.boots[chosen], self.values[chosen], self.step)


class BootIndex:
    """The cell, host, round and CPU model of every boot, as codes."""

    def __init__(self, samples: Samples) -> None:
        boots = samples.boots
        self.cell_codes = {cell: code for code, cell in enumerate(samples.cells)}
        self.cells = np.array([self.cell_codes[boot.cell] for boot in boots], dtype=np.int64)
        self.host_names, self.hosts = _coded(boot.host for boot in boots)
        self.cpu_names, self.cpus = _coded(boot.cpu for boot in boots)
        self.rounds = _coded(boot.round for boot in boots)[1]

    def codes(self, weights: Mapping[CellName, float]) -> dict[int, float]:
        return {self.cell_codes[cell]: weight for cell, weight in weights.items()}

    def table(self, boots: Integers, costs: Floats, rounding: Floats, trim: bool = True) -> CostTable:
        return CostTable(costs, self.cells[boots], self.hosts[boots], self.rounds[boots], rounding, trim)

    def logarithms(self, metric: MetricName, taken: BootValues) -> CostTable:
        logs = np.log(taken.values)
        rounding = -np.log1p(-taken.step / 2 / np.maximum(taken.values, taken.step))
        return self.table(taken.boots, logs if metric.better == "lower" else -logs, rounding)

    @cached_property
    def _blocks(self) -> dict[int, set[tuple[int, int]]]:
        found: dict[int, set[tuple[int, int]]] = {}
        for cell, host, number in np.stack([self.cells, self.hosts, self.rounds], axis=1).tolist():
            found.setdefault(cell, set()).add((host, number))
        return found

    def together(self, one: CellName, other: CellName) -> bool:
        """Whether they ever ran in the same round on one host."""
        return not self._blocks[self.cell_codes[one]].isdisjoint(self._blocks[self.cell_codes[other]])


def _coded(names: Iterable[T]) -> tuple[list[T], Integers]:
    codes: dict[T, int] = {}
    coded = np.fromiter((codes.setdefault(name, len(codes)) for name in names), dtype=np.int64)
    return list(codes), coded


def resolution(values: Floats, unit: str) -> float:
    """The last decimal place that any of them uses, or 0 if they fill a float.

    Whole seconds stay whole seconds when they are converted to milliseconds, and so on.
    """
    values = values[values > 0]
    if not len(values):
        return 1.0
    for larger in ("s", "ms", "us") if units.is_time(unit) else ():
        step = round(units.factor(larger, unit) or 0)
        if step > 1 and not (values % step).any():
            return step
    first = max(0, -math.ceil(math.log10(values.min())))
    for places in range(first, first + 10):
        scaled = values * 10.0**places
        if not len(values := values[np.abs(scaled - np.round(scaled)) > 1e-13 * scaled]):
            return 10.0**-places
    return 0.0


def boot_values(metric: MetricName, readings: Readings) -> BootValues:
    """The mean, not a minimum or median: those hide a cost that comes only now and then.

    Where higher is better, it is the harmonic mean: that of the time which the same work takes.
    """
    boots, boot, sizes = np.unique(readings.boots, return_inverse=True, return_counts=True)
    means = np.bincount(boot, readings.values) / sizes
    if metric.better == "higher":
        with np.errstate(divide="ignore"):
            harmonic = sizes / np.bincount(boot, 1 / np.abs(readings.values))
        # A rate of zero is a stall without end. A score of zero is only a low score.
        means = harmonic if metric.is_rate else np.where(harmonic > 0, harmonic, means)
    return BootValues(boots, means, resolution(readings.values, metric.timed_unit))


def measures(samples: Samples, index: BootIndex) -> Iterator[Measure]:
    """A metric with zeros gives two: one of all cells, and one with logarithms of the cells without any."""
    groups: dict[tuple[int, str], dict[MetricName, BootValues]] = {}
    for metric, readings in samples.readings.items():
        taken = boot_values(metric, readings)
        cpus = index.cpus[taken.boots]
        for cpu in np.unique(cpus).tolist():
            groups.setdefault((cpu, metric.workload), {})[metric] = taken.only(cpus == cpu)
    for (cpu, workload), metrics in sorted(groups.items(), key=lambda group: group[0][0]):
        name, parts = index.cpu_names[cpu], []
        plain = [metric for metric, taken in metrics.items() if taken.values.all()]
        no_mean = all(metric.control for metric in plain)
        for metric, taken in metrics.items():
            whole, cells = len(metrics) == 1 or plain == [metric], index.cells[taken.boots]
            made = partial(Measure, name, workload, metric, whole, 1, for_want_of_mean=no_mean)
            zeros = np.unique(cells[taken.values == 0])
            if len((rest := taken.only(~np.isin(cells, zeros))).boots):
                measure = made(rest.boots, index.logarithms(metric, rest))
                parts += [measure] * (not len(zeros))
                yield measure
            if len(zeros):
                table, scale = _by_difference(metric, taken, index)
                yield made(taken.boots, table, frozenset(zeros.tolist()), scale)
        if len(parts) > 1:
            yield from _geometric_mean(parts, index)


def _by_difference(metric: MetricName, taken: BootValues, index: BootIndex) -> tuple[CostTable, float]:
    """A few boots with many errors are the result, so none is trimmed."""
    scale = float(taken.values.max()) or 1.0
    # Counts are exact: one error is more than none. Their interval still is one step wide.
    rounded = metric.is_time or metric.is_rate
    rounding = np.full(len(taken.boots), taken.step / (2 if rounded else 4) / scale)
    costs = taken.values / (scale if metric.better == "lower" else -scale)
    return index.table(taken.boots, costs, rounding, trim=False), scale


def _geometric_mean(parts: list[Measure], index: BootIndex) -> Iterator[Measure]:
    """Taken within each boot, so that metrics which move together do not pass for independent evidence.

    It leaves out controls and a metric that some cell lacks, and then any boot that lacks one of the rest.
    """
    cells = {cell for part in parts for cell in part.table.rows}
    counted = (part for part in parts if part.metric and not part.metric.control)
    shared = [part for part in counted if len(part.table.rows) == len(cells)]
    if not shared:
        return
    every = np.concatenate([part.boots for part in shared])
    boots, boot, sizes = np.unique(every, return_inverse=True, return_counts=True)
    costs = np.bincount(boot, np.concatenate([part.table.costs for part in shared])) / sizes
    rounding = np.bincount(boot, np.concatenate([part.table.rounding for part in shared])) / sizes
    if (full := sizes == len(shared)).any():
        table = index.table(boots[full], costs[full], rounding[full])
        yield Measure(parts[0].cpu, parts[0].workload, None, True, len(shared), boots[full], table)
