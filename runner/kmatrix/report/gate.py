"""The check that lets a report fail a CI job."""

import math

from kmatrix.host.errors import Failure
from kmatrix.report.answers import Answer, Results
from kmatrix.report.questions import Pair
from kmatrix.report.sections.figures import effect
from kmatrix.report.wording import counted, listed, named_boots
from kmatrix.stats.sequential import FEWEST_ROUNDS

_SHOWN = 10


def check_slowdowns(results: Results, percent: float) -> None:
    """Results that could not have shown a slowdown do not pass either."""
    judged = [answer for answer in results.judged if not results.is_control(answer.question)]
    proven = {a: _proven(a, results) for a in judged if not results.only_shows_noise(a.measure)}
    if over := [answer for answer, slowdown in proven.items() if slowdown > 1 + percent / 100]:
        over.sort(key=lambda answer: -proven[answer])
        lines = (f"  {a.measure} of {a.question} {effect(a, results)}" for a in over[:_SHOWN])
        raise Failure(
            f"slower by more than {percent:g}% in {counted(len(over), 'comparison')}", "\n".join(lines)
        )
    _check_all_is_compared(results, [a for a in judged if a.estimate.freedom and not _idle(a, results)])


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


def _is_speed(answer: Answer[Pair]) -> bool:
    metric = answer.measure.metric
    return metric is not None and metric.better == "higher" and metric.is_rate


def _idle(answer: Answer[Pair], results: Results) -> bool:
    """A rate of zero in both cells: neither did any work."""
    return bool(answer.measure.zeros) and _is_speed(answer) and not any(results.values(answer))


def _check_all_is_compared(results: Results, tested: list[Answer[Pair]]) -> None:
    samples = results.samples
    done = {(cell, a.measure.cpu, a.measure.metric) for a in tested for cell in a.question.weights}
    skipped = {cell for _, cell in samples.skipped}
    skipped -= {cell for cell in skipped for cpu in results.cpus if (cpu, cell) not in samples.skipped}
    cells = [cell for cell in samples.cells if not samples.is_control_cell(cell) and cell not in skipped]
    # A workload that times out on every boot of one cell may be the worst slowdown of all.
    workloads = [spec.name for history in samples.histories for spec in history.plan.workloads]
    workloads += [metric.workload for metric in samples.readings]
    names = {(cell, name) for cell, _, metric in done if metric for name in (metric.workload, str(metric))}
    wanted = dict.fromkeys([*workloads, *map(str, samples.readings)])
    gaps = {name: [cell for cell in cells if (cell, name) not in names] for name in wanted}
    # A CPU model on which one cell alone can run has nothing to compare.
    compared = {cpu for cpu, own in results.cells_on.items() if len(own) > 1 and len(results.cpus) > 1}
    for measure in (measure for measure in results.metrics if measure.cpu in compared):
        own = (cell for cell in results.cells_on[measure.cpu] if not samples.is_control_cell(cell))
        own = (cell for cell in own if (measure.cpu, cell) not in samples.skipped)
        lacking = [cell for cell in own if (cell, measure.cpu, measure.metric) not in done]
        gaps[f"{measure}{results.on_cpu(measure)}"] = lacking
    for name, untested in gaps.items():
        if untested:
            raise Failure(
                f"too few boots count to check {listed(untested)} for a slowdown in {name}",
                f"It takes {FEWEST_ROUNDS if samples.sequential else 2} rounds of two cells that did the "
                "same work and yielded each metric. The report's warnings say what is missing.",
            )
    for metric, boots in samples.unusable.items():
        raise Failure(
            f"cannot check {metric} for a slowdown: it is negative or out of range for {named_boots(boots)}",
            "Have the workload print values of zero or more.",
        )
