"""Puts every question to every measure, and judges the answers together."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from kmatrix.formats.comparisons import split_pairs
from kmatrix.host.errors import BadInput
from kmatrix.report import narrowing, questions, splits
from kmatrix.report.answers import Answer, Results
from kmatrix.report.measures import BootIndex, Measure, measures
from kmatrix.report.questions import Change, Cost, HostPair, Pair
from kmatrix.report.samples import CellName, Samples, first_name
from kmatrix.stats.estimates import Estimate
from kmatrix.stats.method import FIXED_ROUNDS, SEQUENTIAL, Method
from kmatrix.stats.noise import CellNoise
from kmatrix.stats.verdicts import FALSE_DISCOVERY_RATE, Judgement, Margins

MOST_COMPARISONS = 200_000
# Where no single comparison found anything, a figure derived from the same boots has to beat this.
LONE_FINDING_RATE = 0.01

Q = TypeVar("Q", covariant=True)
Asked = TypeVar("Asked", Pair, Cost, Change)


@dataclass(frozen=True, eq=False)
class _Unjudged(Generic[Q]):
    question: Q
    measure: Measure
    estimate: Estimate


_Family = Sequence[_Unjudged[object]]


def analyse(samples: Samples, method: Method | None = None) -> Results:
    """A pure function: it leaves the samples as they are, and its results are frozen."""
    method = method or (SEQUENTIAL if samples.sequential else FIXED_ROUNDS)
    index = BootIndex(samples)
    every = tuple(measures(samples, index))
    ratios = tuple(measure for measure in every if not measure.zeros)
    zeros = tuple(measure for measure in every if measure.zeros)
    metrics = tuple({(m.cpu, m.metric): m for m in every if m.metric}.values())
    _share_noise(ratios, len(samples.cells))

    measured = _cells_in(every, samples.cells, index)
    baseline = _baseline(samples, measured)
    against_one = baseline is not None and samples.analysis.baseline not in ("", baseline.variant)
    cells = tuple(sorted(measured, key=lambda cell: cell != baseline))
    cpus = dict.fromkeys(measure.cpu for measure in every)
    cells_on = {cpu: _cells_in((m for m in metrics if m.cpu == cpu), cells, index) for cpu in cpus}

    cpus_of = _pairs_by_cpu(cells_on, against_one and not samples.compare, index)
    cpus_of = {pair: own for pair, own in cpus_of.items() if narrowing.is_wanted(samples.compare, pair)}
    if len(cpus_of) * (len(metrics) + sum(not measure.metric for measure in every)) > MOST_COMPARISONS:
        raise BadInput(
            f"{len(cells)} cells and {len(samples.readings)} metrics make more than "
            f"{MOST_COMPARISONS:,} comparisons",
            "Report on a part of the samples at a time.",
        )
    # A mitigation's instructions are few and slow, so their number is not its cost.
    with_costs = samples.clock == "time" and samples.compare != "kernels"
    divisions = tuple(splits.divisions(samples, cells_on) if with_costs else ())
    of_axes = questions.axis_costs(cells, samples.analysis) if with_costs else ()
    designed = [*of_axes, *(cost for one in divisions for cost in one.costs)]
    variants = [
        questions.variant_cost(pair)
        for pair in cpus_of
        if pair.same_kernel and not any(map(samples.is_control_cell, pair.weights))
    ]

    pairs, differences = (
        [one for one in _ask(cpus_of, of, index, method) if one.measure.cpu in cpus_of[one.question]]
        for of in (ratios, zeros)
    )
    costs = _ask(designed, ratios, index, method)
    followed = designed + variants if with_costs and not samples.compare else []
    changes = _ask(questions.changes(followed), ratios, index, method)
    hosts = list(_between_hosts(ratios, index, method))
    noise_floor = _ask(_control_pairs(samples, cells), [m for m in ratios if m.metric], index, method)
    judgements = _judge(
        samples,
        index,
        method,
        comparisons=[one for one in (*pairs, *differences) if one.measure.metric],
        derived=[*(one for one in pairs if not one.measure.metric), *costs, *changes],
        hosts=hosts,
        noise_floor=noise_floor,
    )
    if samples.sequential:
        judgements |= _as_the_agent(samples, index, method, [*pairs, *differences], costs, cells_on)

    def answers(family: Iterable[_Unjudged[Q]]) -> tuple[Answer[Q], ...]:
        return tuple(Answer(one.question, one.measure, one.estimate, *judgements[one]) for one in family)

    answered = answers(pairs)
    return Results(
        samples=samples,
        index=index,
        measures=ratios,
        metrics=metrics,
        cells=cells,
        cells_on=cells_on,
        lost_baseline=bool(cells) and baseline is None,
        against_one=against_one,
        compared=tuple(cpus_of),
        pairs=answered,
        comparisons=tuple(answer for answer in answered if answer.measure.metric),
        differences=answers(differences),
        costs=answers(costs),
        divisions=divisions,
        changes=answers(changes),
        hosts=answers(hosts),
        noise_floor=answers(noise_floor),
    )


def decides(samples: Samples, measure: Measure) -> bool:
    """Whether `until` waits for it: a primary metric or, without any, what stands for a workload."""
    if first_name(measure.workload) != measure.workload:
        return False
    if samples.analysis.primary:
        return samples.is_primary(measure.metric)
    return (measure.whole or measure.for_want_of_mean) and not (measure.metric and measure.metric.control)


def _share_noise(ratios: Sequence[Measure], cells: int) -> None:
    for cpu in {measure.cpu for measure in ratios}:
        own = [measure for measure in ratios if measure.cpu == cpu]
        noise = CellNoise([measure.table for measure in own if measure.metric], cells)
        for measure in own:
            measure.table.noise = noise


def _cells_in(of: Iterable[Measure], cells: Iterable[CellName], index: BootIndex) -> tuple[CellName, ...]:
    codes = {code for measure in of for code in measure.table.rows}
    return tuple(cell for cell in cells if index.cell_codes[cell] in codes)


def _baseline(samples: Samples, measured: Sequence[CellName]) -> CellName | None:
    name = samples.analysis.baseline
    wanted = questions.named_cells(name, samples.cells) if name else samples.cells[:1]
    return next((cell for cell in wanted if cell in measured), None)


def _pairs_by_cpu(
    cells_on: Mapping[str, Sequence[CellName]], against_one: bool, index: BootIndex
) -> dict[Pair, set[str]]:
    """Each CPU model has its own pairs, since a cell that one cannot meet may be another's baseline."""
    found: dict[tuple[CellName, CellName], set[str]] = {}
    for cpu, cells in cells_on.items():
        for pair in questions.with_namesakes(questions.pairs(cells, against_one), cells, index.together):
            found.setdefault((pair.cell, pair.baseline), set()).add(cpu)
    return {Pair(*cells): cpus for cells, cpus in found.items()}


def _control_pairs(samples: Samples, cells: Sequence[CellName]) -> list[Pair]:
    """The A/A control against the variant that it repeats, whichever baseline this report has."""
    present, pairs = set(cells), []
    for cell in filter(samples.is_control_cell, cells):
        repeated = samples.repeated + cell.variant.removeprefix(samples.analysis.control)
        pairs.append(Pair(cell, CellName(cell.kernel, repeated)))
    return [pair for pair in pairs if pair.baseline in present]


def _ask(
    asked: Iterable[Asked], of: Sequence[Measure], index: BootIndex, method: Method
) -> list[_Unjudged[Asked]]:
    return [
        _Unjudged(question, measure, method.contrast(measure.table, codes))
        for question, codes in ((question, index.codes(question.weights)) for question in asked)
        for measure in of
        if isinstance(question, Pair) or question.cpu in (None, measure.cpu)
        if codes and codes.keys() <= measure.table.rows.keys()
        if not measure.zeros or not measure.zeros.isdisjoint(codes)
    ]


def _between_hosts(of: Sequence[Measure], index: BootIndex, method: Method) -> Iterator[_Unjudged[HostPair]]:
    names = index.host_names
    for measure in of if len(names) > 1 else ():
        first, *others = np.unique(measure.table.hosts).tolist()
        for host in others:
            if estimate := method.between_hosts(measure.table, host, first):
                yield _Unjudged(HostPair(names[host], names[first]), measure, estimate)


def _judge(
    samples: Samples,
    index: BootIndex,
    method: Method,
    *,
    comparisons: _Family,
    derived: _Family,
    hosts: _Family,
    noise_floor: _Family,
) -> dict[_Unjudged[object], Judgement]:
    """A comparison's verdict rests on the comparisons alone, which a CSV of the samples gives again."""

    def together(
        family: _Family, rate: float = FALSE_DISCOVERY_RATE, beside: _Family = (), advise: bool = False
    ) -> dict[_Unjudged[object], Judgement]:
        tests = [(one.estimate, _margins(one, samples.analysis.margin, index)) for one in family]
        judgements = method.judge(tests, rate, [one.estimate for one in beside], advise)
        return dict(zip(family, judgements, strict=True))

    # Primary metrics count against the others, but are judged among themselves.
    primary = [one for one in comparisons if samples.is_primary(one.measure.metric)]
    judged = together(comparisons, advise=True) | together(primary, advise=True)
    found = any(judgement.verdict in ("slower", "faster") for judgement in judged.values())
    rate = FALSE_DISCOVERY_RATE if found else LONE_FINDING_RATE
    # The noise floor stands alone: beside many true findings, the report's own bar is too low for it.
    return judged | together(derived, rate, comparisons) | together(hosts, rate) | together(noise_floor)


def _as_the_agent(
    samples: Samples,
    index: BootIndex,
    method: Method,
    pairs: _Family,
    costs: Sequence[_Unjudged[Cost]],
    cells_on: Mapping[str, Sequence[CellName]],
) -> dict[_Unjudged[object], Judgement]:
    """What a sweep waits for is judged among itself, since the agent has no sums of anything else."""

    def together(family: _Family) -> dict[_Unjudged[object], Judgement]:
        tests = [(one.estimate, _margins(one, samples.analysis.margin, index)) for one in family]
        return dict(zip(family, method.judge(tests, FALSE_DISCOVERY_RATE, (), True), strict=True))

    deciding = [one for one in pairs if decides(samples, one.measure)]
    ratios = dict.fromkeys(one.measure for one in deciding if not one.measure.zeros)
    parts: list[_Unjudged[Pair]] = []
    for cpu, cells in cells_on.items():
        asked = [Pair(*ends) for ends in split_pairs(cells, samples.analysis.split)]
        parts += _ask(asked, [measure for measure in ratios if measure.cpu == cpu], index, method)
    judged = together(parts)
    by_cells = {(one.measure, frozenset(one.question.weights.items())): judged[one] for one in parts}
    return together(deciding) | {
        one: by_cells[key]
        for one in costs
        if (key := (one.measure, frozenset(one.question.weights.items()))) in by_cells
    }


def _margins(one: _Unjudged[object], margin: float, index: BootIndex) -> Margins:
    measure, pair = one.measure, one.question
    if not (measure.zeros and measure.metric and isinstance(pair, Pair)):
        return Margins(math.log1p(-margin), math.log1p(margin))
    baseline, value = (measure.value(index.cell_codes[cell]) for cell in (pair.baseline, pair.cell))
    # No errors in either cell is a result. No time, or no work done, is only the lack of one.
    if baseline == value == 0 and measure.sign > 0 and not measure.metric.is_time:
        return Margins(-math.inf, math.inf)
    return Margins(-margin * baseline / measure.scale, margin * baseline / measure.scale)
