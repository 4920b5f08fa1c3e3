"""From the user's matrix to that of one sweep: some commits, in one variant, with one workload."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.bisect.repository import short
from kmatrix.formats.plan import Analysis
from kmatrix.formats.workloads import WALL
from kmatrix.host import cache
from kmatrix.host.errors import BadInput, suggest
from kmatrix.packs import own_files
from kmatrix.plan.document import parse, shown
from kmatrix.plan.kernel_spec import Git, KernelSpec
from kmatrix.plan.keys import MatrixFile
from kmatrix.plan.model import Matrix, MatrixCell
from kmatrix.plan.workloads import WorkloadSpec, is_a_tools_name
from kmatrix.report.samples import CellName
from kmatrix.results.amend import check_named

# The keys of a matrix that leave the boots of earlier runs as good as they were.
_FREE = {"title", "rounds", "until", "budget", "margin", "primary", "seed", "profile", "launcher"}


@dataclass(frozen=True)
class Subject:
    """The part of a matrix that a bisection measures. `host` is empty unless the matrix names hosts."""

    matrix: Matrix
    cell: MatrixCell
    workload: WorkloadSpec
    metric: str
    host: str

    @property
    def name(self) -> str:
        return f"{self.workload.name}/{self.metric}"

    @property
    def rounds(self) -> int:
        """With `until`, the matrix gives the most rounds and not the usual number."""
        usual: int = MatrixFile.model_fields["rounds"].default
        return min(self.matrix.rounds, usual) if self.matrix.until else self.matrix.rounds

    @property
    def wants_profile(self) -> bool:
        return parse(self.matrix.text).get("profile") is not False

    def digests(self) -> dict[str, str]:
        """Of all in the matrix, and in the files that it names, that earlier boots depend on."""
        keys, kernel = parse(self.matrix.text), self.cell.kernel
        fixed = keys.keys() - _FREE
        parts = {f"`{key}` in its matrix": json.dumps(keys[key], sort_keys=True) for key in fixed}
        paths = [kernel.config, *(patch.path for patch in kernel.patches)]
        files = [cache.file_digest(path) for path in paths if isinstance(path, Path)]
        parts["patch or configuration file"] = " ".join(files)
        parts["file in its workload"] = own_files.digest(own_files.sources(self.workload))
        return {name: cache.key({"": text}) for name, text in sorted(parts.items())}

    def cell_of(self, commit: str) -> CellName:
        return CellName(short(commit), self.cell.variant.name)

    def sweep(
        self, repository: Path, commits: Sequence[str], rounds: int, launcher: KernelSpec | None
    ) -> Matrix:
        """Without a `launcher`, the first commit is one."""
        cells = [self._at(repository, commit) for commit in commits]
        baseline = str(self.cell_of(commits[0]))
        return replace(
            self.matrix,
            rounds=rounds,
            until="",
            budget=0,
            hosts=(self.host,) if self.host else (),
            launcher=launcher or cells[0].kernel,
            cells=tuple(cells),
            builds=tuple(cell.build for cell in cells if cell.build),
            workloads=(self.workload,),
            analysis=Analysis(baseline, margin=self.matrix.analysis.margin, primary=(self.name,)),
        )

    def _at(self, repository: Path, commit: str) -> MatrixCell:
        given, build = self.cell.kernel, self.cell.build
        assert build
        place = given.text.removeprefix("git:").partition("#")[0]
        source = Git(str(repository), commit)
        kernel = replace(given, name=short(commit), text=f"git:{place}#{commit}", source=source)
        return MatrixCell(kernel, self.cell.variant, replace(build, kernel=kernel))


def subject_of(matrix: Matrix, metric: str, variant: str | None, host: str | None) -> Subject:
    """Refuses all that the matrix alone shows to be wrong."""
    kernels = list(dict.fromkeys(cell.kernel.name for cell in matrix.cells))
    if len(kernels) > 1:
        raise BadInput(
            f"{matrix.path.name} has {len(kernels)} kernels, and bisect takes one",
            "Keep the one whose source is the git checkout. --good and --bad choose its revisions.",
        )
    cells = {cell.variant.name: cell for cell in matrix.cells}
    variant = variant or matrix.analysis.baseline.rpartition("/")[2]
    if variant not in cells:
        raise BadInput(f"--variant: the matrix has no variant {shown(variant)}", suggest(variant, cells))
    if host:
        check_named(matrix.hosts, host)
    spec, name = _find_metric(matrix.workloads, metric)
    return Subject(matrix, cells[variant], _narrowed(spec, name), name, host or "".join(matrix.hosts[:1]))


def _find_metric(workloads: Sequence[WorkloadSpec], text: str) -> tuple[WorkloadSpec, str]:
    workload, _, metric = text.partition("/")
    for spec in (spec for spec in workloads if spec.name == workload):
        # A tool's metrics, and those that a command prints unannounced, are known only once it has run.
        unlisted = spec.workload.results or not (spec.workload.closed or spec.table.metric)
        if metric in spec.workload.metrics or (unlisted and is_a_tools_name(metric)):
            return spec, metric
    known = [f"{spec.name}/{name}" for spec in workloads for name in spec.workload.metrics]
    near = next((f"Did you mean {name}?" for name in known if name.endswith(f"/{text}")), None)
    hint = f"Write WORKLOAD/METRIC, of one of the matrix's workloads. {near or suggest(text[:100], known)}"
    raise BadInput(f"--metric: there is no metric {shown(text)}", hint)


def _narrowed(spec: WorkloadSpec, metric: str) -> WorkloadSpec:
    """As `metrics = [...]` would. Wall time is that of all the work, so then none of it is left out."""
    workload = replace(spec.workload, profile=False)
    if metric != WALL and metric in workload.metrics and not workload.results:
        by = metric if workload.profile_by not in ("", WALL) else workload.profile_by
        workload = replace(workload, metrics={metric: workload.metrics[metric]}, closed=True, profile_by=by)
    return replace(spec, workload=workload)
