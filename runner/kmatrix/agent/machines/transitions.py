"""Entering the next kernel by kexec, and leaving through the firmware."""

import re
import time
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

from kmatrix.agent.machines.running import RunningKernel
from kmatrix.formats.plan import Cell
from kmatrix.formats.records import KexecCall
from kmatrix.formats.text import secrets
from kmatrix.linux import crash_area, facts, kernel_log, kexec, programs
from kmatrix.linux.modules.drivers import WATCHDOGS

if TYPE_CHECKING:
    from kmatrix.formats.launch import LaunchInfo


class Kexec:
    """After `kmatrix launch`, each kernel hands `launch` on to the next, and the last returns to the host."""

    def __init__(self, kernel: RunningKernel, launch: "LaunchInfo | None" = None) -> None:
        self._kernel, self._watchdog, self._launch = kernel, kernel.watchdog, launch
        self.to_host = launch is not None

    def crash_log(self) -> str:
        text = kernel_log.crash_log() if self._kernel.has_crash_area else ""
        return log_lines(text) if self.to_host else text

    def load(self, cell: Cell, parameters: str, call: KexecCall, disk: int) -> None:
        self._watchdog.allow(0)
        boot, first = cell.boot, b""
        learnt = [*kexec.acpi_parameters(), *(crash_area.PARAMETERS if self._kernel.has_crash_area else ())]
        if self._launch:
            from kmatrix.formats.launch import LAUNCHED_PARAMETERS

            boot = replace(boot, cmdline=" ".join([*self._launch.parameters, boot.cmdline]))
            learnt, first = [*learnt, *LAUNCHED_PARAMETERS], self._launch.as_archive()
        kexec.load(disk, boot, " ".join([*learnt, parameters]), call, first=first)

    def jump(self, cell: Cell) -> NoReturn:
        self._watchdog.leave(running=cell.watchdogs)
        refusal = kexec.execute()
        self._watchdog.arm()
        raise refusal

    def reset(self) -> NoReturn:
        # The reset clears a chipset's watchdog. A management controller's would count on.
        self._watchdog.leave(running=set(WATCHDOGS) - {"IPMI"})
        programs.run("reboot", "-f")
        self._wait_for_ever()

    def finish(self, *, saved: bool) -> NoReturn:
        """A reason that is not in the journal stays on the screen. A virtual machine's console is kept."""
        if self.to_host:
            self._kernel.say("going back to the host's own system")
            self.reset()
        self._watchdog.leave()
        if saved or facts.read_facts().virtual:
            programs.run("poweroff", "-f")
        self._wait_for_ever()

    def _wait_for_ever(self) -> NoReturn:
        self._watchdog.allow(float("inf"))
        while True:
            time.sleep(3600)


def log_lines(text: str) -> str:
    """The host's system has run since the crash, and may have put its own data in the crash area."""
    lines = re.findall(r"^(?:<\d+>)?\[ *\d+\.\d{6}\][ -~]*\n", text, re.MULTILINE)
    return secrets.masked("".join(lines))
