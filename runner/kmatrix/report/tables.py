"""The tables of figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from kmatrix.report.analysis import Answer, Results, grouped
from kmatrix.report.document import Block, Grid, Paragraph, Row
from kmatrix.report.measures import Measure
from kmatrix.report.questions import Cost, Pair
from kmatrix.report.wording import figure, interval, listed, slowdown, span

Q = TypeVar("Q")

# A table with more rows than this keeps only workloads, primary metrics and findings.
_BRIEF_FROM = 40
_JUDGED = ("slowdown", "95% interval", "verdict")


def _judged(answer: Answer[object]) -> list[str]:
    more = answer.more_rounds
    rounds = "" if not more else f" +{more}" if more < 1000 else " >999"
    return [slowdown(answer.estimate.slowdown), interval(answer.estimate), answer.verdict + rounds]


def _headlines(answers: Sequence[Answer[Q]], results: Results, everything: bool) -> list[Answer[Q]]:
    return [a for a in answers if everything or a.measure.whole or results.is_primary(a.measure)]


def _metric_name(measure: Measure, inner: bool, results: Results) -> str:
    if not measure.metric:
        return str(measure)
    unit = f" ({measure.metric.unit})" if measure.metric.unit else ""
    return f"{measure.metric.name if inner else measure}{unit}{' *' if results.is_primary(measure) else ''}"


def comparisons(results: Results, everything: bool) -> Iterator[Block]:
    if not results.comparisons:
        yield from _values(results)
        return
    legend = "Above 0% or 1x is worse, for times and rates alike."
    if any(answer.more_rounds for answer in results.comparisons):
        legend += ' "unclear +N": about N more rounds would settle it.'
    yield Paragraph(legend + (" * marks a primary metric." if results.analysis.primary else ""))
    brief = not everything and len(results.comparisons) > _BRIEF_FROM
    yield from (_pair(answers, results, brief) for answers in grouped(results.pairs))
    if brief:
        yield Paragraph("Use --all to list every metric.")


def _pair(answers: list[Answer[Pair]], results: Results, brief: bool) -> Grid:
    pair = answers[0].question
    workloads: dict[str, list[Answer[Pair]]] = {}
    for answer in answers:
        workloads.setdefault(answer.measure.workload, []).append(answer)
    rows, hidden = [], Counter[str]()
    for members in workloads.values():
        headed = any(not answer.measure.metric for answer in members)
        for answer in sorted(members, key=lambda member: member.measure.metric is not None):
            measure, inner = answer.measure, headed and answer.measure.metric is not None
            if brief and not (answer.found or measure.whole or results.is_primary(measure)):
                hidden[answer.verdict] += 1
                continue
            cells = (pair.baseline, pair.cell)
            values = [figure(results.value(cell, measure)) if measure.metric else "" for cell in cells]
            rows.append(
                Row([_metric_name(measure, inner, results), *values, *_judged(answer)], answer.verdict, inner)
            )
    counts = [span([results.count(cell, a.measure) for a in answers]) for cell in (pair.cell, pair.baseline)]
    boots = f"{counts[0]} each" if counts[0] == counts[1] else " against ".join(counts)
    twins = any(answer.question.weights == pair.weights for answer in results.noise_floor)
    role = "A/A control, " if twins else ""
    baseline = pair.baseline.variant if pair.same_kernel else pair.baseline
    return Grid(
        f"{pair.cell} against {baseline}{results.on_cpu(answers[0].measure)} ({role}boots: {boots})",
        ("", "base", "value", *_JUDGED),
        rows,
        figures=(1, 2, 3),
        note=f"not listed: {listed(f'{count} {name}' for name, count in hidden.items())}" if hidden else "",
    )


def _values(results: Results) -> Iterator[Block]:
    for cell in results.cells:
        rows = [
            Row(
                [
                    _metric_name(m, False, results) + results.on_cpu(m),
                    figure(results.value(cell, m)),
                    str(count),
                ]
            )
            for m in results.measures
            if m.metric and (count := results.count(cell, m))
        ]
        yield Grid(str(cell), ("", "value", "boots"), rows, figures=(1, 2))


def cost_name(cost: Cost) -> str:
    return f"{cost.name} (interaction)" if cost.kind == "interaction" else cost.name


def costs(results: Results, everything: bool) -> Iterator[Block]:
    by_measure: dict[Measure, list[Answer[Cost]]] = {}
    for answer in _headlines(results.costs, results, everything):
        by_measure.setdefault(answer.measure, []).append(answer)
    for measure, answers in by_measure.items():
        rows = [Row([cost_name(a.question), a.question.kernel, *_judged(a)], a.verdict) for a in answers]
        yield Grid(f"{measure}{results.on_cpu(measure)}", ("", "kernel", *_JUDGED), rows, figures=(2,))


def changes(results: Results, everything: bool) -> Iterator[Block]:
    """Where the cost is divided among mitigations, whole variants would only repeat it."""
    divided = not everything and any(a.question.after.kind != "variant" for a in results.changes)
    tables: dict[str, list[Row]] = {}
    for answer in _headlines(results.changes, results, everything):
        after, before, measure = answer.question.after, answer.question.before, answer.measure
        if not (divided and after.kind == "variant"):
            each = [slowdown(results.estimate(cost.weights, measure).slowdown) for cost in (before, after)]
            caption = f"{measure}{results.on_cpu(measure)}, from {before.kernel} to {after.kernel}"
            tables.setdefault(caption, []).append(Row([after.name, *each, *_judged(answer)], answer.verdict))
    for caption, rows in tables.items():
        yield Grid(caption, ("", "before", "after", "change", *_JUDGED[1:]), rows, figures=(1, 2, 3))


def hosts(results: Results, everything: bool) -> Iterator[Block]:
    for answers in grouped(_headlines(results.hosts, results, everything)):
        host, baseline = answers[0].question
        rows = [Row([str(answer.measure), *_judged(answer)], answer.verdict) for answer in answers]
        yield Grid(f"{host} against {baseline}", ("", *_JUDGED), rows, figures=(1,))
