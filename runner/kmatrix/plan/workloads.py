"""The workloads of a matrix, checked. Nothing is downloaded or compiled here."""

import ast
import fnmatch
import math
import operator
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from kmatrix.formats.workloads import (
    LARGEST_KEEP_MB,
    LONGEST_NAME,
    WALL,
    Better,
    Declared,
    Results,
    Steps,
    Tool,
    Workload,
)
from kmatrix.host.console import warn
from kmatrix.host.errors import BadInput, blame, suggest
from kmatrix.host.files import resource
from kmatrix.plan import document, images
from kmatrix.plan.document import Strict, existing_path

MANIFEST = "workload.toml"
NAME = re.compile(document.NAME)
_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w,.-]+\])?\s*([<>=!~]=?\s*[\w.*+!]+\s*,?\s*)*", re.ASCII)
_DEFAULT_SPACE_MB = 1000
_RANGES = {
    "warmup": (0, 100_000),
    "repeat": (1, 100_000),
    "timeout": (0.1, 30 * 86400),
    "memory_mb": (0, 1e8),
    "space_mb": (0, 1e7),
    "record_kb": (16, 4096),
    "keep_mb": (0.001, LARGEST_KEEP_MB),
}


Parameter = bool | int | float | str
Formula = int | float | str

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


class MetricTable(Strict):
    """A metric that the workload has to yield."""

    unit: str = Field(description="Such as ms or requests/s.", min_length=1, max_length=32)
    better: Better
    pattern: str = Field(
        "", description="A regular expression with a group for the value, and perhaps its unit."
    )
    control: bool = Field(False, description="No kernel should change it, so a difference warns of noise.")


class ResultsTable(Strict):
    """Metrics from a benchmark tool's own output."""

    format: Tool
    file: str = Field("", description="The file that the command writes. Without it, standard output.")


class WorkloadTable(Strict):
    """A workload of one's own, or changes to a built-in one."""

    like: str = Field("", description="A built-in workload to start from, under a new name.")
    folder: str = Field("", description="A folder with a workload.toml to start from.")
    description: str = ""
    image: str = Field(
        "", description="A container image as its root: an archive, a folder or docker://NAME."
    )
    command: str | list[str] = Field("", description="What is timed: one shell command, or several in turn.")
    setup: str = Field("", description="Runs once, first. What it starts in the background stays.")
    ready: str = Field("", description="Is repeated after setup until it succeeds.")
    before: str = Field("", description="Runs before each run of the command.")
    after: str = Field("", description="Runs after each run of the command, to check its output.")
    teardown: str = Field("", description="Runs once, last, also after a failure.")
    warmup: Formula = Field(0, description="Runs of the command that do not count.")
    repeat: Formula = Field(1, description="Runs of the command that count.")
    timeout: Formula = Field(600, description="Seconds for all steps together.")
    user: Literal["root", "nobody"] = "root"
    parameters: dict[str, Parameter] = Field({}, description="Shell variables for every step.")
    quick: dict[str, Parameter] = Field({}, description="The parameters' values in a rehearsal.")
    metric: dict[str, MetricTable] = Field({}, description="The metrics that it has to yield.")
    results: ResultsTable | None = None
    metrics: list[str] = Field([], description="Measure only these. Names may hold * and ?.")
    wall: bool = Field(True, description="Whether wall time is a metric. With results it is not, unless set.")
    storage: Literal["memory", "disk"] = Field("memory", description="Where the working folder is.")
    cache: Literal["warm", "cold"] = Field("warm", description="The page cache at the start of a command.")
    memory_mb: Formula = Field(0, description="The memory that its processes need.")
    space_mb: Formula = Field(0, description="The room that its working folder needs.")
    record_kb: Formula = Field(64, description="Room for one boot's result in the journal.")
    keep: list[str] = Field([], max_length=100, description="Its files that collect brings back, as *.log.")
    keep_mb: Formula = Field(1, description="Room for those files, on each boot.")
    profile_by: str = Field("", description="The metric that tells how fast its work went, for a profile.")
    oldest_kernel: str = Field("", description="The oldest kernel version that it runs on, such as 5.1.")
    program: str = Field("", description="Compile the C files into a static program of this name.")
    files: list[str] = Field([], description="Further files and folders to put in $KMATRIX_FILES.")
    debian: list[str] = Field([], description="Debian packages for its pack: NAME or NAME=VERSION.")
    debian_scripts: bool = Field(True, description="Whether the Debian packages' scripts set them up.")
    python: list[str] = Field([], description="Python packages for its pack: NAME or NAME==VERSION.")
    unpack: list[str] = Field([], description="Tar archives to unpack in place, of its files or its pack.")


@dataclass(frozen=True)
class WorkloadSpec:
    """`workload` is what the agent will be told, less its pack. `table` has every key settled.

    `files` are those of `home`, the folder with its manifest, and those that it names.
    """

    name: str
    workload: Workload
    table: WorkloadTable
    files: tuple[Path, ...] = ()
    home: Path | None = None
    image: Path | images.Reference | None = None

    @property
    def space(self) -> int:
        """The bytes that its working folder needs."""
        return int(evaluate(self.table.space_mb, self.table.parameters) * 1e6)


def built_in() -> dict[str, Path]:
    return {p.parent.name: p.parent for p in sorted(resource("runner/workloads").glob(f"*/{MANIFEST}"))}


def workload_specs(
    names: Sequence[str], tables: Mapping[str, WorkloadTable], folder: Path, quick: bool
) -> tuple[WorkloadSpec, ...]:
    """The workloads in `names`. Paths in `tables` are relative to `folder`."""
    known = [*built_in(), *tables]
    if not names:
        raise BadInput("workloads is empty", 'Name at least one, such as "syscall".')
    for name in names:
        if name not in known:
            raise BadInput(f"workloads: there is no workload {name!r}", suggest(name, known))
        if names.count(name) > 1:
            raise BadInput(f"workloads: {name} is listed twice", "To run it more often, set its repeat.")
    specs = {
        n: _spec(n, tables.get(n, WorkloadTable()), folder, quick) for n in dict.fromkeys([*names, *tables])
    }
    for name in specs:
        if name not in names:
            warn(f"[workload.{name}] will not run, because workloads does not list it")
    return tuple(specs[name] for name in names)


def profiled(specs: Sequence[WorkloadSpec]) -> tuple[WorkloadSpec, ...]:
    """As with `profile = true`."""
    return tuple(replace(spec, workload=replace(spec.workload, profile=True)) for spec in specs)


def _spec(name: str, own: WorkloadTable, folder: Path, quick: bool) -> WorkloadSpec:
    where = f"workload.{name}"
    document.check_names("workload", [name])
    home = _home(name, own, folder)
    base = _manifest(home / MANIFEST) if home else WorkloadTable()
    changes = {key: getattr(own, key) for key in own.model_fields_set} | {
        "metric": base.metric | own.metric,
        "parameters": _parameters(where, base, own, quick),
        **{key: getattr(base, key) + getattr(own, key) for key in ("debian", "python", "unpack", "files")},
    }
    # A tool runs for as long as it is told to, so that time would only water down the workload's mean.
    if (own.results or base.results) and "wall" not in own.model_fields_set | base.model_fields_set:
        changes["wall"] = WALL in (own.metrics or base.metrics)
    table = base.model_copy(update=changes)
    files = [p for p in sorted(home.iterdir()) if p.name not in (".git", "__pycache__")] if home else []
    image = None
    if "image" in table.model_fields_set:
        start = folder if "image" in own.model_fields_set else home
        image = images.locate(f"{where}.image", table.image, start or folder)
        files = [path for path in files if path.resolve() != image]
    files += [_path(where, "files", home or folder, path) for path in base.files]
    files += [_path(where, "files", folder, path) for path in own.files]
    _check(where, table, files)
    return WorkloadSpec(name, _workload(name, table), table, tuple(files), home, image)


def _path(where: str, key: str, folder: Path, text: str) -> Path:
    """A link keeps its own name."""
    named = folder / os.path.expanduser(text)
    if os.path.islink(named) and not os.path.exists(named):
        raise BadInput(f"{where}.{key}: {named} is a link to {named.readlink()}, which does not exist")
    path = existing_path(f"{where}.{key}", text, folder, f"Paths start from {folder}.")
    return path.resolve() if path.name == ".." else path.parent.resolve() / path.name


def _home(name: str, own: WorkloadTable, folder: Path) -> Path | None:
    """The folder whose manifest `own` changes, if any."""
    where, ours = f"workload.{name}", built_in()
    if own.like and own.folder:
        raise BadInput(f"{where} has both like and folder", "Keep one of them.")
    if own.folder:
        home = _path(where, "folder", folder, own.folder).resolve()
        if not (home / MANIFEST).is_file():
            raise BadInput(f"{where}.folder: {home} has no {MANIFEST}", "For plain files, use files = [...].")
        return home
    if own.like:
        if own.like not in ours:
            raise BadInput(f"{where}.like: {own.like!r} is not built in", suggest(own.like, ours))
        return ours[own.like]
    if own.model_fields_set & {"command", "image"}:
        if name in ours:
            warn(f'{where} replaces the built-in whole. To change only its command, add like = "{name}"')
        return None
    if name not in ours:
        raise BadInput(
            f"{where} has no command, image, folder or like, and is not built in", suggest(name, ours)
        )
    return ours[name]


def _manifest(path: Path) -> WorkloadTable:
    with blame(path):
        table = document.checked(WorkloadTable, document.parse(document.read_text(path)))
    if table.like or table.folder:
        raise BadInput(f"{path}: like and folder belong in the matrix, not in a manifest")
    return table


def _parameters(where: str, base: WorkloadTable, own: WorkloadTable, quick: bool) -> dict[str, Parameter]:
    # A manifest says which parameters there are, unless the table brings steps that may read new ones.
    extended = own.model_fields_set & {"image", "command", "setup", "ready", "before", "after", "teardown"}
    known = (own.parameters if extended else {}) | base.parameters
    for key, values in (("parameters", known | own.parameters), ("quick", base.quick | own.quick)):
        for name, value in values.items():
            if name not in known:
                raise BadInput(f"{where}.{key}: there is no parameter {name}", suggest(name, known))
            if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                hint = "It becomes a shell variable: use lower-case letters, digits and _."
                raise BadInput(f"{where}.{key}: {name!r} is not a usable name", hint)
            kind = type(known[name])
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise BadInput(f"{where}.{key}.{name} is {value!r}", f"Give a value like {known[name]!r}.")
    layers = [base.parameters, base.quick if quick else {}, own.parameters, own.quick if quick else {}]
    return {name: value for layer in layers for name, value in layer.items()}


def _check(where: str, table: WorkloadTable, files: Sequence[Path]) -> None:
    if not "".join(table.command).strip() and (not table.image or "command" in table.model_fields_set):
        raise BadInput(f"{where}.command is empty")
    if table.image and (table.debian or table.python):
        hint = "Install them in the image, or bring a static program in files."
        raise BadInput(f"{where} has an image, so it cannot have debian or python packages", hint)
    for key, value in table:
        texts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        if any(isinstance(text, str) and ("\0" in text or len(text) > 30_000) for text in texts):
            raise BadInput(f"{where}.{key} holds a NUL or is over 30,000 characters", "Put it in a file.")
    if table.results and (file := table.results.file) and re.search(r"[\0$]|^-$|^/dev/std|/$", file):
        hint = "Give a file's path as it is, with no variable. Leave it out to read standard output."
        raise BadInput(f"{where}.results.file cannot be {document.shown(file)}", hint)
    for pattern in table.keep:
        _check_kept(f"{where}.keep", pattern)
    if table.cache == "cold" and table.storage != "disk":
        raise BadInput(f"{where}.cache: files in memory cannot be cold", 'Add storage = "disk".')
    if table.oldest_kernel and not re.fullmatch(r"\d{1,3}(\.\d{1,4}){0,2}", table.oldest_kernel):
        raise BadInput(f"{where}.oldest_kernel is not a version", 'Write it like "5.1".')
    if table.program and not (NAME.fullmatch(table.program) and any(p.suffix == ".c" for p in files)):
        raise BadInput(f"{where}.program needs a plain name, and C files in the folder or in files")
    for requirement in table.python:
        if not _REQUIREMENT.fullmatch(requirement):
            raise BadInput(f"{where}.python: {requirement!r} is not a package", "Use NAME or NAME==VERSION.")
    names = [path.name for path in files]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"{where}.files: two files are called {twice}", "They all go into one folder.")


def _check_kept(where: str, pattern: str) -> None:
    if not pattern.strip("/ ") or ".." in pattern.split("/") or re.search(r"^~|\$[\w{]|\{.*,.*\}", pattern):
        hint = (
            "Give a path in the working folder or from /, with *, ? and ** but no .., ~, variable or braces."
        )
        raise BadInput(f"{where} cannot hold {document.shown(pattern)}", hint)
    if re.match(r"/+(proc|sys|dev(?!/shm))(/|$)", pattern):
        hint = "Copy what you need of it to the working folder, in after or teardown."
        raise BadInput(
            f"{where}: {document.shown(pattern)} is the kernel's, and no file of the workload", hint
        )


def _metrics(where: str, table: WorkloadTable) -> dict[str, Declared]:
    declared = {WALL: Declared("s", "lower")} if table.wall else {}
    for name, metric in table.metric.items():
        if not (table.results and is_a_tools_name(name)):
            document.check_names(f"{where}.metric", [name])
        if name == WALL:
            raise BadInput(f"{where}.metric: {WALL} is the command's wall time", "Choose another name.")
        try:
            if metric.pattern and re.compile(metric.pattern).groups not in (1, 2):
                raise re.error("it needs one (group) around the number, and may have one around the unit")
        except (re.error, OverflowError, RecursionError) as error:
            raise BadInput(f"{where}.metric.{name}.pattern: {error}") from None
        declared[name] = Declared(metric.unit, metric.better, metric.pattern, metric.control)
    picked: set[str] = set()
    for choice in table.metrics:
        matches = [choice] if choice in declared else fnmatch.filter(declared, choice)
        # A tool's metrics are known only once it has run.
        if not matches and not table.results:
            hint = suggest(choice, declared) if table.metric else f"Declare it in [{where}.metric.{choice}]."
            raise BadInput(f"{where}.metrics: there is no metric {choice!r}", hint)
        picked.update(matches)
    return {name: metric for name, metric in declared.items() if name in picked or not table.metrics}


def is_a_tools_name(name: str) -> bool:
    """Whether a metric from `results` could be called so."""
    return 0 < len(name) <= LONGEST_NAME and name.isprintable()


def _workload(name: str, table: WorkloadTable) -> Workload:
    where = f"workload.{name}"
    numbers = {}
    for key, (low, high) in _RANGES.items():
        try:
            numbers[key] = evaluate(getattr(table, key), table.parameters)
        except ValueError as error:
            raise BadInput(f"{where}.{key}: {error}", "Write a plain number, with no unit.") from None
        if not low <= numbers[key] <= high:
            raise BadInput(f"{where}.{key} is {numbers[key]:g}", f"It can be from {low:g} to {high:,.0f}.")
    on_disk, metrics = table.storage == "disk", _metrics(where, table)
    if table.profile_by not in ("", WALL, *metrics) and not table.results and (table.metric or table.metrics):
        hint = suggest(table.profile_by, [WALL, *metrics])
        raise BadInput(f"{where}.profile_by: there is no metric {document.shown(table.profile_by)}", hint)
    keep_mb = numbers["keep_mb"] if table.keep else 0
    # ext4's journal, inode tables and reserve take their share of the scratch area.
    scratch = (numbers["space_mb"] or _DEFAULT_SPACE_MB) * 1.25 + 64 if on_disk else 0
    return Workload(
        name=name,
        timeout=numbers["timeout"],
        record_size=int(numbers["record_kb"] * 1024),
        # On their way into the journal, kept files are in memory in several forms.
        memory=int((numbers["memory_mb"] + 6 * keep_mb + (0 if on_disk else numbers["space_mb"])) * 1e6),
        scratch=math.ceil(scratch * 1e6 / 2**20) * 2**20,
        steps=Steps(
            command=(table.command,) if isinstance(table.command, str) else tuple(table.command),
            **{key: getattr(table, key) for key in ("setup", "ready", "before", "after", "teardown")},
            warmup=int(numbers["warmup"]),
            repeat=int(numbers["repeat"]),
        ),
        parameters={
            k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in table.parameters.items()
        },
        metrics=metrics,
        closed=bool(table.metrics),
        user=table.user,
        cache=table.cache,
        results=Results(tool.format, tool.file, tuple(table.metrics)) if (tool := table.results) else None,
        keep=tuple(table.keep),
        keep_size=int(keep_mb * 1e6),
        profile_by=table.profile_by,
    )


def evaluate(formula: Formula, parameters: Mapping[str, Parameter]) -> float:
    """A number, or + - * / over numbers and parameters. Raises ValueError for anything else."""

    def value(node: ast.expr) -> float:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name(name) if name in parameters:
                if isinstance(parameters[name], str):
                    raise ValueError(f"the parameter {name} is not a number")
                return float(parameters[name])
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return float(_OPERATORS[type(sign)](value(left), value(right)))
        raise ValueError(f"{ast.unparse(node)} is neither a number nor a parameter")

    try:
        return (
            value(ast.parse(formula.strip(), mode="eval").body)
            if isinstance(formula, str)
            else float(formula)
        )
    except (SyntaxError, ArithmeticError, RecursionError, MemoryError):
        raise ValueError(f"{formula!r:.60} is neither a number nor arithmetic on the parameters") from None
