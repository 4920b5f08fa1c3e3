"""Which metrics the boots have yielded, and what follows from that: the figures and the pairs to compare.

These are the rules of `report/measures.py`, for boots that come a round at a time. A test holds the two
together.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from kmatrix.agent.stopping.boots import CountedBoot
from kmatrix.formats import comparisons
from kmatrix.formats.plan import Plan
from kmatrix.formats.text import units
from kmatrix.formats.workloads import Better, Metric

# A cell and its baseline.
Pairs = list[tuple[int, int]]


@dataclass
class SeenMetric:
    """`step` is the last decimal place that its samples use, and None while all were zero."""

    unit: str
    better: Better
    control: bool
    step: float | None = None

    @property
    def resolution(self) -> float:
        return 1.0 if self.step is None else self.step


@dataclass
class SeenOnCpu:
    """`cells` have samples. `digests` has, by workload and digest, the number of boots and the first cell.

    `yielded` and `zeros` have, by WORKLOAD/METRIC, the cells with a value and those with a boot at zero.
    """

    cells: tuple[int, ...] = ()
    digests: dict[str, dict[str, tuple[int, ...]]] = field(default_factory=dict)
    yielded: dict[str, tuple[int, ...]] = field(default_factory=dict)
    zeros: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def usual_digest(self, workload: str) -> str:
        counts = self.digests[workload]
        return min(counts, key=lambda digest: (-counts[digest][0], counts[digest][1]))


class Figure(NamedTuple):
    """One metric, or the mean of several under its workload's name."""

    name: str
    metrics: tuple[str, ...]
    zeros: tuple[int, ...] = ()


@dataclass
class Seen:
    metrics: dict[str, SeenMetric] = field(default_factory=dict)
    cpus: dict[str, SeenOnCpu] = field(default_factory=dict)

    def take(self, plan: Plan, boots: Sequence[CountedBoot]) -> list[dict[str, float]]:
        """Takes note of these boots, and gives each one's value for every metric that may matter."""
        for boot in boots:
            on_cpu = self.cpus.setdefault(boot.cpu, SeenOnCpu())
            for result in boot.results:
                counts = on_cpu.digests.setdefault(result.workload, {})
                count, first = counts.get(result.digest, (0, boot.cell))
                counts[result.digest] = count + 1, min(first, boot.cell)
        return [dict(self._values(plan, boot)) for boot in boots]

    def _values(self, plan: Plan, boot: CountedBoot) -> Iterator[tuple[str, float]]:
        on_cpu, primary = self.cpus[boot.cpu], plan.analysis.primary
        for result in boot.results:
            for metric in result.metrics:
                if not metric.values or not all(v == 0 or 1e-100 < v < 1e100 for v in metric.values):
                    continue
                on_cpu.cells = _with(on_cpu.cells, boot.cell)
                name = f"{result.workload}/{metric.metric}"
                wanted = not primary or name in primary or any(fnmatchcase(name, each) for each in primary)
                if not wanted or result.digest != on_cpu.usual_digest(result.workload):
                    continue
                name, seen = self._meaning(plan, result.workload, metric)
                values = metric.values
                if (factor := units.factor(metric.unit, seen.unit)) and factor != 1:
                    values = tuple(float(f"{value * factor:.15g}") for value in values)
                if any(values):
                    step = _resolution([value for value in values if value], seen.unit)
                    seen.step = step if seen.step is None else min(step, seen.step)
                on_cpu.yielded[name] = _with(on_cpu.yielded.get(name, ()), boot.cell)
                if not (value := _boot_value(values, seen)):
                    on_cpu.zeros[name] = _with(on_cpu.zeros.get(name, ()), boot.cell)
                yield name, value

    def _meaning(self, plan: Plan, workload: str, metric: Metric) -> tuple[str, SeenMetric]:
        """A metric that comes in a unit of another kind is another metric."""
        name, number = f"{workload}/{metric.metric}", 1
        while seen := self.metrics.get(name):
            if seen.better == metric.better and units.factor(metric.unit, seen.unit):
                return name, seen
            name = f"{workload}/{metric.metric}#{(number := number + 1)}"
        declared = next(spec for spec in plan.workloads if spec.name == workload).metrics.get(metric.metric)
        flag = (declared or metric).control
        control = comparisons.is_default_control(metric.metric) if flag is None else flag
        return name, self.metrics.setdefault(name, SeenMetric(metric.unit, metric.better, control))

    def figures(self, plan: Plan, cpu: str) -> list[Figure]:
        """The primary metrics or, without any, what stands for each workload."""
        on_cpu = self.cpus[cpu]

        def alone(name: str) -> Figure:
            return Figure(name, (name,), on_cpu.zeros.get(name, ()))

        if primary := plan.analysis.primary:
            chosen = {name for choice in primary for name in comparisons.matching(choice, self.metrics)}
            return [alone(name) for name in on_cpu.yielded if name in chosen]
        found = []
        for workload in plan.workloads:
            names = [name for name in on_cpu.yielded if name.startswith(f"{workload.name}/")]
            plain = [name for name in names if name not in on_cpu.zeros]
            counted = [name for name in plain if not self.metrics[name].control]
            if len(plain) == 1 or not counted:
                found += [alone(name) for name in counted or names if not self.metrics[name].control]
                continue
            cells = len({cell for name in plain for cell in on_cpu.yielded[name]})
            if shared := tuple(name for name in counted if len(on_cpu.yielded[name]) == cells):
                found.append(Figure(workload.name, shared))
        return found

    def lacking(self, plan: Plan, cpu: str) -> list[str]:
        """The primary metrics, or else the workloads, that have no figure yet. Mere controls need none."""
        yielded = self.cpus[cpu].yielded
        if primary := plan.analysis.primary:
            return [choice for choice in primary if not comparisons.matching(choice, yielded)]
        having = {figure.name.partition("/")[0] for figure in self.figures(plan, cpu)}
        own = {w.name: comparisons.matching(f"{w.name}/*", yielded) for w in plan.workloads}
        return [
            f"{workload}/*"
            for workload, names in own.items()
            if workload not in having and not (names and all(self.metrics[name].control for name in names))
        ]

    def pairs(self, plan: Plan, cpu: str, also: Iterable[int] = ()) -> tuple[Pairs, Pairs]:
        """The comparisons, and a split's parts, among the cells with samples and those given `also`."""
        here = {*self.cpus[cpu].cells, *also}
        anywhere = here.union(*(on_cpu.cells for on_cpu in self.cpus.values()))
        cells, name = plan.cells, plan.analysis.baseline or plan.cells[0].name
        named = (at for at in sorted(anywhere) if name in (cells[at].variant, cells[at].name))
        baseline = next(named, None)
        against_one = baseline is not None and plan.analysis.baseline not in ("", cells[baseline].variant)
        places = {
            (cells[at].kernel, cells[at].variant): at
            for at in sorted(here, key=lambda at: (at != baseline, at))
        }
        compared = comparisons.pairs(list(places), against_one)
        parts = comparisons.split_pairs(list(places), plan.analysis.split)
        return [(places[a], places[b]) for a, b in compared], [(places[a], places[b]) for a, b in parts]

    def basis(self, plan: Plan) -> list[object]:
        """All that the sums rest on. Where this changes, the earlier rounds have to be summed again."""
        found: list[object] = []
        for cpu, on_cpu in self.cpus.items():
            figures = self.figures(plan, cpu)
            steps = [self.metrics[name].step for figure in figures for name in figure.metrics]
            found += [figures, steps, self.pairs(plan, cpu), list(map(on_cpu.usual_digest, on_cpu.digests))]
        return found


def _with(cells: tuple[int, ...], cell: int) -> tuple[int, ...]:
    return cells if cell in cells else (*cells, cell)


def _boot_value(values: Sequence[float], seen: SeenMetric) -> float:
    if seen.better == "higher" and all(values):
        return len(values) / sum(1 / value for value in values)
    return 0.0 if seen.better == "higher" and units.is_rate(seen.unit) else sum(values) / len(values)


def _resolution(values: Sequence[float], unit: str) -> float:
    """Of values above zero."""
    for larger in ("s", "ms", "us") if units.is_time(unit) else ():
        step = round(units.factor(larger, unit) or 0)
        if step > 1 and not any(value % step for value in values):
            return step
    first = max(0, -math.ceil(math.log10(min(values))))
    for places in range(first, first + 10):
        scaled = ((value, value * 10.0**places) for value in values)
        if not (values := [value for value, large in scaled if abs(large - round(large)) > 1e-13 * large]):
            return 10.0**-places
    return 0.0
