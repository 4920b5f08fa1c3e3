"""A machine made of a file and a few rules, on which the real sweep logic runs from power-on to the end."""

import os
from dataclasses import replace

from kmatrix.agent.machine import Machine
from kmatrix.agent.machines.image import Wanted
from kmatrix.agent.next_step import SweepLimits
from kmatrix.agent.sweep import PASSING, Sweep
from kmatrix.formats.blob import Blob
from kmatrix.formats.journal import Journal, frame
from kmatrix.formats.plan import BootFiles, Cell, KernelInfo, Plan
from kmatrix.formats.records import Facts, Measured
from kmatrix.formats.workloads import Metric, Result, Workload
from kmatrix.linux.errors import Refused
from kmatrix.results.history import read_history


class Leave(BaseException):
    """The running kernel is gone: by a jump, a reset, or the power going off."""


def make_cell(name, **changes):
    boot = BootFiles(Blob(ord(name[0]), 0), (), f"cell={name}")
    return replace(Cell("k", name, KernelInfo(f"6.1-{name}"), boot, parameters=(name,)), **changes)


def make_plan(cells="abc", rounds=2, **changes):
    cells = tuple(make_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return replace(Plan("image", 7, rounds, cells, (Workload("one", 1), Workload("two", 1))), **changes)


class FakeMachine:
    """All parts of a machine. Set `fault`, which is called with the name of each step and may raise."""

    limits, to_host = SweepLimits(), False

    def __init__(self, folder, plan, size=8 << 20):
        self.path = folder / "journal.bin"
        self.path.write_bytes(frame(plan))
        os.truncate(self.path, size)
        self.cell = self.loaded = None
        self.said, self.starts, self.clock, self.serial = [], 0, 0.0, "first"
        self.fault = lambda step: None
        self.changes = dict

    def power_on(self, most_starts=200):
        """Runs until the machine switches itself off."""
        wanted, passing = None, None
        while True:
            if not wanted:
                self.cell, self.starts = None, self.starts + 1
                assert self.starts <= most_starts, "an endless reset loop"
            with self.path.open("r+b") as file:
                journal = self.open_journal(file.fileno())
                assert not wanted or wanted.matches(journal)
                position = journal.resume(wanted.offset) if wanted else journal.replay()
                try:
                    sweep = Sweep(Machine(self, self, self, self.limits), journal, position)
                    sweep.run(launcher=not wanted, passing=passing)
                except Leave as leave:
                    if leave.args == ("off",):
                        return self.history()
                    wanted = self.loaded if leave.args == ("jump",) else None
                    passing = wanted.offset if wanted and PASSING in self.cmdline else None

    def open_journal(self, descriptor):
        return Journal(descriptor)

    def history(self):
        with self.path.open("rb") as file:
            return read_history(Journal(file.fileno()))

    def record(self, record):
        with self.path.open("r+b") as file:
            journal = Journal(file.fileno())
            journal.replay()
            journal.append(record)

    @property
    def running(self):
        return self.cell.variant if self.cell else "launcher"

    def say(self, message):
        self.said.append(message)

    def now(self):
        self.clock += 10
        return self.clock

    def facts(self, plan, cell=None):
        release, cmdline = (self.cell.info.release, self.cmdline) if self.cell else ("launcher", "")
        facts = Facts(
            release, cmdline=cmdline, cpus_online=4, memory=1 << 30, microcode="0x1", cpu_signature="306c3"
        )
        return replace(facts, **self.changes())

    def identity(self):
        return self.serial

    def arm(self):
        self.fault("arm")

    def prepare(self, plan, cell):
        self.fault("prepare")

    def log(self):
        return f"log of {self.running}\n"

    def crash_log(self):
        return ""

    def measure(self, plan, workload, disk):
        self.fault("measure")
        return Measured(Result(workload.name, (Metric("time", "s", "lower", (1.0,)),)))

    def wake_cpus(self):
        self.fault("wake")

    def check(self):
        self.fault("check")

    def write_registers(self, changes):
        self.fault("write")

    def load(self, cell, parameters, call, disk):
        self.call, self.target = call, cell.variant
        self.fault("load")
        self.next_cmdline = f"{cell.boot.cmdline} {parameters}"
        given = dict(word.partition("=")[::2] for word in parameters.split())
        self.loaded = Wanted("image", given.get("kmatrix.token", ""), int(given.get("kmatrix.at", 0)))

    def jump(self, cell):
        self.fault("jump")
        self.cell, self.cmdline = None if PASSING in self.next_cmdline else cell, self.next_cmdline
        raise Leave("jump")

    def reset(self):
        raise Leave("off" if self.to_host else "reset")

    def finish(self, *, saved):
        raise Leave("off")


def die():
    raise Leave("reset")


def refuse():
    raise Refused("not today")


def finished(history):
    """Each boot that counts, as often as it counts."""
    return sorted((v.attempt.round, v.cell.variant) for v in history.recorded_boots if v.status != "failed")


def every_boot(cells="abc", rounds=2):
    return [(number, cell) for number in range(rounds) for cell in cells]
