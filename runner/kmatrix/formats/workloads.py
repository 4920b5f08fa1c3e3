"""A workload as the agent runs it, and what came of it."""

from dataclasses import dataclass, field
from typing import Literal

from kmatrix.formats.blob import Blob

Better = Literal["lower", "higher"]


@dataclass(frozen=True)
class Workload:
    """`timeout` bounds all steps together, in seconds. `record_size` bounds the result, in bytes."""

    name: str
    timeout: float
    record_size: int = 65536
    memory: int = 0
    scratch: int = 0
    pack: Blob | None = None


@dataclass(frozen=True)
class Metric:
    """`values` are the samples that count. `series` is an ordered trace, head and tail included."""

    metric: str
    unit: str
    better: Better
    values: tuple[float, ...]
    series: tuple[float, ...] = ()


@dataclass(frozen=True)
class Result:
    """`error` is empty when the workload ran well. `digest` is set where its output is deterministic."""

    workload: str
    metrics: tuple[Metric, ...] = ()
    error: str = ""
    output: str = ""
    digest: str = ""
    notes: dict[str, str] = field(default_factory=dict)
