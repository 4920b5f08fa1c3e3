"""`--compare` and `--metrics`: the part of a sweep that a report, and so its gate, is about."""

import fnmatch
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from kmatrix.formats.workloads import WALL, Workload
from kmatrix.host.errors import BadInput, suggest
from kmatrix.report.questions import Pair, named_cells
from kmatrix.report.samples import CellName, Compare, Samples, first_name

if TYPE_CHECKING:
    from kmatrix.plan.model import Matrix

# A workload and one of its metrics.
Name = tuple[str, str]


def narrowed(samples: Samples, compare: Compare | None, patterns: Sequence[str]) -> Samples:
    _check_compare(compare, [cell for cell in samples.cells if not samples.is_control_cell(cell)])
    samples = replace(samples, compare=compare)
    if not patterns:
        return samples
    seen = [(metric.workload, metric.name) for metric in (*samples.readings, *samples.unusable)]
    ran = {workload for workload, _ in seen}
    # A workload that failed on every boot is no misspelling, and the gate has to miss it.
    silent = [
        spec for history in samples.histories for spec in history.plan.workloads if spec.name not in ran
    ]
    chosen = _chosen_metrics(patterns, silent, seen)
    names = {"/".join(name) for name in chosen}
    return replace(
        samples,
        readings={metric: own for metric, own in samples.readings.items() if metric[:2] in chosen},
        unusable={metric: own for metric, own in samples.unusable.items() if metric[:2] in chosen},
        analysis=replace(samples.analysis, primary=tuple(n for n in samples.analysis.primary if n in names)),
        chosen_workloads=tuple(dict.fromkeys(workload for workload, _ in chosen)),
    )


def check_matrix(
    matrix: "Matrix", baseline: str | None, compare: Compare | None, patterns: Sequence[str]
) -> None:
    """Refuses before a sweep what its report would refuse afterwards."""
    cells = [CellName(cell.kernel.name, cell.variant.name) for cell in matrix.cells]
    if baseline:
        named_cells(baseline, cells)
    _check_compare(compare, [cell for cell in cells if cell.variant != matrix.analysis.control])
    _chosen_metrics(patterns, [spec.workload for spec in matrix.workloads])


def _chosen_metrics(
    patterns: Sequence[str], to_run: Sequence[Workload], seen: Iterable[Name] = ()
) -> list[Name]:
    """Of those `seen`, and of the workloads `to_run`. A metric whose name only a run can tell has none."""
    known = [*seen, *((spec.name, metric) for spec in to_run for metric in spec.metrics)]
    unlisted = [spec.name for spec in to_run if _is_unlisted(spec)]
    chosen: list[Name] = []
    for pattern in patterns:
        workload = pattern.partition("/")[0]
        found = [name for name in known if _matches(pattern, name)]
        found += [(name, "") for name in unlisted if fnmatch.fnmatchcase(first_name(name), workload)]
        if not found:
            hint = suggest(pattern, map("/".join, known))
            raise BadInput(
                f"--metrics {pattern!r:.100} matches no metric",
                f"Write WORKLOAD/METRIC, with * for any text, and repeat the flag for more. {hint}",
            )
        chosen += found
    return chosen


def _is_unlisted(spec: Workload) -> bool:
    """A tool names its own metrics, and so does a command for which none are declared."""
    return bool(spec.results) or not (spec.closed or spec.metrics.keys() - {WALL})


def _matches(pattern: str, name: Name) -> bool:
    """A workload or a metric alone will do. A tool's name for a metric may hold brackets of its own."""
    first = tuple(map(first_name, name))
    spellings = {"/".join(name), "/".join(first), *name, *first}
    return pattern in spellings or bool(fnmatch.filter(spellings, pattern))


def _check_compare(compare: Compare | None, cells: Collection[CellName]) -> None:
    if compare and not with_partners(compare, cells):
        lack = "two kernels in one variant" if compare == "kernels" else "two variants of one kernel"
        raise BadInput(f"--compare {compare} needs {lack}, and there are none", "Leave it out.")


def with_partners(compare: Compare | None, cells: Collection[CellName]) -> list[CellName]:
    """Those that are to be compared with another."""
    sizes = Counter(_shared(compare, cell) for cell in cells)
    return [cell for cell in cells if not compare or sizes[_shared(compare, cell)] > 1]


def is_wanted(compare: Compare | None, pair: Pair) -> bool:
    if compare == "kernels" and pair.same_kernel:
        return False
    return _shared(compare, pair.cell) == _shared(compare, pair.baseline)


def _shared(compare: Compare | None, cell: CellName) -> str:
    """What two cells have to have in common."""
    return {"kernels": first_name(cell.variant), "variants": cell.kernel, None: ""}[compare]
