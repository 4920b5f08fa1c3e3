"""Puts every question to every measure, and judges the answers together."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from kmatrix.formats import units
from kmatrix.host.errors import BadInput
from kmatrix.report import questions, verdicts
from kmatrix.report.estimates import Estimate, Table, ratio
from kmatrix.report.measures import USER_SPACE_CONTROL, Layout, Measure, boot_values, measures
from kmatrix.report.names import first_name
from kmatrix.report.questions import Change, Cost, Pair
from kmatrix.report.samples import CellName, Metric, Samples
from kmatrix.report.verdicts import FALSE_DISCOVERY_RATE, Verdict, corrected_p

MOST_COMPARISONS = 200_000
# Where no single comparison found anything, a figure derived from the same boots has to beat this.
LONE_FINDING_RATE = 0.01


class Hosts(NamedTuple):
    host: str
    baseline: str


Q = TypeVar("Q", covariant=True)
Asked = TypeVar("Asked", Pair, Cost, Change)


@dataclass(eq=False)
class Answer(Generic[Q]):
    """`significant` is whether an effect is proven, even one so small that the verdict is `same`."""

    question: Q
    measure: Measure
    estimate: Estimate
    verdict: Verdict = "unclear"
    more_rounds: int | None = None
    significant: bool = False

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


class Results:
    """`cells` are those with samples, the baseline first. `pairs` covers workloads as well as metrics.

    `comparisons` are ratios. `differences` stand in for them where a cell has a boot at zero. `metrics`
    has each metric's measure with all of its cells.
    """

    def __init__(self, samples: Samples) -> None:
        self.samples, self.analysis = samples, samples.analysis
        self.layout = Layout(samples)
        every = list(measures(samples, self.layout))
        self.measures = [measure for measure in every if not measure.zeros]
        self.metrics = list({(m.cpu, m.metric): m for m in every if m.metric}.values())
        self.cpus = list(dict.fromkeys(measure.cpu for measure in every))
        measured = {code for measure in every for code in measure.table.rows}
        self.cells = [cell for code, cell in enumerate(samples.cells) if code in measured]
        name = self.analysis.baseline
        wanted = questions.named_cells(name, samples.cells) if name else samples.cells[:1]
        baseline = next((cell for cell in wanted if self.layout.cell_codes[cell] in measured), None)
        self.lost_baseline = bool(self.cells) and baseline is None
        self.cells.sort(key=lambda cell: cell != baseline)
        self.against_one = baseline is not None and name not in ("", baseline.variant)

        self.cells_on = {cpu: self._cells_on(cpu) for cpu in self.cpus}
        wanted_on = self._pairs_by_cpu()
        pairs = self.compared = list(wanted_on)
        if len(pairs) * (len(self.metrics) + sum(not measure.metric for measure in every)) > MOST_COMPARISONS:
            raise BadInput(
                f"{len(self.cells)} cells and {len(samples.readings)} metrics make more than "
                f"{MOST_COMPARISONS:,} comparisons",
                "Report on a part of the samples at a time.",
            )
        costs = list(questions.costs(self.cells, self.analysis))
        variants = [questions.variant_cost(p) for p in pairs if p.same_kernel and not self.is_control(p)]
        self.pairs = [a for a in self._ask(pairs) if a.measure.cpu in wanted_on[a.question]]
        self.comparisons = [answer for answer in self.pairs if answer.measure.metric]
        zeros = [measure for measure in every if measure.zeros]
        self.differences = [a for a in self._ask(pairs, zeros) if a.measure.cpu in wanted_on[a.question]]
        self.judged = [*self.comparisons, *self.differences]
        self.costs = self._ask(costs)
        self.changes = self._ask(questions.changes(costs + variants))
        self.hosts = list(self._between_hosts())
        self.noise_floor = [answer for answer in self._ask(self._twins()) if answer.measure.metric]
        self._judge()
        self.unknown_parameters: dict[CellName, dict[str, None]] = {}
        for boot in (boot for boot in samples.boots if boot.unknown and boot.counted):
            self.unknown_parameters.setdefault(boot.cell, {}).update(dict.fromkeys(boot.unknown))

    def codes(self, weights: questions.Weights) -> dict[int, float]:
        return {self.layout.cell_codes[cell]: weight for cell, weight in weights.items()}

    def values(self, answer: Answer[Pair]) -> tuple[float, float]:
        """The baseline's and the cell's, from the boots that the estimate comes from."""
        pair, measure = answer.question, answer.measure
        baseline = self.layout.cell_codes[pair.baseline]
        level = measure.table.level(baseline, self.codes(pair.weights), answer.estimate)
        return measure.in_unit(level), max(0.0, measure.in_unit(level + answer.estimate.effect))

    def both_costs(self, answer: Answer[Change]) -> tuple[float, float]:
        """Before and after, from the boots that the change comes from."""
        table, before = answer.measure.table, self.codes(answer.question.before.weights)
        if answer.estimate.blocks is None:
            cost = table.contrast(before).effect
        else:
            cost = sum(weight * table.level(cell, before, answer.estimate) for cell, weight in before.items())
        return ratio(cost), ratio(cost + answer.estimate.effect)

    def value(self, cell: CellName, measure: Measure) -> float:
        return measure.value(self.layout.cell_codes[cell])

    def count(self, cell: CellName, measure: Measure) -> int:
        return len(measure.table.rows.get(self.layout.cell_codes[cell], ()))

    def is_control(self, pair: Pair) -> bool:
        return any(map(self.is_control_cell, pair.weights))

    def is_control_cell(self, cell: CellName) -> bool:
        return first_name(cell.variant) == self.analysis.control

    def only_shows_noise(self, measure: Measure) -> bool:
        """The loop that never enters the kernel, unless it is what the user asks about."""
        loop = measure.metric is not None and measure.metric.name == USER_SPACE_CONTROL
        return loop and len(self.samples.readings) > 1 and not self.is_primary(measure)

    def is_primary(self, measure: Measure) -> bool:
        return measure.metric is not None and str(measure.metric) in self.analysis.primary

    def on_cpu(self, measure: Measure) -> str:
        """What to add to a name when there are several CPU models."""
        return f" on {measure.cpu or 'an unknown CPU'}" if len(self.cpus) > 1 else ""

    def tables_of_all_hosts(self) -> Iterator[tuple[Metric, Table]]:
        """Across CPU models, to test whether hosts agree and for nothing else."""
        for metric, readings in self.samples.readings.items():
            if (taken := boot_values(metric, readings)).values.all():
                yield metric, self.layout.logarithms(metric, taken)

    def _cells_on(self, cpu: str) -> list[CellName]:
        codes = {code for measure in self.metrics if measure.cpu == cpu for code in measure.table.rows}
        return [cell for cell in self.cells if self.layout.cell_codes[cell] in codes]

    def _pairs_by_cpu(self) -> dict[Pair, set[str]]:
        """Each CPU model has its own pairs, since a cell that one cannot meet may be another's baseline."""
        found: dict[tuple[CellName, CellName], set[str]] = {}
        for cpu, cells in self.cells_on.items():
            usual = questions.pairs(cells, self.against_one)
            for pair in questions.with_namesakes(usual, cells, self.layout.together):
                found.setdefault((pair.cell, pair.baseline), set()).add(cpu)
        return {Pair(*cells): cpus for cells, cpus in found.items()}

    def _twins(self) -> list[Pair]:
        """The control against the variant that it repeats, whichever baseline this report has."""
        present, twins = set(self.cells), []
        for cell in filter(self.is_control_cell, self.cells):
            repeated = self.samples.repeated + cell.variant.removeprefix(self.analysis.control)
            twins.append(Pair(cell, CellName(cell.kernel, repeated)))
        return [pair for pair in twins if pair.baseline in present]

    def _ask(self, asked: Sequence[Asked], of: Sequence[Measure] | None = None) -> list[Answer[Asked]]:
        return [
            Answer(question, measure, measure.table.contrast(codes))
            for question, codes in ((question, self.codes(question.weights)) for question in asked)
            for measure in (self.measures if of is None else of)
            if codes and codes.keys() <= measure.table.rows.keys()
            if not measure.zeros or not measure.zeros.isdisjoint(codes)
        ]

    def _between_hosts(self) -> Iterator[Answer[Hosts]]:
        names = self.layout.host_names
        for measure in self.measures if len(names) > 1 else ():
            first, *others = np.unique(measure.table.hosts).tolist()
            for host in others:
                if estimate := measure.table.between_hosts(host, first):
                    yield Answer(Hosts(names[host], names[first]), measure, estimate)

    def _judge(self) -> None:
        """A comparison's verdict rests on the comparisons alone, which a CSV of the samples gives again."""
        self._decide(self.judged, FALSE_DISCOVERY_RATE, advise=True)
        primary = [answer for answer in self.judged if self.is_primary(answer.measure)]
        self._decide(primary, FALSE_DISCOVERY_RATE, advise=True)
        rate = FALSE_DISCOVERY_RATE if any(answer.found for answer in self.judged) else LONE_FINDING_RATE
        means = [answer for answer in self.pairs if not answer.measure.metric]
        self._decide([*means, *self.costs, *self.changes], rate, beside=self.judged)
        self._decide(self.hosts, rate)
        # Among themselves: beside many true findings, the report's own bar is too low for a control.
        self._decide(self.noise_floor, FALSE_DISCOVERY_RATE)

    def _decide(
        self,
        family: Sequence[Answer[object]],
        rate: float,
        beside: Iterable[Answer[object]] = (),
        advise: bool = False,
    ) -> None:
        ps = corrected_p([answer.estimate for answer in (*family, *beside)]) if family else []
        level = rate * (1 + sum(p <= rate for p in ps)) / max(1, len(ps))
        for answer, p in zip(family, ps, strict=False):
            low, high = self._margins(answer)
            answer.significant = p <= rate
            same = verdicts.within(answer.estimate, low, high)
            answer.verdict = verdicts.verdict(answer.estimate, answer.significant, same)
            unclear = advise and answer.verdict == "unclear"
            answer.more_rounds = verdicts.more_rounds(answer.estimate, level, high) if unclear else None

    def _margins(self, answer: Answer[object]) -> tuple[float, float]:
        """The effects between which two cells count as the same."""
        margin, measure, pair = self.analysis.margin, answer.measure, answer.question
        if not (measure.zeros and measure.metric and isinstance(pair, Pair)):
            return math.log1p(-margin), math.log1p(margin)
        baseline, value = (self.value(cell, measure) for cell in (pair.baseline, pair.cell))
        # No errors in either cell is a result. No time, or no work done, is only the lack of one.
        if baseline == value == 0 and measure.sign > 0 and not units.is_time(measure.metric.unit):
            return -math.inf, math.inf
        return -margin * baseline / measure.scale, margin * baseline / measure.scale
