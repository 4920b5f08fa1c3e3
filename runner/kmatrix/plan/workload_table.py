"""The keys of a `workload.toml` manifest and of a `[workload.NAME]` table, which are the same."""

import ast
import operator
from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from kmatrix.formats.workloads import Better
from kmatrix.plan.document import Strict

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


class WorkloadTable(Strict):
    """A workload of one's own, or changes to a built-in one."""

    like: str = Field("", description="A built-in workload to start from, under a new name.")
    folder: str = Field("", description="A folder with a workload.toml to start from.")
    description: str = ""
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
    metrics: list[str] = Field([], description="Measure only these. Names may hold * and ?.")
    wall: bool = Field(True, description="Whether the command's wall time is a metric.")
    storage: Literal["memory", "disk"] = Field("memory", description="Where the working folder is.")
    cache: Literal["warm", "cold"] = Field("warm", description="The page cache at the start of a command.")
    memory_mb: Formula = Field(0, description="The memory that its processes need.")
    space_mb: Formula = Field(0, description="The room that its working folder needs.")
    record_kb: Formula = Field(64, description="Room for one boot's result in the journal.")
    oldest_kernel: str = Field("", description="The oldest kernel version that it runs on, such as 5.1.")
    program: str = Field("", description="Compile the C files into a static program of this name.")
    files: list[str] = Field([], description="Further files and folders to put in $KMATRIX_FILES.")
    debian: list[str] = Field([], description="Debian packages for its pack: NAME or NAME=VERSION.")
    debian_scripts: bool = Field(True, description="Whether the Debian packages' scripts set them up.")
    python: list[str] = Field([], description="Python packages for its pack: NAME or NAME==VERSION.")
    unpack: list[str] = Field([], description="Tar archives to unpack in place, of its files or its pack.")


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
