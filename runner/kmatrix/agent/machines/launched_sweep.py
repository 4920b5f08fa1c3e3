"""What a launched sweep does otherwise: it has more reasons to stop, and puts each of them on record."""

import contextlib
from typing import NoReturn

from kmatrix.agent.machine import Machine, Stop
from kmatrix.agent.sweep import Sweep
from kmatrix.formats.journal import Full, Journal
from kmatrix.formats.launch import LaunchInfo
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Ended, Stopped

DEADLINE = "the deadline has come"
REHEARSED = "the rehearsal is over"


class LaunchedSweep(Sweep):
    def __init__(
        self, machine: Machine, journal: Journal, position: Position, launch_info: LaunchInfo
    ) -> None:
        super().__init__(machine, journal, position)
        self.launch_info, self._in_cell = launch_info, False

    def run(self, *, launcher: bool) -> NoReturn:
        self._in_cell = not launcher
        super().run(launcher=launcher)

    def _next_boot(self) -> tuple[int, int]:
        number, index = super()._next_boot()
        launch_info, position, cell = self.launch_info, self.position, self.plan.cells[index]
        if launch_info.rehearsal and self._in_cell:
            raise Stop(REHEARSED)
        usual = position.progress.spent / max(position.finished, 1)
        if launch_info.deadline and self.machine.now() + usual >= launch_info.deadline:
            raise Stop(f"{DEADLINE}, or would come during the next boot")
        running = self.machine.facts().watchdog.split(", ")
        if not launch_info.without_watchdog and set(running).isdisjoint(cell.watchdogs):
            raise Stop(f"no watchdog would guard {cell.name}. To go on, launch with --without-watchdog")
        return number, index

    def _reset(self, reason: str) -> NoReturn:
        with contextlib.suppress(OSError, Full):
            self.journal.append(Stopped(f"it had to reset: {reason}", reset=True))
        super()._reset(reason)

    def _stop(self, reason: str) -> NoReturn:
        if self._in_cell and self.position.pending:
            # Or the next launcher would take this boot for one that hung.
            with contextlib.suppress(OSError, Full):
                self._record(Ended("failed", reason, time=self.machine.now(), blameless=True))
        super()._stop(reason)
