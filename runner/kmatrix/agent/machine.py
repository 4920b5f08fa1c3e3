"""All that the sweep's logic may do to a machine. `linux.py` does it for real; the tests fake it."""

from typing import NoReturn, Protocol

from kmatrix.formats.plan import Cell, Plan
from kmatrix.formats.records import Facts, KexecCall, Measured
from kmatrix.formats.workloads import Workload
from kmatrix.linux.errors import Refused as Refused
from kmatrix.linux.errors import Stop as Stop


class Machine(Protocol):
    def say(self, message: str) -> None:
        """Show one line on every console."""

    def now(self) -> float: ...

    def facts(self, cell: Cell | None = None) -> Facts: ...

    def identity(self) -> str:
        """The same on every start of this machine, and on no other."""

    def locked_down(self) -> bool: ...

    def arm(self) -> None:
        """From here on, a hang resets the machine."""

    def prepare(self, plan: Plan, cell: Cell) -> None:
        """Apply the settings and sysctls, and wait until the machine is fit to be timed."""

    def log(self) -> str:
        """The kernel's messages since the last call."""

    def crash_log(self) -> str:
        """What is left of the messages of the kernel that ran before the last reset."""

    def measure(self, plan: Plan, workload: Workload) -> Measured: ...

    def wake_cpus(self) -> None: ...

    def load(self, cell: Cell, parameters: str, call: KexecCall) -> None:
        """Make `cell` ready to be jumped to, or raise Refused."""

    def jump(self, cell: Cell) -> NoReturn:
        """Start what was loaded, or raise Refused."""

    def reset(self) -> NoReturn:
        """Go back through the firmware."""

    def finish(self, *, saved: bool) -> NoReturn:
        """End the sweep. `saved` is whether the journal tells how it ended."""
