"""What the analysis gives: an answer to each question, for each measure."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar

from kmatrix.formats.plan import Analysis
from kmatrix.report.measures import BootIndex, Measure, boot_values
from kmatrix.report.questions import Change, Cost, HostPair, Pair
from kmatrix.report.samples import CellName, MetricName, Samples
from kmatrix.report.splits import Division
from kmatrix.stats.estimates import CostTable, Estimate, ratio
from kmatrix.stats.verdicts import Verdict

Q = TypeVar("Q", covariant=True)


@dataclass(frozen=True, eq=False)
class Answer(Generic[Q]):
    """`significant` is whether an effect is proven, even one so small that the verdict is `same`."""

    question: Q
    measure: Measure
    estimate: Estimate
    verdict: Verdict
    significant: bool
    more_rounds: int | None

    @property
    def found(self) -> bool:
        return self.verdict in ("slower", "faster")

    @property
    def size(self) -> float:
        return abs(self.estimate.effect)

    @property
    def strength(self) -> tuple[bool, float]:
        """Sorts findings after the rest, and then by the least effect that the interval allows."""
        return self.found, self.size - (self.estimate.half_width if self.estimate.freedom else 0)


def grouped(answers: Iterable[Answer[Q]]) -> list[list[Answer[Q]]]:
    """By question and CPU model."""
    groups: dict[tuple[Q, str], list[Answer[Q]]] = {}
    for answer in answers:
        groups.setdefault((answer.question, answer.measure.cpu), []).append(answer)
    return list(groups.values())


class GateResult(NamedTuple):
    """What `--fail-above` found. `details` are lines that lead up to it. One that `stops` exits with 1."""

    outcome: Literal["pass", "fail", "cannot tell"]
    reason: str
    details: tuple[str, ...] = ()
    stops: bool = False

    def __str__(self) -> str:
        return f"{self.outcome}: {self.reason}"


@dataclass(frozen=True, eq=False)
class Results:
    samples: Samples
    index: BootIndex
    # Those that have logarithms, the workloads' means among them.
    measures: tuple[Measure, ...]
    # Each metric's measure with all of its cells.
    metrics: tuple[Measure, ...]
    # The cells with samples, the baseline first, and the same for each CPU model.
    cells: tuple[CellName, ...]
    cells_on: Mapping[str, tuple[CellName, ...]]
    # The baseline has no samples, and another cell stands in for it.
    lost_baseline: bool
    # The baseline names a kernel too, so every cell is compared with that one cell.
    against_one: bool
    compared: tuple[Pair, ...]
    # Ratios between two cells: for metrics and workloads' means, and for metrics alone.
    pairs: tuple[Answer[Pair], ...]
    comparisons: tuple[Answer[Pair], ...]
    # These stand in for ratios where a cell has a boot at zero.
    differences: tuple[Answer[Pair], ...]
    costs: tuple[Answer[Cost], ...]
    # How a split came out on each kernel and CPU model.
    divisions: tuple[Division, ...]
    changes: tuple[Answer[Change], ...]
    hosts: tuple[Answer[HostPair], ...]
    # The A/A control against the variant that it repeats.
    noise_floor: tuple[Answer[Pair], ...]
    gate: GateResult | None = None

    @property
    def analysis(self) -> Analysis:
        return self.samples.analysis

    @property
    def cpus(self) -> list[str]:
        return list(self.cells_on)

    @property
    def judged(self) -> tuple[Answer[Pair], ...]:
        return self.comparisons + self.differences

    def values(self, answer: Answer[Pair] | Answer[Cost]) -> tuple[float, float]:
        """The baseline's and the cell's, or without a cost and with it, from the estimate's own boots."""
        codes, measure = self.index.codes(answer.question.weights), answer.measure
        without = {cell: -weight for cell, weight in codes.items() if weight < 0}
        level = sum(w * measure.table.level(cell, codes, answer.estimate) for cell, w in without.items())
        return measure.in_unit(level), max(0.0, measure.in_unit(level + answer.estimate.effect))

    def both_costs(self, answer: Answer[Change]) -> tuple[float, float]:
        """Before and after, from the boots that the change comes from."""
        table, before = answer.measure.table, self.index.codes(answer.question.before.weights)
        if answer.estimate.blocks is None:
            cost = table.contrast(before).effect
        else:
            cost = sum(weight * table.level(cell, before, answer.estimate) for cell, weight in before.items())
        return ratio(cost), ratio(cost + answer.estimate.effect)

    def value(self, cell: CellName, measure: Measure) -> float:
        return measure.value(self.index.cell_codes[cell])

    def count(self, cell: CellName, measure: Measure) -> int:
        return len(measure.table.rows.get(self.index.cell_codes[cell], ()))

    def is_control(self, pair: Pair) -> bool:
        return any(map(self.samples.is_control_cell, pair.weights))

    def only_shows_noise(self, measure: Measure) -> bool:
        """A control metric, unless it is what the user asks about."""
        control = measure.metric is not None and measure.metric.control
        return control and len(self.samples.readings) > 1 and not self.is_primary(measure)

    @cached_property
    def _typical(self) -> dict[tuple[str, str], MetricName | None]:
        kinds: dict[tuple[str, str], dict[tuple[str, bool, bool], MetricName]] = {}
        for measure in self.metrics:
            if (metric := measure.metric) and not metric.control:
                kind = metric.better, metric.is_time, metric.is_rate
                kinds.setdefault((measure.cpu, measure.workload), {})[kind] = metric
        return {key: next(iter(own.values())) if len(own) == 1 else None for key, own in kinds.items()}

    def typical_metric(self, measure: Measure) -> MetricName | None:
        """Its own, or for a mean one of its metrics, if they are all of one kind."""
        return measure.metric or self._typical.get((measure.cpu, measure.workload))

    def is_mixed(self, measure: Measure) -> bool:
        """Whether its workload has metrics of several kinds, such as throughput and latency."""
        return self._typical.get((measure.cpu, measure.workload), True) is None

    def is_primary(self, measure: Measure) -> bool:
        return self.samples.is_primary(measure.metric)

    def on_cpu(self, measure: Measure) -> str:
        """What to add to a name when there are several CPU models."""
        return f" on {measure.cpu or 'an unknown CPU'}" if len(self.cells_on) > 1 else ""

    def tables_of_all_hosts(self) -> Iterator[tuple[MetricName, CostTable]]:
        """Across CPU models, to test whether hosts agree and for nothing else."""
        for metric, readings in self.samples.readings.items():
            if (taken := boot_values(metric, readings)).values.all():
                yield metric, self.index.logarithms(metric, taken)
