"""What one kernel does for the sweep, from finding the journal to leaving. It touches no hardware itself."""

import contextlib
import hashlib
from dataclasses import replace
from typing import NoReturn

from kmatrix.agent import fairness, verify
from kmatrix.agent.machine import Machine, Refused, Stop
from kmatrix.formats import words
from kmatrix.formats.journal import ARRIVAL_LOG, BLOCK, LATER_LOG, Full, Journal, shorten
from kmatrix.formats.plan import Cell, memory_needed
from kmatrix.formats.progress import Position
from kmatrix.formats.records import (
    LAUNCHER,
    Arrived,
    Attempt,
    Ended,
    KexecCall,
    Measured,
    Record,
    Started,
    Stopped,
)
from kmatrix.mitigations import evidence

IDLE_STARTS_TO_STOP = 5
_OTHER_CALL: dict[KexecCall, KexecCall] = {"kexec_file_load": "kexec_load", "kexec_load": "kexec_file_load"}
_ROOM_TO_STOP = 2 * BLOCK


class Sweep:
    def __init__(self, machine: Machine, journal: Journal, position: Position) -> None:
        self.machine, self.journal, self.position = machine, journal, position
        self.plan = journal.plan

    def run(self, *, launcher: bool) -> NoReturn:
        try:
            if launcher:
                self._launch()
            self._recorded_boot()
        except Full:
            self._stop("the results partition is full. All earlier results are readable")
        except Stop as stop:
            self._stop(str(stop))
        except Exception as error:
            import traceback

            trace = shorten(traceback.format_exc(), LATER_LOG)
            self.machine.say(trace)
            reason = f"the agent failed: {type(error).__name__}: {error}"[:500]
            with contextlib.suppress(OSError, Full):
                if self.position.pending:
                    self._record(Ended("failed", reason, trace, self.machine.now()))
            if launcher:
                self._stop(reason)
            self._reset(reason)

    def _launch(self) -> NoReturn:
        """The launcher's part: account for what was lost, then start the next boot."""
        machine, lost = self.machine, self.position.pending
        crash_log = machine.crash_log()
        if lost:
            machine.say(f"the attempt to boot {self.plan.cells[lost.cell].name} was lost")
            self._record(
                Ended("failed", _loss(lost, crash_log), shorten(crash_log, LATER_LOG), machine.now())
            )
        self._next_boot()
        if self.position.progress.idle_starts >= IDLE_STARTS_TO_STOP:
            raise Stop(
                f"the launcher started {IDLE_STARTS_TO_STOP} times and never got as far as a jump. "
                "Watch its console, or name another launcher in the matrix"
            )
        facts = machine.facts()
        start = Started(machine.identity(), machine.now(), facts.cpus_online, facts.msrs, facts.microcode)
        self._record(start)
        if machine.locked_down():
            raise Stop("the kernel is locked down, which bars kexec. Switch Secure Boot off in the firmware")
        if facts.memory < (needed := memory_needed(self.plan)):
            raise Stop(
                f"too little memory: the sweep needs {words.size(needed)}, and there is "
                f"{words.size(facts.memory)}. Add memory, or choose smaller workloads"
            )
        machine.arm()
        progress = self.position.progress
        # kexec_file_load is the surer call, above all on UEFI. It also hashes the next kernel's memory twice,
        # which under emulation is half of a hop.
        call: KexecCall = "kexec_load" if facts.virtual and facts.firmware == "bios" else "kexec_file_load"
        if lost:
            call = _OTHER_CALL[lost.call]
        elif (progress.retries + progress.idle_starts - 1) % 2:
            call = _OTHER_CALL[call]
        while True:
            number, index = self._next_boot()
            try:
                self._jump(number, index, LAUNCHER, call, start)
            except Refused as refusal:
                machine.say(str(refusal))
                if not self.position.pending:
                    self._record(self._attempt(number, index, LAUNCHER, call, start))
                self._record(Ended("failed", str(refusal), shorten(machine.log(), LATER_LOG), machine.now()))
                call = _OTHER_CALL[call]

    def _recorded_boot(self) -> NoReturn:
        """A cell's part: prove what it is, measure, and hand over."""
        machine, plan, attempt = self.machine, self.plan, self.position.pending
        assert attempt
        cell = plan.cells[attempt.cell]
        machine.prepare(plan, cell)
        facts = machine.facts(cell)
        states = evidence.read_states(plan.rules, facts, cell.info.options)
        problems = verify.problems(plan, cell, attempt.start, facts, states)
        self._record(Arrived(facts, states, tuple(problems), shorten(machine.log(), ARRIVAL_LOG)))
        verdict = f"UNVERIFIED: {'; '.join(problems)}" if problems else "verified"
        machine.say(f"  {facts.release} is {verdict}")
        failures = 0
        for workload in plan.workloads:
            machine.say(f"  running {workload.name}")
            measured = machine.measure(plan, workload)
            self._record(measured)
            if measured.result.error:
                failures += 1
                machine.say(f"  {workload.name} failed: {measured.result.error}")
        ended = Ended("unverified" if problems else "ok", "; ".join(problems), time=machine.now())
        self._record(replace(ended, fruitless=0 < failures == len(plan.workloads)))

        number, index = self._next_boot()
        machine.wake_cpus()
        if reason := fairness.reason_to_reset(plan, attempt.start, machine.facts(), cell, plan.cells[index]):
            self._reset(reason)
        try:
            # The call that got us here is known to work on this machine.
            self._jump(number, index, cell.name, attempt.call, attempt.start)
        except Refused as refusal:
            if self.position.pending:
                self._record(Ended("failed", str(refusal), shorten(machine.log(), LATER_LOG), machine.now()))
            self._reset(str(refusal))

    def _next_boot(self) -> tuple[int, int]:
        """Ends the sweep if there is none."""
        position = self.position
        boot = position.next_boot()
        if boot is None:
            self.machine.say(f"{words.COMPLETE}: {position.finished} of {position.total} boots finished")
            self.machine.finish(saved=True)
        if position.hopeless:
            raise Stop(
                "every workload failed in every boot of round 1. `kmatrix report` tells why. "
                "If the cause lies with the machine, mend it and start the image again"
            )
        return boot

    def _attempt(self, number: int, index: int, source: str, call: KexecCall, start: Started) -> Attempt:
        token = _token(start, self.journal.end, self.machine.now())
        return Attempt(number, index, token, source, call, self.position.progress, start, self.machine.now())

    def _jump(self, number: int, index: int, source: str, first: KexecCall, start: Started) -> NoReturn:
        cell, refusals = self.plan.cells[index], []
        self.machine.say(_heading(self.position, number, cell))
        for call in (first, _OTHER_CALL[first]):
            attempt = self._attempt(number, index, source, call, start)
            try:
                self.machine.load(cell, f"kmatrix.token={attempt.token} kmatrix.at={self.journal.end}", call)
            except Refused as refusal:
                refusals.append(f"{call}: {refusal}")
                continue
            self._record(attempt)
            self.machine.jump(cell)
        raise Refused(f"{cell.name} could not be loaded ({'; '.join(refusals)})")

    def _record(self, record: Record) -> None:
        if isinstance(record, Arrived | Measured | Ended) and self.position.pending:
            record = replace(record, token=self.position.pending.token)
        self.journal.append(record, keep_free=_ROOM_TO_STOP)
        self.position = self.position.after(record)

    def _reset(self, reason: str) -> NoReturn:
        self.machine.say(f"resetting: {reason}")
        self.machine.reset()

    def _stop(self, reason: str) -> NoReturn:
        saved = False
        with contextlib.suppress(OSError, Full):
            self.journal.append(Stopped(reason))
            saved = True
        self.machine.say(words.STOPPED + reason)
        self.machine.finish(saved=saved)


def _token(*unique: object) -> str:
    """On kernels from 4.14 to 5.3, getrandom can block for minutes. The device never does."""
    with open("/dev/urandom", "rb", buffering=0) as random:
        return hashlib.sha256(random.read(16) + repr(unique).encode()).hexdigest()[:16]


def _heading(position: Position, number: int, cell: Cell) -> str:
    progress, remaining = position.progress, position.remaining
    heading = f"boot {position.total - remaining + 1} of {position.total}: {cell.name}, round {number + 1}"
    if progress.retries:
        heading += f", retry {progress.retries}"
    if position.finished:
        heading += f", about {words.duration(progress.spent / position.finished * remaining)} left"
    return heading


def _loss(attempt: Attempt, crash_log: str) -> str:
    _, panicked, cause = crash_log.rpartition("Kernel panic - not syncing: ")
    cause = cause.partition("\n")[0][:200]
    fate = f"the kernel panicked: {cause}" if panicked else "the machine hung, reset or lost power"
    return f"{fate} (entered from {attempt.source} by {attempt.call})"
