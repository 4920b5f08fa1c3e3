"""Guests that run in short turns, so that whatever else slows the host slows all of them alike."""

import contextlib
import itertools
import os
import select
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.system import harness

# Seconds. A guest's own clock stands still between its turns.
TURN = 0.5
# Between two marks. A reboot of Debian on a busy host takes many minutes.
_PATIENCE = 1800


class Line(NamedTuple):
    """`wall` is the time of the guest's turns so far. `cpu` is QEMU's CPU time, which leaves out the guest's
    waits, and which the host's load moves less."""

    wall: float
    cpu: float
    text: str


@dataclass
class Listener:
    """To the guest of QEMU's `command`, which prints `mark` once on each boot."""

    command: list
    mark: str
    lines: list = field(default_factory=list)
    _wall: float = 0.0
    _rest: bytes = b""

    def times(self, clock, mark=None):
        return [getattr(line, clock) for line in self.lines if (mark or self.mark) in line.text]

    def interval(self, clock):
        """The mean time from one mark to the next."""
        times = self.times(clock)
        return (times[-1] - times[0]) / (len(times) - 1)

    def take_turn(self, machine):
        console = machine.qemu.stdout.fileno()
        machine.ask("cont")
        began = time.monotonic()
        while (left := began + TURN - time.monotonic()) > 0 and select.select([console], [], [], left)[0]:
            *whole, self._rest = (self._rest + os.read(console, 65536)).split(b"\n")
            assert machine.qemu.poll() is None, self.lines
            now = self._wall + time.monotonic() - began, _cpu_time(machine.qemu.pid)
            self.lines += [Line(*now, text.decode(errors="replace")) for text in whole]
        machine.ask("stop")
        self._wall += time.monotonic() - began
        said = "\n".join(line.text for line in self.lines)
        assert "was lost" not in said, said
        assert self._wall - (self.times("wall") or [0])[-1] < _PATIENCE, said


def listen(folder, listeners, count):
    """Over `count` intervals between marks. The guest that is furthest behind has the next turn, so that all
    start and end together, however long their boots take."""
    with contextlib.ExitStack() as stack:
        guests = [
            (each, stack.enter_context(harness.boot(folder / "paused", "-S", command=each.command)))
            for each in listeners
        ]
        for _, machine in guests:
            _wait_for_monitor(machine)
        for listener, machine in itertools.cycle(guests):
            marks = [len(each.times("wall")) for each in listeners]
            if min(marks) > count:
                return
            if len(listener.times("wall")) == min(marks):
                listener.take_turn(machine)


def _wait_for_monitor(machine):
    while machine.qemu.poll() is None:
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return machine.ask("query-status")
        time.sleep(0.1)
    raise AssertionError(machine.qemu.stdout.read())


def _cpu_time(pid):
    with open(f"/proc/{pid}/stat") as file:
        user, system = file.read().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
