"""The check that lets a report fail a CI job, as a pure function of its results."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kmatrix.formats.text.words import counted
from kmatrix.report.answers import Answer, GateResult, Results
from kmatrix.report.narrowing import with_partners
from kmatrix.report.questions import Pair
from kmatrix.report.sections.figures import effect
from kmatrix.report.wording import listed, named_boots, percent
from kmatrix.stats.estimates import ratio
from kmatrix.stats.sequential import FEWEST_ROUNDS

_SHOWN = 10


def with_gate(
    results: Results, limit: float | None, *, fail_unclear: bool = False, faults: Sequence[str] = ()
) -> Results:
    """`faults` are those of the sweep that fail the job in any case, which then must not read as passed."""
    if limit is None:
        return results
    found = decide(results, limit, fail_unclear=fail_unclear)
    if faults and not found.stops:
        found = GateResult("cannot tell", faults[0].partition("\n")[0], stops=True)
    return replace(results, gate=found)


def decide(results: Results, limit: float, *, fail_unclear: bool = False) -> GateResult:
    """`limit` is in percent. To pass takes proof too: the lack of a finding is none."""
    judged = [answer for answer in results.judged if not results.is_control(answer.question)]
    held = [answer for answer in judged if not results.only_shows_noise(answer.measure)]
    most, slower = 1 + limit / 100, f"slower by more than {limit:g}%"
    in_all = counted(len(held), "comparison") + " of instruction counts" * (results.samples.clock != "time")
    proven = {answer: _proven(answer, results) for answer in held}
    if over := sorted((a for a in held if proven[a] > most), key=lambda answer: -proven[answer]):
        reason = f"{slower} in {len(over)} of {in_all}, most in {_name(over[0], results)}"
        return GateResult("fail", reason, (*_listing(over, results), *_of_variants(over, held)), True)
    for gap in _gaps(results, [a for a in judged if a.estimate.freedom and not _idle(a, results)]):
        return gap
    if not held:
        return GateResult("cannot tell", "only control metrics were compared", stops=fail_unclear)
    worst = {answer: _not_ruled_out(answer, results) for answer in held}
    ranked = sorted(held, key=lambda answer: -worst[answer])
    if unclear := [answer for answer in ranked if worst[answer] > most]:
        reason = (
            f"a slowdown of more than {limit:g}% is neither proven nor ruled out in {len(unclear)} of "
            f"{in_all}, such as {_name(unclear[0], results)}"
        )
        advice = "More rounds, or fewer metrics, would make that clearer."
        advice += " With --fail-unclear, this exits with status 1." * (not fail_unclear)
        return GateResult("cannot tell", reason, (*_listing(unclear, results), advice), fail_unclear)
    reason = f"nothing is {slower}, in {in_all}"
    if worst[ranked[0]] > 1:
        reason += f"; the most that an interval allows is {percent(worst[ranked[0]])}"
    return GateResult("pass", reason)


def _name(answer: Answer[Pair], results: Results) -> str:
    return f"{answer.measure} of {answer.question}{results.on_cpu(answer.measure)}"


def _listing(answers: Sequence[Answer[Pair]], results: Results) -> Iterator[str]:
    yield from (f"{_name(answer, results)} {effect(answer, results)}" for answer in answers[:_SHOWN])
    if answers[_SHOWN:]:
        yield f"There are {len(answers) - _SHOWN} more in the report."


def _of_variants(over: Sequence[Answer[Pair]], held: Sequence[Answer[Pair]]) -> Iterator[str]:
    """A mitigation would keep the gate red, whatever a patch does."""
    if any(a.question.same_kernel for a in over) and not all(a.question.same_kernel for a in held):
        yield "Variants are compared too. `--compare kernels` holds only the kernels to the limit."


def _proven(answer: Answer[Pair], results: Results) -> float:
    """The slowdown if there is proof of one, whatever the margin, and else 1."""
    estimate, measure = answer.estimate, answer.measure
    if not measure.zeros:
        whole = estimate.untrimmed
        slowdowns = [estimate.slowdown, *([whole.slowdown] if whole and whole.excludes_zero else [])]
        return max(slowdowns) if answer.significant else 1
    codes, pair = results.index.cell_codes, answer.question
    before, after = (measure.values[measure.table.rows[codes[cell]]] for cell in (pair.baseline, pair.cell))
    # From no errors to some, or from some work to none, is more than any percentage, however much it varies.
    often = 2 * int((after > 0).sum()) >= max(len(after), 3)
    appeared = not before.any() and often and answer.size > estimate.rounding
    stopped = before.all() and not (after.all() if _is_speed(answer) else after.any())
    if appeared if measure.sign > 0 else stopped:
        return math.inf
    if not answer.significant or estimate.effect <= 0:
        return 1
    low, high = sorted(results.values(answer))
    return high / low if low else math.inf


def _not_ruled_out(answer: Answer[Pair], results: Results) -> float:
    """The slowdown at the bad end of its interval. To rule one out takes all rounds, also trimmed ones."""
    estimate, measure = answer.estimate.untrimmed or answer.estimate, answer.measure
    if not estimate.freedom:
        return math.inf
    end = estimate.effect + estimate.half_width
    if not measure.zeros:
        return ratio(end)
    before, after = results.values(answer)
    # No errors in either cell is the same, though rounding gives the interval a width.
    if end <= 0 or (answer.verdict == "same" and not (before or after)):
        return 1
    low, high = sorted((before, before + measure.in_unit(end)))
    return high / low if low > 0 else math.inf


def _is_speed(answer: Answer[Pair]) -> bool:
    metric = answer.measure.metric
    return metric is not None and metric.better == "higher" and metric.is_rate


def _idle(answer: Answer[Pair], results: Results) -> bool:
    """A rate of zero in both cells: neither did any work."""
    return bool(answer.measure.zeros) and _is_speed(answer) and not any(results.values(answer))


def _gaps(results: Results, tested: list[Answer[Pair]]) -> Iterator[GateResult]:
    """What could not have shown a slowdown at all. That stops a job even without `fail_unclear`."""
    samples = results.samples
    if samples.unread_hosts:
        reason = f"the results of {counted(samples.unread_hosts, 'host')} cannot be read"
        yield GateResult("cannot tell", reason, ("To check the others alone, name their folders.",), True)
    done = {(cell, a.measure.cpu, a.measure.metric) for a in tested for cell in a.question.weights}
    skipped = {cell for _, cell in samples.skipped}
    skipped -= {cell for cell in skipped for cpu in results.cpus if (cpu, cell) not in samples.skipped}
    cells = [cell for cell in samples.cells if not samples.is_control_cell(cell) and cell not in skipped]
    cells = with_partners(samples.compare, cells) or cells
    # A workload that times out on every boot of one cell may be the worst slowdown of all.
    planned = [spec.name for history in samples.histories for spec in history.plan.workloads]
    workloads = [*(samples.chosen_workloads or planned), *(metric.workload for metric in samples.readings)]
    names = {(cell, name) for cell, _, metric in done if metric for name in (metric.workload, str(metric))}
    wanted = dict.fromkeys([*workloads, *map(str, samples.readings)])
    gaps = {name: [cell for cell in cells if (cell, name) not in names] for name in wanted}
    # A CPU model on which one cell alone can run has nothing to compare.
    compared = {cpu for cpu, own in results.cells_on.items() if len(own) > 1 and len(results.cpus) > 1}
    for measure in (measure for measure in results.metrics if measure.cpu in compared):
        own = [cell for cell in results.cells_on[measure.cpu] if not samples.is_control_cell(cell)]
        own = with_partners(samples.compare, [c for c in own if (measure.cpu, c) not in samples.skipped])
        lacking = [cell for cell in own if (cell, measure.cpu, measure.metric) not in done]
        gaps[f"{measure}{results.on_cpu(measure)}"] = lacking
    for name, untested in gaps.items():
        if untested:
            reason = f"too few boots count to check {listed(untested)} for a slowdown in {name}"
            advice = (
                f"It takes {FEWEST_ROUNDS if samples.sequential else 2} rounds of two cells that did the "
                "same work and yielded each metric. The report's warnings say what is missing."
            )
            yield GateResult("cannot tell", reason, (advice,), True)
    for metric, boots in samples.unusable.items():
        reason = f"{metric} is negative or out of range for {named_boots(boots)}"
        yield GateResult("cannot tell", reason, ("Have the workload print values of zero or more.",), True)
