"""The sweep's one loop: what a kernel does from finding the journal to leaving, on any kind of machine."""

import contextlib
import hashlib
import time
from dataclasses import replace
from typing import NoReturn

from kmatrix.agent import registers, verify
from kmatrix.agent.machine import Machine
from kmatrix.agent.next_step import DEADLINE, Halt, Jump, Reset, next_step, unfair_from_launcher
from kmatrix.formats.journal import ARRIVAL_LOG, BLOCK, LATER_LOG, Full, Journal, shorten
from kmatrix.formats.plan import Cell, KernelInfo, Plan, memory_shortage
from kmatrix.formats.progress import Position
from kmatrix.formats.records import (
    LAUNCHER,
    Arrived,
    Attempt,
    Ended,
    Facts,
    KexecCall,
    Measured,
    Profiled,
    Record,
    Started,
    Stopped,
)
from kmatrix.formats.splits import skipped_after
from kmatrix.formats.text import words
from kmatrix.formats.workloads import NOT_KEPT, Workload
from kmatrix.linux.errors import Refused, Stop, Untrusted
from kmatrix.mitigations import evidence

IDLE_STARTS_TO_STOP = 5
_OTHER_CALL: dict[KexecCall, KexecCall] = {"kexec_file_load": "kexec_load", "kexec_load": "kexec_file_load"}
_EARLY = ". It had an early console: see what it printed on the screen or the serial port"
# On the launcher's command line while it only passes a jump on. It then resets on a panic, as a cell does.
PASSING = "kmatrix.passing"
_ROOM_TO_STOP = 2 * BLOCK
_FULL = "the results partition is full. All earlier results are readable"
_TRUST = "Enrol the key that signed it, or switch Secure Boot off"


class Sweep:
    def __init__(self, machine: Machine, journal: Journal, position: Position) -> None:
        self.kernel, self.disk, self.transitions, self.limits, self._disturbances = machine
        self.journal, self.position, self.plan = journal, position, journal.plan
        self._never_came_up: int | None = None

    def run(self, *, launcher: bool, passing: int | None = None) -> NoReturn:
        """`passing` is the attempt's offset where this is the launcher's kernel, on the way between cells."""
        try:
            if launcher:
                self._as_launcher()
            if passing is not None:
                self._pass_on(passing)
            self._as_cell()
        except (Full, Stop) as error:
            reason = _FULL if isinstance(error, Full) else str(error)
            if self.position.pending and not launcher:
                # Or the next launcher would take this boot for one that hung.
                with contextlib.suppress(OSError, Full):
                    self._record(Ended("failed", reason, time=self.kernel.now(), blameless=True))
            self._halt(reason)
        except Exception as error:
            import traceback

            trace = traceback.format_exc()
            self.kernel.say(shorten(trace, LATER_LOG))
            reason = f"the agent failed: {type(error).__name__}: {error}"[:500]
            with contextlib.suppress(OSError, Full):
                if self.position.pending:
                    self._fail(reason, trace)
            if launcher:
                self._halt(reason)
            self._reset(reason)

    def _as_launcher(self) -> NoReturn:
        """Account for what was lost, then start the next boot."""
        kernel, plan, lost = self.kernel, self.plan, self.position.pending
        crash_log, facts = self.transitions.crash_log(), kernel.facts(plan)
        if lost:
            kernel.say(f"the attempt to boot {plan.cells[lost.cell].name} was lost")
            if [e.kind for e in self.journal.entries() if e.kind in (Attempt, Arrived)][-1] is Attempt:
                self._never_came_up = lost.cell
            self._fail(_loss(plan, lost, crash_log, facts), crash_log)
        # A sweep that is over leaves the registers alone, since an installed system goes on running.
        self._next_jump(facts)
        if changes := registers.to_clear(plan.rules, facts, launched=self.transitions.to_host):
            kernel.write_registers(changes)
            facts = kernel.facts(plan)
        if self.position.progress.idle_starts >= IDLE_STARTS_TO_STOP:
            raise Stop(
                f"the launcher started {IDLE_STARTS_TO_STOP} times and never got as far as a jump. "
                "Watch its console, or name another launcher in the matrix"
            )
        start = Started(
            kernel.identity(),
            kernel.now(),
            facts.cpus_online,
            facts.msrs,
            facts.microcode,
            facts.msrs_unread,
            facts.lockdown,
        )
        self._record(start)
        if shortage := memory_shortage(plan, facts.memory):
            raise Stop(f"{shortage}. Add memory, or choose smaller workloads")
        kernel.arm()
        call = _first_call(facts, self.position, lost)
        while True:
            jump = self._next_jump(kernel.facts(plan))
            try:
                self._jump(jump, LAUNCHER, _calls(call, facts), start)
            except Refused as refusal:
                reason, final = str(refusal), isinstance(refusal, Untrusted)
                if final and not self._trusts_any():
                    raise Stop(f"{reason}. {_TRUST}, and start the image again") from None
                if final:
                    reason += f". {_TRUST}"
                    reason += "" if plan.installed else ". `kmatrix requeue` then queues the cell again"
                kernel.say(reason)
                if not self.position.pending:
                    self._record(self._attempt(jump, LAUNCHER, _calls(call, facts)[0], start))
                self._fail(reason, kernel.log(), final=final)
                call = _OTHER_CALL[call]

    def _trusts_any(self) -> bool:
        """If no cell can be loaded, none is set aside, and the sweep is as it was once a key is enrolled."""
        for cell in {cell.boot.kernel: cell for cell in self.plan.cells}.values():
            with contextlib.suppress(Refused):
                self.transitions.load(cell, "", "kexec_file_load", self.journal.descriptor)
                return True
        return False

    def _as_cell(self) -> NoReturn:
        """Prove what this kernel is, measure, and hand over."""
        kernel, plan, attempt = self.kernel, self.plan, self.position.pending
        assert attempt
        cell = plan.cells[attempt.cell]
        kernel.prepare(plan, cell)
        facts, log = kernel.facts(plan, cell), kernel.log()
        states = evidence.read_states(plan.rules, facts, cell.info.options, log)
        problems = verify.problems(plan, cell, attempt.start, facts, states)
        problems += registers.doubts(
            plan.rules, attempt.start, facts, cell, launched=self.transitions.to_host
        )
        self._record(Arrived(facts, states, tuple(problems), shorten(log, ARRIVAL_LOG)))
        verdict = f"UNVERIFIED: {'; '.join(problems)}" if problems else "verified"
        kernel.say(f"  {facts.release} is {verdict}")
        worked = [(workload, took) for workload in plan.workloads if (took := self._measure(workload))]
        if disturbances := self._disturbances():
            kernel.say(f"  this boot does not count: {'; '.join(disturbances)}")
        reasons = [*problems, *disturbances]
        ended = Ended("unverified" if reasons else "ok", "; ".join(reasons), time=kernel.now())
        skipped = (
            None if problems else skipped_after(plan, self.position.progress.skipped, attempt.cell, states)
        )
        fruitless = bool(disturbances) or (bool(plan.workloads) and not worked)
        self._record(replace(ended, fruitless=fruitless, skipped=skipped))
        if names := [plan.cells[at].variant for at in skipped or () if plan.cells[at].kernel == cell.kernel]:
            kernel.say(f"  skipping what would only repeat another variant here: {', '.join(names)}")
        for workload, seconds in worked:
            if workload.profile and not reasons:
                self._profile(workload, seconds, attempt.token)

        self._review()
        # Waking CPUs can hang a kernel, so a sweep that is over ends without it.
        step = next_step(self.position, self.limits, kernel.now(), facts, attempt)
        if isinstance(step, Halt):
            self._halt(step.reason)
        kernel.wake_cpus()
        boot = self.position.next_boot()
        assert boot
        left = self._put_back(attempt.start, plan.cells[boot[1]])
        jump = self._next_jump(left, attempt, woken=left.cpus_online > facts.cpus_online)
        try:
            # The call that got us here is known to work on this machine.
            self._jump(jump, cell.name, _calls(attempt.call, facts), attempt.start)
        except Refused as refusal:
            if self.position.pending:
                self._fail(str(refusal), kernel.log())
            self._reset(str(refusal))

    def _pass_on(self, offset: int) -> NoReturn:
        """Undo what the last cell could not, and enter the next. Its attempt is on record already, so to lose
        this kernel is to lose that attempt."""
        attempt = self.position.pending
        assert attempt
        cell = self.plan.cells[attempt.cell]
        facts = self._put_back(attempt.start, cell)
        if not (reason := unfair_from_launcher(self.plan, attempt.start, facts, cell)):
            parameters, call = _parameters(attempt, offset), _calls(attempt.call, facts)[0]
            try:
                self.transitions.load(cell, parameters, call, self.journal.descriptor)
                self.transitions.jump(cell)
            except Refused as refusal:
                reason = f"{cell.name} could not be loaded ({call}: {refusal})"
        self._record(Ended("failed", reason, time=self.kernel.now(), blameless=True))
        self._reset(reason)

    def _put_back(self, start: Started, incoming: Cell) -> Facts:
        """The facts afterwards."""
        facts = self.kernel.facts(self.plan)
        if changes := registers.to_put_back(self.plan.rules, start, facts, incoming):
            self.kernel.write_registers(changes)
            return self.kernel.facts(self.plan)
        return facts

    def _measure(self, workload: Workload) -> float:
        """About how many seconds it took, or 0 if it failed. One that the deadline cuts off is not recorded,
        since it did nothing wrong."""
        kernel, deadline = self.kernel, self.limits.deadline
        kernel.say(f"  running {workload.name}")
        if not (timeout := self._within_deadline(workload.timeout)):
            raise Stop(DEADLINE)
        began = time.monotonic()
        measured = kernel.measure(self.plan, replace(workload, timeout=timeout), self.disk.path)
        seconds = time.monotonic() - began
        self.disk.check()
        if (error := measured.result.error) and deadline and kernel.now() >= deadline:
            raise Stop(DEADLINE)
        self._record(measured)
        if error:
            kernel.say(f"  {workload.name} failed: {error}")
        if lost := measured.result.notes.get(NOT_KEPT):
            kernel.say(f"  {NOT_KEPT} of {workload.name}: {lost}")
        return 0 if error else max(seconds, 0.001)

    def _profile(self, workload: Workload, seconds: float, token: str) -> None:
        """The boot has its outcome already, so even a kernel that hangs under perf loses only profiles."""
        kernel = self.kernel
        kernel.say(f"  profiling {workload.name}")
        profile = Profiled(workload.name, DEADLINE)
        if timeout := self._within_deadline(2 * workload.timeout):
            profile = kernel.profile(self.plan, replace(workload, timeout=timeout), self.disk.path, seconds)
        self.disk.check()
        self._record(replace(profile, time=kernel.now(), token=token))
        if profile.error:
            kernel.say(f"  no profile of {workload.name}: {profile.error}")

    def _within_deadline(self, timeout: float) -> float:
        """0 once it has passed."""
        if not self.limits.deadline:
            return timeout
        left = self.limits.deadline - self.kernel.now()
        # The clock is rounded to a tenth of a second.
        return min(timeout, left + 0.1) if left > 0 else 0

    def _review(self) -> None:
        """After each round of a sweep that may end itself. A power cut leaves it to the launcher."""
        if rounds := self.position.to_review():
            from kmatrix.agent.stopping.review import in_words, review

            self._record(decision := review(self.journal, self.position, rounds))
            if text := in_words(decision, self.position):
                self.kernel.say(text)

    def _next_jump(self, facts: Facts, finished: Attempt | None = None, *, woken: bool = False) -> Jump:
        """Any other step is taken here, and does not return."""
        self._review()
        step = next_step(self.position, self.limits, self.kernel.now(), facts, finished, woken=woken)
        if isinstance(step, Reset):
            self._reset(step.reason)
        if isinstance(step, Halt):
            self._halt(step.reason)
        return step

    def _attempt(self, jump: Jump, source: str, call: KexecCall, start: Started) -> Attempt:
        now = self.kernel.now()
        token, early = _token(start, self.journal.end, now), jump.cell == self._never_came_up
        progress = self.position.progress
        return Attempt(
            jump.round, jump.cell, token, source, call, progress, start, now, jump.via_launcher, early
        )

    def _jump(self, jump: Jump, source: str, calls: tuple[KexecCall, ...], start: Started) -> NoReturn:
        cell, refusals = self.plan.cells[jump.cell], {}
        name = "the launcher" if jump.via_launcher else cell.name
        self.kernel.say(_heading(self.position, jump.round, cell))
        extra = []
        if jump.via_launcher:
            self.kernel.say(f"  by way of the launcher: {jump.via_launcher}")
            cell, extra = _launcher(self.plan), [f"{PASSING}=1", "panic=2", "oops=panic"]
        elif jump.cell == self._never_came_up:
            self.kernel.say(
                "  the last try never came up: watch the screen or the serial port for its reason"
            )
            extra = self.plan.early_console.split()
        self.disk.check()
        for call in calls:
            attempt = self._attempt(jump, source, call, start)
            parameters = " ".join([*extra, _parameters(attempt, self.journal.end)])
            try:
                self.transitions.load(cell, parameters, call, self.journal.descriptor)
            except Refused as refusal:
                refusals[call] = refusal
                continue
            self._record(attempt)
            self.transitions.jump(cell)
        details = "; ".join(f"{call}: {refusal}" for call, refusal in refusals.items())
        if isinstance(refusals["kexec_file_load"], Untrusted):
            raise Untrusted(f"{name} has no signature that the running kernel trusts ({details})")
        raise Refused(f"{name} could not be loaded ({details})")

    def _record(self, record: Record) -> None:
        if isinstance(record, Arrived | Measured | Ended) and self.position.pending:
            record = replace(record, token=self.position.pending.token)
        self.journal.append(record, keep_free=_ROOM_TO_STOP)
        self.position = self.position.after(record)

    def _fail(self, reason: str, log: str, *, final: bool = False) -> None:
        self._record(Ended("failed", reason, shorten(log, LATER_LOG), self.kernel.now(), final=final))

    def _reset(self, reason: str) -> NoReturn:
        # The report counts these, and a host has only the journal to tell it that it may launch again.
        with contextlib.suppress(OSError, Full):
            self.journal.append(Stopped(words.RESET + reason, reset=True))
        self.kernel.say(f"resetting: {reason}")
        self.transitions.reset()

    def _halt(self, reason: str) -> NoReturn:
        position, saved = self.position, not reason
        if reason:
            with contextlib.suppress(OSError, Full):
                self.journal.append(Stopped(reason))
                saved = True
            self.kernel.say(words.STOPPED + reason)
        else:
            if position.ending:
                self.kernel.say(f"it has {position.ending}")
            self.kernel.say(f"{words.COMPLETE}: {position.finished} of {position.total} boots finished")
        self.transitions.finish(saved=saved)


def _launcher(plan: Plan) -> Cell:
    assert plan.launcher
    return Cell(LAUNCHER, "", KernelInfo(""), plan.launcher, watchdogs=plan.launcher_watchdogs)


def _parameters(attempt: Attempt, offset: int) -> str:
    return f"kmatrix.token={attempt.token} kmatrix.at={offset}"


def _first_call(facts: Facts, position: Position, lost: Attempt | None) -> KexecCall:
    """Each retry takes the other system call."""
    if lost:
        return _OTHER_CALL[lost.call]
    # kexec_file_load is the surer call, above all on UEFI. It also hashes the next kernel's memory twice,
    # which under emulation is half of a hop.
    call: KexecCall = "kexec_load" if facts.virtual and facts.firmware == "bios" else "kexec_file_load"
    return _OTHER_CALL[call] if (position.progress.retries + position.progress.idle_starts - 1) % 2 else call


def _calls(first: KexecCall, facts: Facts) -> tuple[KexecCall, ...]:
    """Lockdown bars kexec_load, which checks no signature."""
    return ("kexec_file_load",) if facts.lockdown else (first, _OTHER_CALL[first])


def _token(*unique: object) -> str:
    """On kernels from 4.14 to 5.3, getrandom can block for minutes. The device never does."""
    with open("/dev/urandom", "rb", buffering=0) as random:
        return hashlib.sha256(random.read(16) + repr(unique).encode()).hexdigest()[:16]


def _heading(position: Position, number: int, cell: Cell) -> str:
    progress, remaining = position.progress, position.remaining
    heading = f"boot {position.total - remaining + 1} of {position.total}: {cell.name}, round {number + 1}"
    if progress.retries:
        heading += f", retry {progress.retries}"
    if (seconds := position.seconds_left) is not None:
        heading += f", {'at most' if position.until_settled else 'about'} {words.duration(seconds)} left"
    return heading


def _loss(plan: Plan, attempt: Attempt, crash_log: str, facts: Facts) -> str:
    _, panicked, cause = crash_log.rpartition("Kernel panic - not syncing: ")
    cause = cause.partition("\n")[0][:200]
    fate = f"the kernel panicked: {cause}" if panicked else "the machine hung, reset or lost power"
    if plan.installed:
        fate = "the machine panicked, hung, reset or lost power"
    elif facts.lockdown:
        fate = (
            "the machine panicked, hung, reset or lost power; under lockdown a panic's messages are not kept"
        )
    way = f"{attempt.source}{' by way of the launcher' * bool(attempt.via_launcher)} by {attempt.call}"
    early = _EARLY * attempt.early_console
    return f"{fate} (entered from {way}){early}"
