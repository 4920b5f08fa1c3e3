"""The few sentences that a report leads with."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from kmatrix.report.analysis import Answer, Results, grouped
from kmatrix.report.measures import Measure
from kmatrix.report.questions import Cost, Pair
from kmatrix.report.samples import Cell
from kmatrix.report.verdicts import Verdict
from kmatrix.report.wording import counted, interval, listed, percent, slowdown, with_interval

Q = TypeVar("Q")

_MOST = 4
_ROUNDS_WORTH_ADDING = 100


def findings(results: Results) -> list[str]:
    if not results.comparisons:
        return [
            "Nothing to compare yet: that takes two cells with samples of the same metric."
            if results.cells
            else "Nothing to compare yet: no verified boot has samples."
        ]
    lead = list(_costs(results))
    return [
        *lead,
        *_pairs(results, _designed(results) if lead else set()),
        *_changes(results),
        *_hosts(results),
        *_noise_floor(results),
        _tally(results),
    ]


def _strongest(answers: Sequence[Answer[Q]], results: Results) -> Answer[Q]:
    """A primary metric goes before the others."""
    return max(answers, key=lambda a: (a.found, results.is_primary(a.measure), a.strength))


def _costs(results: Results) -> Iterator[str]:
    """One sentence a mitigation: its strongest metric, on each kernel."""
    by_name: dict[tuple[str, str], list[Answer[Cost]]] = {}
    for answer in results.costs:
        if answer.question.kind in ("main", "part", "total") and answer.measure.metric:
            by_name.setdefault((answer.question.name, answer.measure.cpu), []).append(answer)
    best = {key: _strongest(answers, results) for key, answers in by_name.items()}
    found = sorted((key for key in best if best[key].found), key=lambda key: -best[key].size)
    for key in found[:_MOST]:
        top = best[key]
        each = [
            f"{with_interval(a.estimate)} on {a.question.kernel}{'' if a.found else f' ({a.verdict})'}"
            for a in by_name[key]
            if a.measure is top.measure
        ]
        name = "The whole set" if top.question.kind == "total" else top.question.name
        verb = "slows" if top.verdict == "slower" else "speeds up"
        moved = {answer.measure for answer in by_name[key] if answer.verdict == top.verdict}
        which = _among(len(moved), len({answer.measure for answer in by_name[key]}), top.measure)
        yield f"{name} {verb} {which}{results.on_cpu(top.measure)}: {listed(each, 2)}."
    if smaller := [key[0] + results.on_cpu(best[key].measure) for key in found[_MOST:]]:
        yield f"A smaller effect is also proven for {listed(smaller, len(smaller))}."
    rest: dict[str, list[str]] = {}
    for key in (key for key in best if found and key not in found):
        free = all(answer.verdict == "same" for answer in by_name[key])
        state = f"within {_margin(results)} in every metric" if free else "unclear"
        rest.setdefault(state, []).append(key[0] + results.on_cpu(best[key].measure))
    yield from (f"The cost of {listed(names)} is {state}." for state, names in rest.items())


def _among(count: int, total: int, example: Measure) -> str:
    if total == 1:
        return str(example)
    return f"{count} of {total} metrics, {'such as ' if count > 1 else ''}{example}"


def _margin(results: Results) -> str:
    return f"{100 * results.analysis.margin:g}%"


def _designed(results: Results) -> set[Cell]:
    return {cell for answer in results.costs for cell in answer.question.weights}


def _pairs(results: Results, told: set[Cell]) -> Iterator[str]:
    """The sentences on costs have covered how the cells in `told` differ within a kernel."""
    groups = [
        answers
        for answers in grouped(results.comparisons)
        if not results.is_control(pair := answers[0].question)
        and not (pair.same_kernel and pair.weights.keys() <= told)
    ]
    found = [(_strongest(group, results), group) for group in groups if any(a.found for a in group)]
    found.sort(key=lambda item: (not item[0].question.same_kernel, -item[0].size))
    most = min(_MOST, 1 + sum(top.question.same_kernel for top, _ in found)) if told else _MOST
    for top, answers in found[:most]:
        yield _difference(top, answers, results)
    if len(found) > most:
        yield f"The tables below show {counted(len(found) - most, 'more pair')} of cells with a difference."
    same: dict[str, list[str]] = {}
    for answers in (group for group in groups if all(a.verdict == "same" for a in group)):
        pair = answers[0].question
        same.setdefault(f"{pair.baseline}{results.on_cpu(answers[0].measure)}", []).append(_short(pair))
    for baseline, cells in list(same.items())[:2]:
        verb = "is" if len(set(cells)) == 1 else "are"
        yield f"{listed(cells)} {verb} the same as {baseline}, within {_margin(results)}, in every metric."
    unclear = [answer for group in groups for answer in group if answer.verdict == "unclear"]
    if unclear and not found and not told:
        top = max(unclear, key=lambda answer: answer.strength)
        yield (
            f"No difference is proven. The likeliest is in {top.measure} of {top.question}"
            f"{results.on_cpu(top.measure)}: {with_interval(top.estimate)}."
        )


def _short(pair: Pair) -> str:
    return pair.cell.variant if pair.same_kernel else str(pair.cell)


def _difference(top: Answer[Pair], answers: Sequence[Answer[Pair]], results: Results) -> str:
    pair, count = top.question, Counter(answer.verdict for answer in answers)
    baseline = pair.baseline.variant if pair.same_kernel else pair.baseline
    start = f"{pair.cell} is {top.verdict} than {baseline}{results.on_cpu(top.measure)} in"
    opposite: Verdict = "faster" if top.verdict == "slower" else "slower"
    but = f" It is {opposite} in {count[opposite]}." if count[opposite] else ""
    which = _among(count[top.verdict], len(answers), top.measure)
    return f"{start} {which}: {with_interval(top.estimate)}.{but}"


def _changes(results: Results) -> Iterator[str]:
    if found := [answer for answer in results.changes if answer.found and answer.measure.metric]:
        top = _strongest(found, results)
        after, before = top.question.after, top.question.before
        now, then = (slowdown(results.estimate(c.weights, top.measure).slowdown) for c in (after, before))
        yield (
            f"With {after.kernel}, the cost of {after.name} in {top.measure}{results.on_cpu(top.measure)} is "
            f"{now} instead of {then} with {before.kernel}: a change of {with_interval(top.estimate)}."
        )


def _hosts(results: Results) -> Iterator[str]:
    if found := [answer for answer in results.hosts if answer.found and answer.measure.metric]:
        top = _strongest(found, results)
        yield (
            f"Hosts differ, which the comparisons cancel: {top.question.host} is {top.verdict} than "
            f"{top.question.baseline} in {top.measure}, {slowdown(top.estimate.slowdown)} "
            f"({interval(top.estimate)})."
        )


def _noise_floor(results: Results) -> Iterator[str]:
    if sizes := [1 + abs(answer.estimate.slowdown - 1) for answer in results.noise_floor]:
        typical, worst = (percent(size).lstrip("+") for size in (statistics.median(sizes), max(sizes)))
        yield (
            f"Noise floor: the A/A control, which repeats the baseline, is off by {typical}"
            + (f" in the median metric and {worst} at most." if len(sizes) > 1 else ".")
        )


def _tally(results: Results) -> str:
    count = Counter(answer.verdict for answer in results.comparisons)
    parts = (f"{count[name]} {name}" for name in ("slower", "faster", "same", "unclear") if count[name])
    text = f"In all, {counted(len(results.comparisons), 'comparison')}: {listed(parts)}."
    needs = [a.more_rounds or math.inf for a in results.comparisons if a.verdict == "unclear"]
    if not needs:
        return text
    rounds = statistics.median_low(needs)
    if rounds > _ROUNDS_WORTH_ADDING:
        return f"{text} More rounds alone would hardly settle the unclear ones."
    share = "the unclear ones" if rounds == max(needs) else "half of the unclear ones"
    if not any(answer.estimate.freedom for answer in results.comparisons):
        text += f" Run {counted(int(rounds), 'more round')} to learn how much the figures vary"
    else:
        text += f" About {counted(int(rounds), 'more round')} would settle {share}"
    return f"{text}: kmatrix extend IMAGE --rounds {rounds}" if results.samples.histories else f"{text}."
