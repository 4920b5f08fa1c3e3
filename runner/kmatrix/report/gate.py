"""The check that lets a report fail a CI job."""

from kmatrix.host.errors import Failure
from kmatrix.report.analysis import Results
from kmatrix.report.wording import counted, listed, with_interval

_SHOWN = 10


def check_slowdowns(results: Results, percent: float) -> None:
    """Results that could not have shown a slowdown do not pass either."""
    judged = [answer for answer in results.comparisons if not results.is_control(answer.question)]
    tested = {
        (cell, a.measure.workload) for a in judged if a.estimate.interval for cell in a.question.weights
    }
    cells = [cell for cell in results.samples.cells if cell.variant != results.analysis.control]
    # A workload that times out on every boot of one cell may be the worst slowdown of all.
    workloads = [spec.name for history in results.samples.histories for spec in history.plan.workloads]
    workloads += [metric.workload for metric in results.samples.readings]
    for workload in dict.fromkeys(workloads):
        if untested := [cell for cell in cells if (cell, workload) not in tested]:
            raise Failure(
                f"too few boots count to check {listed(untested)} for a slowdown in {workload}",
                "It takes two rounds of two cells in which the workload ran to its end.",
            )
    over = [a for a in judged if a.verdict == "slower" and a.estimate.slowdown > 1 + percent / 100]
    if over:
        over.sort(key=lambda answer: -answer.size)
        lines = (f"  {a.measure} of {a.question}: {with_interval(a.estimate)}" for a in over[:_SHOWN])
        raise Failure(
            f"slower by more than {percent:g}% in {counted(len(over), 'comparison')}", "\n".join(lines)
        )
