"""From a complete sweep to the one figure that each boot gives the search."""

from collections.abc import Collection
from dataclasses import replace

from kmatrix.bisect.evidence import Batch
from kmatrix.bisect.matrices import Subject
from kmatrix.bisect.repository import short
from kmatrix.host.errors import BadInput, suggest
from kmatrix.report.measures import boot_values
from kmatrix.report.samples import Samples


def measured(
    batch: Batch, samples: Samples, subject: Subject, ends: Collection[str]
) -> tuple[Batch, dict[str, str]]:
    """The batch with its figures, and why each other commit has none. A 0 from one of `ends` is refused."""
    batch = _with_values(batch, samples, subject)
    lost = {
        commit: _why_silent(samples, subject, commit)
        for commit in batch.commits
        if commit not in batch.values
    }
    # A 0 has no ratio, and the commit's other boots alone would overstate it.
    for commit in (commit for commit, boots in batch.values.items() if 0 in boots.values()):
        if commit in ends:
            raise BadInput(
                f"--metric: {subject.name} was 0 on a boot of {short(commit)}",
                "bisect compares ratios. Choose a metric that stays above 0, or give the workload more work.",
            )
        lost[commit] = f"boots, but gives 0 for {subject.name}"
    values = {commit: boots for commit, boots in batch.values.items() if commit not in lost}
    return replace(batch, values=values), lost


def _with_values(batch: Batch, samples: Samples, subject: Subject) -> Batch:
    """Only boots that proved their state count, as in a report."""
    metrics = {str(metric): metric for metric in samples.readings}
    if not (metric := metrics.get(subject.name)):
        if metrics:
            raise BadInput(f"--metric: the workload gave no {subject.name}", suggest(subject.name, metrics))
        return batch
    commits = {subject.cell_of(commit): commit for commit in batch.commits}
    taken = boot_values(metric, samples.readings[metric])
    values: dict[str, dict[str, float]] = {}
    for index, value in zip(taken.boots.tolist(), taken.values.tolist(), strict=True):
        boot = samples.boots[index]
        values.setdefault(commits[boot.cell], {})[f"{boot.host} {boot.round}"] = value
    return replace(batch, values=values, unit=metric.unit, better=metric.better, step=taken.step)


def _why_silent(samples: Samples, subject: Subject, commit: str) -> str:
    """Why a commit gave no figure, to follow its name."""
    cell = subject.cell_of(commit)
    boots = [boot.recorded for boot in samples.boots if boot.cell == cell and boot.recorded]
    for recorded in boots:
        if recorded.status == "unverified":
            return f"is not in the state that the variant asks for: {recorded.reason}"
        if recorded.status == "ok":
            errors = [part.result.error for part in recorded.measured if part.result.error]
            cause = [*errors, *samples.unlike_work, f"it gave no {subject.name}"][0]
            return f"boots, but its workload does not count: {cause}"
    return "does not boot" + (f": {boots[-1].reason}" if boots else "")
