"""The few sentences that a report leads with."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from kmatrix.formats.text.words import counted
from kmatrix.report.analysis import decides
from kmatrix.report.answers import Answer, Results, grouped
from kmatrix.report.measures import Measure
from kmatrix.report.questions import Cost, Pair
from kmatrix.report.samples import CellName, first_cell
from kmatrix.report.sections import counts, figures, sweeps
from kmatrix.report.sections.decision.advice import advice
from kmatrix.report.sections.decision.exposure import Exposure, Exposures
from kmatrix.report.sections.not_counted import never_counted
from kmatrix.report.wording import listed, percent

Q = TypeVar("Q")

_MOST = 4


class Finding(NamedTuple):
    text: str
    exposure: Exposure = Exposure()

    def __str__(self) -> str:
        return f"{self.text} {self.exposure.text}".rstrip()


def findings(results: Results, exposures: Exposures) -> list[Finding]:
    samples = results.samples
    first = [
        *counts.notice(samples),
        *list(sweeps.changes(samples))[:_MOST],
        *never_counted(samples),
        *(f"{text}." for text in samples.unlike_work[:_MOST]),
    ]
    results, withheld = counts.without_mitigations(results)
    if withheld and not results.judged:
        return list(map(Finding, [*first, *withheld]))
    if not results.judged:
        nothing = (
            "Nothing to compare yet: that takes two cells with samples of the same work and metric."
            if results.cells
            else "Nothing to compare yet: no verified boot has samples."
        )
        return list(map(Finding, [*first, nothing]))
    costs = list(_costs(results, exposures))
    pairs = list(_pairs(results, _designed(results) if costs else set(), exposures))
    last = [*withheld, *_means(results), *_changes(results), *_hosts(results), *_noise_floor(results)]
    last += [*samples.endings()[:_MOST], _tally(results)]
    return [*map(Finding, first), *costs, *pairs, *map(Finding, last)]


def _telling(answers: Iterable[Answer[Q]], results: Results) -> list[Answer[Q]]:
    return [answer for answer in answers if not results.only_shows_noise(answer.measure)]


def _deciding(answers: Sequence[Answer[Q]], results: Results) -> Sequence[Answer[Q]]:
    return [answer for answer in answers if results.is_primary(answer.measure)] or answers


def _beside(sentence: str, cells: Iterable[CellName], results: Results) -> str:
    return f"{sentence} {figures.caveat(cells, results)}".rstrip()


def _strongest(answers: Sequence[Answer[Q]], results: Results) -> Answer[Q]:
    """A primary metric goes before the others."""
    return max(answers, key=lambda a: (a.found, results.is_primary(a.measure), a.strength))


def _ruled_out(answers: Sequence[Answer[Q]], results: Results) -> str:
    """The least certain one speaks for all. Once the primary metrics are the same, that is another."""
    unclear = _deciding([answer for answer in answers if answer.verdict == "unclear"], results)
    widest = max(unclear, key=figures.doubt)
    several = widest.estimate.freedom and len({answer.measure for answer in unclear}) > 1
    which = ", the least certain," if several else ","
    return f"for {widest.measure}{which} {figures.ruled_out(widest, results)}"


def _primary_first(answers: Sequence[Answer[Q]], subject: object, results: Results) -> str:
    """What the user asked about comes before a finding in another metric."""
    primary = [answer for answer in answers if results.is_primary(answer.measure)]
    if not primary or any(answer.found for answer in primary):
        return ""
    if all(answer.verdict == "same" for answer in primary):
        names = listed((answer.measure for answer in primary), 2)
        return f"In {names}, {subject} makes no difference, within {_margin(results)}. But "
    return f"In what is primary, {subject} is unclear: {_ruled_out(primary, results)}. But "


def _costs(results: Results, exposures: Exposures) -> Iterator[Finding]:
    """One sentence a mitigation: its strongest metric, on each kernel."""
    by_name: dict[tuple[str, str], list[Answer[Cost]]] = {}
    for answer in _telling(results.costs, results):
        if answer.question.kind in ("main", "part", "total") and answer.measure.metric:
            by_name.setdefault((str(answer.question), answer.measure.cpu), []).append(answer)
    best = {key: _strongest(answers, results) for key, answers in by_name.items()}

    def name(key: tuple[str, str]) -> str:
        return ("the whole set" if key[0] == "total" else key[0]) + results.on_cpu(best[key].measure)

    found = [key for key in best if best[key].found]
    found.sort(key=lambda key: (not results.is_primary(best[key].measure), -best[key].size))
    for key in found[:_MOST]:
        top = best[key]
        yield Finding(_cost(top, by_name[key], results), exposures.beside(top.question, key[1]))
    if smaller := list(map(name, found[_MOST:])):
        yield Finding(f"A smaller effect is also proven for {listed(smaller, len(smaller))}.")
    rest = [key for key in best if key not in found]
    free = [key for key in rest if all(a.verdict == "same" for a in _deciding(by_name[key], results))]
    for keys in filter(None, (free, [key for key in rest if key not in free])):
        answers = [answer for key in keys for answer in by_name[key]]
        if keys is free:
            state = f"within {_margin(results)} in every {_kind(answers, results)}"
        else:
            state = f"unclear: {_ruled_out(answers, results)}"
        sentence = f"The cost of {listed(map(name, keys))} is {state}."
        if not any(answer.estimate.freedom for answer in answers):
            top = _strongest(answers, results)
            sentence += f" So far, {top.measure} with {top.question} {figures.effect(top, results)}."
        exposure = exposures.beside(best[keys[0]].question, keys[0][1]) if len(keys) == 1 else Exposure()
        yield Finding(_beside(sentence, (c for a in answers for c in a.question.weights), results), exposure)


def _kind(answers: Sequence[Answer[Q]], results: Results) -> str:
    return "metric" if all(answer.verdict == "same" for answer in answers) else "primary metric"


def _cost(top: Answer[Cost], answers: Sequence[Answer[Cost]], results: Results) -> str:
    name = "The whole set of mitigations" if top.question.kind == "total" else str(top.question)
    verbs = {"slower": "slows", "faster": "speeds up", "worse": "worsens", "better": "improves"}
    moved = {answer.measure for answer in answers if answer.verdict == top.verdict}
    which = _among(len(moved), len({answer.measure for answer in answers}), top.measure)
    others = [
        f"on {a.question.kernel} "
        + (figures.amount(a.estimate.effect, a.measure, results) if a.found else f"it is {_state(a)}")
        for a in answers
        if a.measure is top.measure and a is not top
    ]
    where = f"on {top.question.kernel} " * (len({cell.kernel for cell in results.cells}) > 1)
    lead = _primary_first(answers, name.replace("The", "the"), results)
    sentence = (
        f"{lead}{'it' if lead else name} {verbs[figures.verdict(top, results)]} {which}"
        f"{results.on_cpu(top.measure)}: {where}it {figures.effect(top, results)}"
        f"{'; ' * bool(others)}{listed(others, 2)}."
    )
    return _beside(sentence, (cell for answer in answers for cell in answer.question.weights), results)


def _state(answer: Answer[object]) -> str:
    return "the same" if answer.verdict == "same" else answer.verdict


def _among(count: int, total: int, example: Measure) -> str:
    if total == 1:
        return str(example)
    return f"{count} of {total} metrics, {'most clearly ' if count > 1 else ''}{example}"


def _margin(results: Results) -> str:
    return f"{100 * results.analysis.margin:g}%"


def _designed(results: Results) -> set[CellName]:
    return {cell for answer in results.costs for cell in answer.question.weights}


def _outlasting_costs(results: Results) -> set[Pair]:
    """An axis's cost takes every cell. Once some rest, two others can settle what it leaves open."""
    axes: dict[Measure, list[Answer[Cost]]] = {}
    for cost in results.costs:
        if cost.question.kind == "main" and decides(results.samples, cost.measure):
            axes.setdefault(cost.measure, []).append(cost)
    found = set()
    for answer in (answer for answer in results.pairs if answer.verdict != "unclear"):
        cells, rounds = answer.question.weights, answer.estimate.rounds
        between = [
            cost
            for cost in axes.get(answer.measure, ())
            if math.prod(cost.question.weights.get(cell, 0) for cell in cells) < 0
        ]
        if between and all(cost.verdict == "unclear" and cost.estimate.rounds < rounds for cost in between):
            found.add(answer.question)
    return found


def _pairs(results: Results, told: set[CellName], exposures: Exposures) -> Iterator[Finding]:
    """The sentences on costs have covered how the cells in `told` differ within a kernel."""
    longer = _outlasting_costs(results) if told and results.samples.sequential else set()
    groups = [
        answers
        for answers in grouped(_telling(results.judged, results))
        if not results.is_control(pair := answers[0].question)
        if not (pair.same_kernel and pair.weights.keys() <= told)
        or pair in longer
        or any(answer.found and answer.measure.zeros for answer in answers)
    ]

    def order(item: tuple[Answer[Pair], object]) -> tuple[bool, bool, bool, float]:
        """First what became of one cell in a later sweep."""
        pair, primary = item[0].question, results.is_primary(item[0].measure)
        return (
            first_cell(pair.cell) != first_cell(pair.baseline),
            not primary,
            not pair.same_kernel,
            -item[0].size,
        )

    found = [(_strongest(group, results), group) for group in groups if any(a.found for a in group)]
    found.sort(key=order)
    most = min(_MOST, 1 + sum(top.question.same_kernel for top, _ in found)) if told else _MOST
    for place, (top, answers) in enumerate(found[:most], 1):
        text = _difference(top, answers, results)
        if place == most and (more := len(found) - most):
            text += f" {counted(more, 'more pair')} {'differs' if more == 1 else 'differ'}."
        # Where the costs are divided, they have said what each switch exposes.
        quiet = told and not top.question.same_kernel
        yield Finding(text, Exposure() if quiet else exposures.beside(top.question, top.measure.cpu))
    rest: dict[tuple[bool, str], list[list[Answer[Pair]]]] = {}
    for answers in (group for group in groups if not any(answer.found for answer in group)):
        pair, same = answers[0].question, all(a.verdict == "same" for a in _deciding(answers, results))
        if same or pair.same_kernel or not (told or found):
            rest.setdefault((same, f"{pair.baseline}{results.on_cpu(answers[0].measure)}"), []).append(
                answers
            )
    for wanted in (True, False):
        for baseline, own in [(name, own) for (same, name), own in rest.items() if same == wanted][:2]:
            yield _no_difference(own, baseline, results, exposures, same=wanted)


def _no_difference(
    groups: Sequence[Sequence[Answer[Pair]]],
    baseline: str,
    results: Results,
    exposures: Exposures,
    *,
    same: bool,
) -> Finding:
    pairs, answers = [group[0].question for group in groups], [a for group in groups for a in group]
    names = listed(pair.cell.variant if pair.same_kernel else pair.cell for pair in pairs)
    if same:
        verb = "is" if len(pairs) == 1 else "are"
        within = f"within {_margin(results)}, in every {_kind(answers, results)}"
        text = f"{names} {verb} the same as {baseline}, {within}."
    else:
        text = f"No difference of {names} from {baseline} is proven: {_ruled_out(answers, results)}."
        if not any(answer.estimate.freedom for answer in answers):
            top = max(_deciding(answers, results), key=lambda answer: answer.strength)
            text += f" So far, {top.measure} of {top.question.cell} {figures.effect(top, results)}."
    exposure = exposures.beside(pairs[0], answers[0].measure.cpu) if len(pairs) == 1 else Exposure()
    return Finding(_beside(text, (cell for pair in pairs for cell in pair.weights), results), exposure)


def _difference(top: Answer[Pair], answers: Sequence[Answer[Pair]], results: Results) -> str:
    pair, count = top.question, Counter(answer.verdict for answer in answers)
    baseline = pair.baseline.variant if pair.same_kernel else pair.baseline
    opposite = [answer for answer in answers if answer.found and answer.verdict != top.verdict]
    lead = _primary_first(answers, pair.cell, results)
    start = f"{lead}{'it' if lead else pair.cell} is {figures.verdict(top, results)} than {baseline}"
    but = f" It is {figures.verdict(opposite[0], results)} in {len(opposite)}." if opposite else ""
    which = _among(count[top.verdict], len(answers), top.measure)
    sentence = f"{start}{results.on_cpu(top.measure)} in {which}: it {figures.effect(top, results)}.{but}"
    return _beside(sentence, pair.weights, results)


def _means(results: Results) -> Iterator[str]:
    """A workload's mean can be proven to differ before any one of its metrics is."""
    told = {(a.question, a.measure.cpu, a.measure.workload) for a in results.judged if a.found}
    means = [
        a
        for a in results.pairs
        if a.found and (a.question, a.measure.cpu, a.measure.workload) not in told
        if not (results.is_mixed(a.measure) or results.is_control(a.question))
    ]
    if means and not results.costs:
        top = _strongest(means, results)
        sentence = (
            f"As a whole, {top.measure.workload}{results.on_cpu(top.measure)} is "
            f"{figures.verdict(top, results)} for {top.question}: it {figures.change(top, results)}, "
            f"{figures.likely(top, results)}."
        )
        yield _beside(sentence, top.question.weights, results)


def _changes(results: Results) -> Iterator[str]:
    """Where the cost is divided among mitigations, whole variants would only repeat it."""
    answers = [a for a in results.changes if a.question.after.kind != "variant"] or results.changes
    if found := [a for a in _telling(answers, results) if a.found and a.measure.metric]:
        top = _strongest(found, results)
        after, before = top.question.after, top.question.before
        then, now = (figures.amount(math.log(cost), top.measure, results) for cost in results.both_costs(top))
        sentence = (
            f"The cost of {top.question} in {top.measure}{results.on_cpu(top.measure)} "
            f"{'grew' if top.verdict == 'slower' else 'shrank'}: {then} on {before.kernel}, "
            f"{now} on {after.kernel}."
        )
        yield _beside(sentence, top.question.weights, results)


def _hosts(results: Results) -> Iterator[str]:
    if found := [a for a in _telling(results.hosts, results) if a.found and a.measure.metric]:
        top = _strongest(found, results)
        yield (
            f"Hosts differ, which the comparisons cancel: {top.question.host} is "
            f"{figures.verdict(top, results)} than {top.question.baseline} in {top.measure}, which "
            f"{figures.change(top, results)}, {figures.likely(top, results)}."
        )


def _noise_floor(results: Results) -> Iterator[str]:
    if sizes := [1 + abs(answer.estimate.slowdown - 1) for answer in results.noise_floor]:
        typical, worst = (percent(size).lstrip("+") for size in (statistics.median(sizes), max(sizes)))
        yield (
            f"Noise floor: the baseline, measured twice, differs from itself by {typical}"
            + (f" in the median metric and {worst} at most." if len(sizes) > 1 else ".")
        )


def _tally(results: Results) -> str:
    telling, histories = _telling(results.judged, results), results.samples.histories
    asked = [answer for answer in telling if not results.is_control(answer.question)]
    answers = asked or telling or results.judged
    set_aside = [a for a in results.judged if telling and results.only_shows_noise(a.measure)]
    count = Counter(figures.verdict(answer, results) for answer in answers)
    names = ("slower", "worse", "faster", "better", "same", "unclear")
    parts = (f"{count[name]} {name}" for name in names if count[name])
    controls = [answer.measure.metric.name for answer in set_aside if answer.measure.metric]
    controls += ["the repeated baseline"] * (0 < len(asked) < len(telling))
    besides = f" besides {listed(controls)}" if controls else ""
    text = f"In all, {counted(len(answers), 'comparison')}{besides}: {listed(parts, 6)}."
    # The rounds that are planned come before any more.
    if left := sum(history.position.remaining for history in histories if not history.complete):
        state = "still running" if any(history.running for history in histories) else "unfinished"
        return f"{text} The sweep is {state}, with {counted(left, 'boot')} left."
    return f"{text} {advice(answers, results)}".rstrip()
