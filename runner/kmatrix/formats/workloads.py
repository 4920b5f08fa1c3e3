"""A workload as the agent runs it, and what came of it."""

from dataclasses import dataclass, field
from typing import Literal

from kmatrix.formats.blob import Blob

Better = Literal["lower", "higher"]
Tool = Literal["hyperfine", "pyperf", "google-benchmark", "go", "fio", "wrk", "pgbench", "redis-benchmark"]
WALL = "wall"
LONGEST_NAME = 128
FILES = "/workloads"
WORK = "/tmp/work"
# For one workload on one boot. Sizes are bytes as they are stored.
MOST_KEPT_FILES, LONGEST_KEPT_NAME = 500, 400
LARGEST_KEEP_MB = 64
PROFILE_SIZE = 256 * 1024
# To start perf and to read its samples, which takes seconds on a real machine.
PROFILE_SECONDS = 600
# The result's note on what `keep` asked for and did not get.
NOT_KEPT = "not kept"


@dataclass(frozen=True)
class Declared:
    """A metric that a workload has to yield. `pattern` takes it, and perhaps its unit, from the output.

    A `control` is one that no kernel should change. It is None in a plan from before there was the flag.
    """

    unit: str
    better: Better
    pattern: str = ""
    control: bool | None = None


@dataclass(frozen=True)
class Steps:
    """Shell commands. `before`, `command` and `after` make one run, of which only `command` is timed."""

    command: tuple[str, ...] = ()
    setup: str = ""
    ready: str = ""
    before: str = ""
    after: str = ""
    teardown: str = ""
    warmup: int = 0
    repeat: int = 1


@dataclass(frozen=True)
class Results:
    """A tool's own results, in `file` or else on standard output. `metrics` choose among them, if any."""

    format: str
    file: str = ""
    metrics: tuple[str, ...] = ()


@dataclass(frozen=True)
class Container:
    """What a container image says of how it is run. `entry_point` is a shell command, `groups` the further
    ones of `uid`, and `folder` the working folder. `tools` is the pack with what the image may lack.

    `digest` is that of what the matrix named, and `id` that of the image's configuration, if it has one.
    """

    source: str
    digest: str
    id: str = ""
    entry_point: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    folder: str = WORK
    volumes: tuple[str, ...] = ()
    uid: int = 0
    gid: int = 0
    groups: tuple[int, ...] = ()
    tools: Blob | None = None


@dataclass(frozen=True)
class Workload:
    """`timeout` bounds all steps together, in seconds. `record_size` bounds the result, in bytes.

    `memory` and `scratch` are the bytes that it needs of each; with `scratch` it works on the disk.
    `metrics` have to appear; with `closed`, no others are kept. `packages` are the versions in its pack.
    The two digests tell whether two images mean the same by one name: of its own files, and of all that
    its pack was made of. With `image`, the pack is a container image.

    Up to `keep_size` bytes of the files that match `keep` are stored. With `profile` it runs a second time
    under `perf`, which is a pack. `profile_by` names the metric that tells how much work that did.
    """

    name: str
    timeout: float
    record_size: int = 65536
    memory: int = 0
    scratch: int = 0
    pack: Blob | None = None
    steps: Steps = Steps()
    parameters: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Declared] = field(default_factory=dict)
    closed: bool = False
    user: Literal["root", "nobody"] = "root"
    cache: Literal["warm", "cold"] = "warm"
    packages: dict[str, str] = field(default_factory=dict)
    files_digest: str = ""
    pack_digest: str = ""
    results: Results | None = None
    image: Container | None = None
    keep: tuple[str, ...] = ()
    keep_size: int = 0
    profile: bool = False
    profile_by: str = ""
    perf: Blob | None = None

    @property
    def allowance(self) -> float:
        """The seconds that it may take with all that surrounds its steps. Even a slow stick reads 5 MB a
        second of a pack, and writes 1 MB. A profile has twice the time that the workload has."""
        once = self.timeout + (self.scratch + self.kept_size) / 1e6 + sum(p.size for p in self.packs) / 5e6
        return 3 * once + PROFILE_SECONDS if self.profile else once

    @property
    def kept_size(self) -> int:
        """The most that its kept files take in the journal, with their names."""
        return self.keep_size * 7 // 5 + MOST_KEPT_FILES * (LONGEST_KEPT_NAME + 40) if self.keep else 0

    @property
    def packs(self) -> tuple[Blob, ...]:
        return tuple(filter(None, (self.pack, self.image.tools if self.image else None)))


@dataclass(frozen=True)
class Metric:
    """`values` are the samples that count. `series` is an ordered trace, head and tail included.

    `control` is as in `Declared`, for a metric that the plan could not know.
    """

    metric: str
    unit: str
    better: Better
    values: tuple[float, ...]
    series: tuple[float, ...] = ()
    control: bool | None = None


@dataclass(frozen=True)
class Result:
    """`error` is empty when the workload ran well. `digest` is set where its output is deterministic.

    `kept` has the workload's own files by name, as `packed` gives them.
    """

    workload: str
    metrics: tuple[Metric, ...] = ()
    error: str = ""
    output: str = ""
    digest: str = ""
    notes: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)
