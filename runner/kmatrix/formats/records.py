"""The kinds of record in a journal. docs/formats.md describes the order in which they come."""

from dataclasses import dataclass, field
from typing import Literal

from kmatrix.formats.mitigations import State
from kmatrix.formats.plan import Plan
from kmatrix.formats.workloads import Result


@dataclass(frozen=True)
class Facts:
    """`vulnerabilities` is the sysfs folder by file name. `msrs` holds those that could be read, with
    each bit set that any CPU has set.

    `sysctls_taken` names those whose value the kernel accepted. `handed_to_init` names the boot parameters
    that it passed on to user space. `lockdown` is the kernel's mode, and empty where it is not locked down.
    `msrs_unread` should be there and could not be read. `five_level` is whether 5-level paging is in use.
    """

    release: str
    version: str = ""
    compiler: str = ""
    cmdline: str = ""
    config_sha256: str = ""
    cpu_model: str = ""
    cpu_vendor: str = ""
    cpu_signature: str = ""
    cpu_flags: tuple[str, ...] = ()
    cpu_bugs: tuple[str, ...] = ()
    cpus_online: int = 0
    cpus_present: int = 0
    microcode: str = ""
    memory: int = 0
    virtual: bool = False
    firmware: str = ""
    vulnerabilities: dict[str, str] = field(default_factory=dict)
    smt_control: str = ""
    smt_active: bool | None = None
    clocksource: str = ""
    governor: str = ""
    turbo: bool | None = None
    watchdog: str = ""
    msrs: dict[str, int] = field(default_factory=dict)
    sysctls: dict[str, str] = field(default_factory=dict)
    sysctls_taken: tuple[str, ...] = ()
    handed_to_init: tuple[str, ...] = ()
    lockdown: str = ""
    msrs_unread: tuple[str, ...] = ()
    five_level: bool = False


Status = Literal["ok", "unverified", "failed"]
KexecCall = Literal["kexec_file_load", "kexec_load"]
EndedBy = Literal["", "settled", "budget"]
LAUNCHER = "launcher"
# The source of an attempt that nothing booted. It carries the progress without a boot that was damaged.
REQUEUE = "requeue"


@dataclass(frozen=True)
class Progress:
    """All that the next step depends on. Each attempt carries it, so that a hop reads no history.

    Boots are numbered `round * cells + cell`, and `done` is their bit set in hexadecimal. No round before
    `round` has work left. `retries` counts all losses of the boot in hand, and `losses` those that came
    from the launcher. `idle_starts` counts the launcher's starts since the last attempt. `spent` is the
    seconds that the finished boots took, and `fruitless` counts those in which every workload failed.
    `skipped` are the cells of a split that this machine has no use for. `between` is the seconds
    between boots and `lost` those in lost ones, up to the time `clock`, which is 0 during a stop.

    The last `Reviewed` was of `reviewed` rounds, lies at `review_at`, and came after `review_used` seconds.
    From there on the `resting` cells are not booted. `spared` is the bit set of the earlier boots that were
    not needed. `lifted` are the reasons to end that `extend` has overruled.
    """

    rounds: int
    round: int = 0
    attempts: int = 0
    done: str = "0"
    given_up: tuple[int, ...] = ()
    set_aside: tuple[int, ...] = ()
    retries: int = 0
    losses: int = 0
    idle_starts: int = 0
    host: str = ""
    spent: float = 0.0
    fruitless: int = 0
    skipped: tuple[int, ...] = ()
    between: float = 0.0
    lost: float = 0.0
    clock: float = 0.0
    reviewed: int = 0
    review_at: int = 0
    review_used: float = 0.0
    resting: tuple[int, ...] = ()
    spared: str = "0"
    ended_by: EndedBy = ""
    lifted: tuple[str, ...] = ()


@dataclass(frozen=True)
class Started:
    """The launcher found work to do. `machine` tells one machine from another."""

    machine: str
    time: float = 0.0
    cpus: int = 0
    msrs: dict[str, int] = field(default_factory=dict)
    microcode: str = ""
    msrs_unread: tuple[str, ...] = ()
    lockdown: str = ""


@dataclass(frozen=True)
class Attempt:
    """Written before the jump. `source` is the outgoing cell's name, or `LAUNCHER`.

    `via_launcher` is why the jump goes by way of the launcher, if it does. With `early_console`, the kernel
    speaks from its first instruction on, because the last try never came up.
    """

    round: int
    cell: int
    token: str
    source: str
    call: KexecCall
    progress: Progress
    start: Started
    time: float = 0.0
    via_launcher: str = ""
    early_console: bool = False


@dataclass(frozen=True)
class Arrived:
    """The cell is up. `problems` are the ways in which it differs from its variant.

    Here and in the next two, `token` is that of the attempt which the record belongs to.
    """

    facts: Facts
    states: dict[str, State]
    problems: tuple[str, ...] = ()
    log: str = ""
    token: str = ""


@dataclass(frozen=True)
class Measured:
    """One workload ran. `sensors` holds temperature, throttling and energy; `log` new kernel messages."""

    result: Result
    sensors: dict[str, float] = field(default_factory=dict)
    log: str = ""
    token: str = ""


@dataclass(frozen=True)
class Ended:
    """The outcome of the latest attempt. Only this record makes a boot count.

    A `blameless` failure came from outside the cell, as by a deadline. In a `fruitless` boot every workload
    failed. After a `final` failure, another try would end the same way.

    `skipped`, unless None, replaces that of the progress.

    A second one for a lost attempt only adds to its log: what QEMU's host saw of the early console.
    """

    status: Status
    reason: str = ""
    log: str = ""
    time: float = 0.0
    blameless: bool = False
    fruitless: bool = False
    token: str = ""
    final: bool = False
    skipped: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Profiled:
    """One workload ran again, under perf. It follows `Ended`, so that no failure of it can cost the boot.

    Each sample stands for a `period` of the `event` on one of the `cpus`. The workload has one part, with no
    name, unless it names some. `work` is how much each part did in its `seconds`, and `by` are the metrics
    that this was taken from. `stacks` is `packed`, with a line `PART;CALLER;FUNCTION SAMPLES` for each.
    """

    workload: str
    error: str = ""
    event: str = ""
    period: int = 0
    cpus: int = 0
    by: tuple[str, ...] = ()
    work: dict[str, float] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    stacks: str = ""
    time: float = 0.0
    token: str = ""


@dataclass(frozen=True)
class Reviewed:
    """What follows the first `rounds` rounds of a sweep with `until` or `budget`. `at` is its own offset.

    `settled` and `unsettled` count the comparisons that the sweep waits for. Only the agent reads `sums`.
    """

    rounds: int
    at: int
    ended_by: EndedBy = ""
    resting: tuple[int, ...] = ()
    settled: int = 0
    unsettled: int = 0
    sums: str = ""


@dataclass(frozen=True)
class Stopped:
    """The sweep stopped short of its end. `reset` is whether it only had to pass the firmware."""

    reason: str
    reset: bool = False


@dataclass(frozen=True)
class Launched:
    """The host's own system is about to jump into the launcher. No two launches have the same `token`."""

    token: str
    time: float = 0.0


@dataclass(frozen=True)
class Extended:
    """The sweep now has this many rounds in all."""

    rounds: int


@dataclass(frozen=True)
class Requeued:
    """What was set aside or given up is to be tried again."""


@dataclass(frozen=True)
class Assigned:
    """This copy of the image belongs to the named host."""

    host: str


Record = (
    Plan
    | Started
    | Attempt
    | Arrived
    | Measured
    | Ended
    | Profiled
    | Reviewed
    | Stopped
    | Launched
    | Extended
    | Requeued
    | Assigned
)
