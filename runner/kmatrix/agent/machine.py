"""All that the sweep may do to a machine, in parts. `machines/` has the real ones; the tests fake them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn, Protocol

from kmatrix.agent.next_step import SweepLimits
from kmatrix.formats.plan import Cell, Plan
from kmatrix.formats.records import Facts, KexecCall, Measured, Profiled
from kmatrix.formats.workloads import Workload
from kmatrix.linux.cpu.msr import Change


class KernelInHand(Protocol):
    """The kernel that the agent runs on. It is the same on every kind of machine."""

    def say(self, message: str) -> None:
        """Show one line on every console."""

    def now(self) -> float: ...

    def facts(self, plan: Plan, cell: Cell | None = None) -> Facts: ...

    def identity(self) -> str:
        """The same on every start of this machine, and on no other."""

    def write_registers(self, changes: Mapping[str, Change]) -> None:
        """On every CPU, as far as the kernel allows. `facts` tells what has held."""

    def arm(self) -> None:
        """From here on, a hang resets the machine."""

    def prepare(self, plan: Plan, cell: Cell) -> None:
        """Apply the settings and sysctls, and wait until the machine is fit to be timed."""

    def log(self) -> str:
        """The kernel's messages since the last call."""

    def measure(self, plan: Plan, workload: Workload, disk: str) -> Measured: ...

    def profile(self, plan: Plan, workload: Workload, disk: str, seconds: float) -> Profiled:
        """Run it again under perf. `seconds` is what `measure` took."""

    def wake_cpus(self) -> None: ...


class JournalDisk(Protocol):
    """Where the journal lies. `path` is a block device that holds the image from its first byte."""

    path: str

    def check(self) -> None:
        """Raises Stop if it is unsafe to go on writing to it."""


class Transitions(Protocol):
    """How a kernel is entered and left. With `to_host`, a reset leads into the host's own system."""

    to_host: bool

    def crash_log(self) -> str:
        """What is left of the messages of the kernel that ran before the last reset."""

    def load(self, cell: Cell, parameters: str, call: KexecCall, disk: int) -> None:
        """Make `cell` ready to be jumped to, or raise Refused."""

    def jump(self, cell: Cell) -> NoReturn:
        """Start what was loaded, or raise Refused."""

    def reset(self) -> NoReturn:
        """Go back through the firmware."""

    def finish(self, *, saved: bool) -> NoReturn:
        """End the sweep. `saved` is whether the journal tells how it ended."""


class Machine(NamedTuple):
    """`disturbances` tells what else has happened on it during this boot, which then does not count."""

    kernel: KernelInHand
    disk: JournalDisk
    transitions: Transitions
    limits: SweepLimits = SweepLimits()
    disturbances: Callable[[], list[str]] = list
