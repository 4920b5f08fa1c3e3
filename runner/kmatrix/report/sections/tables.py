"""The tables of figures."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from kmatrix.formats.text import units
from kmatrix.report.answers import Answer, Results, grouped
from kmatrix.report.measures import Measure
from kmatrix.report.questions import Change, Cost, Pair
from kmatrix.report.sections import counts, figures
from kmatrix.report.sections.decision.exposure import Exposures
from kmatrix.report.sections.document import Block, Grid, GridRow, Paragraph
from kmatrix.report.wording import figure, listed, span

Q = TypeVar("Q")

# The lines that comparisons may take by default, and those of a table that are no rows.
_ROOM, _ROOM_FOR_PRIMARY, _FRAME = 20, 40, 3
_OF_AXES = ("main", "interaction")
_JUDGED = ("change", "95% interval", "verdict")


def _row(
    start: Sequence[str],
    answer: Answer[object],
    results: Results,
    beside: Sequence[float] = (),
    inner: bool = False,
) -> GridRow:
    more = answer.more_rounds
    rounds = "" if not more else f" +{more}" if more < 1000 else " >999"
    judged = [*figures.columns(answer, results, beside), figures.verdict(answer, results) + rounds]
    return GridRow([*start, *judged], answer.verdict, inner)


def is_headline(measure: Measure, results: Results) -> bool:
    """What stands for a workload. A mean of times and rates does not, and then each of its metrics does."""
    if results.is_primary(measure):
        return True
    if results.only_shows_noise(measure):
        return False
    if results.is_mixed(measure):
        return measure.metric is not None and not results.analysis.primary
    return measure.whole or measure.for_want_of_mean


def _headlines(answers: Sequence[Answer[Q]], results: Results, everything: bool) -> list[Answer[Q]]:
    return [a for a in answers if everything or is_headline(a.measure, results)]


def _metric_name(measure: Measure, inner: bool, results: Results) -> str:
    if not measure.metric:
        return (
            f"{measure.workload} (mean slowdown of {measure.size})"
            if results.is_mixed(measure)
            else str(measure)
        )
    notes = [units.plain(measure.metric.unit), "control" * results.only_shows_noise(measure)]
    told = f" ({', '.join(filter(None, notes))})" if any(notes) else ""
    return f"{measure.metric.name if inner else measure}{told}{' *' if results.is_primary(measure) else ''}"


def _values(answer: Answer[Pair] | Answer[Cost], results: Results) -> list[str]:
    """An interaction, or what a split leaves unexplained, lies between no two values."""
    question = answer.question
    if not answer.measure.metric or (isinstance(question, Cost) and question.kind in ("interaction", "rest")):
        return ["", ""]
    return list(map(figure, results.values(answer)))


def _choice(
    groups: Sequence[Sequence[Answer[Pair]]], results: Results
) -> Callable[[Answer[Pair]], bool] | None:
    """The most rows that a short page has room for."""
    choices: list[tuple[Callable[[Answer[Pair]], bool], int]] = [
        (lambda a: bool(a.measure.metric) or not results.is_mixed(a.measure), _ROOM),
        (lambda a: is_headline(a.measure, results) or (a.found and bool(a.measure.metric)), _ROOM),
        (lambda a: is_headline(a.measure, results), _ROOM),
        (lambda a: results.is_primary(a.measure), _ROOM_FOR_PRIMARY),
    ]
    for chosen, room in choices if len(groups) * _FRAME < _ROOM_FOR_PRIMARY else ():
        rows = [sum(map(chosen, answers)) for answers in groups]
        if any(rows) and sum(rows) + _FRAME * len(groups) <= room:
            return chosen
    return None


def comparisons(results: Results, everything: bool) -> Iterator[Block]:
    if not results.judged:
        yield from _cells(results)
        return
    groups = grouped([*results.pairs, *results.differences])
    if not (chosen := (lambda answer: True) if everything else _choice(groups, results)):
        return
    legend = "A change is that of the metric's own value. What lies outside its interval is ruled out."
    if results.differences:
        legend += " A figure without % or x is a difference in the metric's unit, as zeros have no ratio."
    shown = (answer for answers in groups for answer in answers if chosen(answer))
    if any(answer.verdict == "unclear" and answer.estimate.excludes_zero for answer in shown):
        legend += " A verdict also allows for how many figures there are, so it can be unclear where an "
        legend += "interval leaves out zero."
    if any(answer.more_rounds for answer in results.judged):
        legend += ' "unclear +N": about N more rounds would settle it.'
    yield Paragraph(legend + (" * marks a primary metric." if results.analysis.primary else ""))
    twins = {(answer.question.cell, answer.question.baseline) for answer in results.noise_floor}
    for answers in (answers for answers in groups if any(map(chosen, answers))):
        pair = answers[0].question
        yield _pair(answers, results, chosen, (pair.cell, pair.baseline) in twins)


def _pair(
    answers: list[Answer[Pair]], results: Results, chosen: Callable[[Answer[Pair]], bool], twins: bool
) -> Grid:
    pair = answers[0].question
    workloads: dict[str, list[Answer[Pair]]] = {}
    for answer in filter(chosen, answers):
        workloads.setdefault(answer.measure.workload, []).append(answer)

    def place(answer: Answer[Pair]) -> int:
        if answer.measure.metric:
            return 1 + results.only_shows_noise(answer.measure)
        return 3 if results.is_mixed(answer.measure) else 0

    rows = []
    for members in workloads.values():
        members.sort(key=place)
        for answer in members:
            inner = not place(members[0]) and answer.measure.metric is not None
            start = [_metric_name(answer.measure, inner, results), *_values(answer, results)]
            rows.append(_row(start, answer, results, inner=inner))
    hidden = Counter(figures.verdict(a, results) for a in answers if a.measure.metric and not chosen(a))
    sizes = [span([results.count(cell, a.measure) for a in answers]) for cell in (pair.cell, pair.baseline)]
    boots = f"{sizes[0]} each" if sizes[0] == sizes[1] else " against ".join(sizes)
    notes = [
        counts.caveat(answers[0], results),
        figures.caveat(pair.weights, results),
        _left_out(answers, results),
    ]
    notes += [f"not listed: {listed(f'{count} {name}' for name, count in hidden.items())}"] * bool(hidden)
    role = "the baseline again, " if twins else ""
    baseline = pair.baseline.variant if pair.same_kernel else pair.baseline
    return Grid(
        f"{pair.cell} against {baseline}{results.on_cpu(answers[0].measure)} ({role}boots: {boots})",
        ("", "from", "to", *_JUDGED),
        rows,
        figures=(1, 2, 3),
        note=" ".join(filter(None, notes)),
    )


def _left_out(answers: list[Answer[Pair]], results: Results) -> str:
    for answer in answers:
        blocks, cells = answer.estimate.blocks, answer.question.weights
        if blocks is not None and any(results.count(cell, answer.measure) > len(blocks) for cell in cells):
            return "Values and changes leave out a round that one cell lacks, or that was trimmed."
    return ""


def _cells(results: Results) -> Iterator[Block]:
    for cell in results.cells:
        rows = [
            GridRow(
                [
                    _metric_name(m, False, results) + results.on_cpu(m),
                    figure(results.value(cell, m)),
                    str(count),
                ]
            )
            for m in results.metrics
            if (count := results.count(cell, m))
        ]
        yield Grid(str(cell), ("", "value", "boots"), rows, (1, 2), figures.caveat([cell], results))


def cost_name(cost: Cost) -> str:
    return f"{cost.name} (interaction)" if cost.kind == "interaction" else str(cost)


def costs(results: Results, everything: bool, exposures: Exposures) -> Iterator[Block]:
    """The parts of a split add up, so they share a table. Any other cost has its own, with its risk."""
    parts: dict[tuple[Measure, str], list[Answer[Cost]]] = {}
    chosen = _headlines(results.costs, results, everything)
    for answer in (answer for answer in chosen if answer.question.kind not in _OF_AXES):
        parts.setdefault((answer.measure, answer.question.kernel), []).append(answer)
    for (measure, kernel), answers in parts.items():
        caption = f"{_metric_name(measure, False, results)}, kernel {kernel}{results.on_cpu(measure)}"
        yield _costs(caption, {answer: cost_name(answer.question) for answer in answers}, results)
    for answers in grouped(answer for answer in chosen if answer.question.kind in _OF_AXES):
        cost, measure = answers[0].question, answers[0].measure
        answers.sort(
            key=lambda a: results.only_shows_noise(a.measure) or not results.typical_metric(a.measure)
        )
        names = {answer: _metric_name(answer.measure, False, results) for answer in answers}
        risk = exposures.beside(cost, measure.cpu).text if cost.kind == "main" else ""
        yield _costs(
            f"{cost_name(cost)}, kernel {cost.kernel}{results.on_cpu(measure)}", names, results, risk
        )


def _costs(caption: str, names: Mapping[Answer[Cost], str], results: Results, risk: str = "") -> Grid:
    header = ("without", "with") if any(any(_values(answer, results)) for answer in names) else ()
    rows = [_row([name, *_values(a, results)[: len(header)]], a, results) for a, name in names.items()]
    note = figures.caveat((cell for answer in names for cell in answer.question.weights), results)
    return Grid(caption, ("", *header, *_JUDGED), rows, range(1, len(header) + 2), f"{note} {risk}".strip())


def changes(results: Results, everything: bool) -> Iterator[Block]:
    """Where the cost is divided among mitigations, whole variants would only repeat it."""
    divided = not everything and any(a.question.after.kind != "variant" for a in results.changes)
    tables: dict[str, list[Answer[Change]]] = {}
    for answer in _headlines(results.changes, results, everything):
        after, before, measure = answer.question.after, answer.question.before, answer.measure
        if not (divided and after.kind == "variant"):
            name = _metric_name(measure, False, results) + results.on_cpu(measure)
            tables.setdefault(f"{name}, from {before.kernel} to {after.kernel}", []).append(answer)
    for caption, answers in tables.items():
        rows = []
        for answer in answers:
            both = [
                figures.own_ratio(math.log(c), answer.measure, results) for c in results.both_costs(answer)
            ]
            rows.append(_row([str(answer.question)], answer, results, both))
        note = figures.caveat((cell for answer in answers for cell in answer.question.weights), results)
        yield Grid(caption, ("", "before", "after", *_JUDGED), rows, (1, 2, 3), note)


def hosts(results: Results, everything: bool) -> Iterator[Block]:
    for answers in grouped(_headlines(results.hosts, results, everything)):
        host, baseline = answers[0].question
        rows = [_row([_metric_name(a.measure, False, results)], a, results) for a in answers]
        yield Grid(f"{host} against {baseline}", ("", *_JUDGED), rows, figures=(1,))
