"""How long a matrix's sweep will take, for `kmatrix plan`."""

from pathlib import Path

from kmatrix.plan.model import Matrix
from kmatrix.plan.write.summary import Duration
from kmatrix.results import durations
from kmatrix.results.opening import load_history


def estimate(matrix: Matrix, like: Path | None) -> Duration:
    """From the sweep in `like`, or else from what the cache remembers."""
    workloads = [spec.workload for spec in matrix.workloads]
    history = load_history(like) if like else None
    if history and history.counts_instructions:
        return Duration(source=f"{like} counted instructions, so its clock did not show real time")
    boot = durations.shown_by(history, workloads) if history else durations.of_a_boot(workloads)
    if boot:
        seconds = durations.of_a_sweep(boot, len(matrix.cells), matrix.rounds, matrix.budget)
        return Duration(seconds, boot.seconds, boot.source)
    if like:
        return Duration(source=f"no boot in {like} ran just these workloads, at these sizes, without failing")
    names = durations.untried(workloads)
    again = f" and the same for {', '.join(names[1:])}" if names[1:] else ""
    return Duration(source=f"run `kmatrix try {names[0]} --matrix FILE`{again}, or name a sweep with --like")
