"""A journal read whole: the plan, and what became of each attempt."""

import collections
import shlex
from dataclasses import dataclass, field, replace

from kmatrix.formats.counting import Clock, clock_of
from kmatrix.formats.journal import Journal
from kmatrix.formats.mitigations import State
from kmatrix.formats.plan import Cell, Plan
from kmatrix.formats.progress import Position
from kmatrix.formats.records import (
    REQUEUE,
    Arrived,
    Attempt,
    Ended,
    Extended,
    Facts,
    Launched,
    Measured,
    Profiled,
    Record,
    Requeued,
    Reviewed,
    Started,
    Status,
    Stopped,
)
from kmatrix.formats.text import secrets, words
from kmatrix.results import parameters
from kmatrix.stats.sequential import FEWEST_ROUNDS

NEVER_ARRIVED = (
    "it was launched, but the launcher left no record. The jump failed, or the launcher could not reach "
    "the image or found it changed; only the console tells which. `launch --dry-run` says what to try"
)


@dataclass(frozen=True)
class RecordedBoot:
    """One attempt to boot a cell. `attempt.token` tells it from every other, in any journal.

    `host` is the name that the image was assigned, or else made from the machine's identity. A second
    machine in one journal never shares the first one's. `damaged` is whether some of its records are lost.
    `reset` is why the sweep chose to pass through the firmware before it, if it did. Its results are
    without their kept files, which only `collect` needs.
    """

    host: str
    cell: Cell
    attempt: Attempt
    arrived: Arrived | None = None
    measured: tuple[Measured, ...] = ()
    ended: Ended | None = None
    damaged: bool = False
    reset: str = ""
    profiles: tuple[Profiled, ...] = ()

    @property
    def status(self) -> Status:
        """A boot whose proof was lost to damage cannot count as verified."""
        if not self.ended:
            return "failed"
        return "unverified" if self.ended.status == "ok" and not self.arrived else self.ended.status

    @property
    def reason(self) -> str:
        if not self.ended and self.damaged:
            return "its records are torn or damaged"
        if not self.ended:
            return "no outcome yet: it is still running, or the machine stopped during it"
        return self.ended.reason or ("" if self.arrived else "the record of its state is damaged")

    @property
    def facts(self) -> Facts | None:
        return self.arrived.facts if self.arrived else None

    @property
    def clock(self) -> Clock | None:
        """None if it left no record of its CPU. Its figures then never count."""
        return clock_of(self.arrived.facts) if self.arrived else None

    @property
    def states(self) -> dict[str, State]:
        return self.arrived.states if self.arrived else {}

    @property
    def log(self) -> str:
        return "".join(part.log for part in (self.arrived, *self.measured, self.ended) if part)

    @property
    def unknown_parameters(self) -> tuple[str, ...]:
        """Those of the variant's parameters that the kernel itself made no use of."""
        if not self.arrived:
            return ()
        return parameters.unknown(self.cell.parameters, self.arrived.log, self.arrived.facts.handed_to_init)


@dataclass(frozen=True)
class History:
    """`damaged` holds the offsets of dropped records. `stopped` says why an unfinished sweep stopped.

    While the sweep is `running`, the boot in hand is not among the `recorded_boots`. `launched` is the
    latest launch, and `last_step` the latest record that a launch or the agent wrote. `review` is the
    agent's latest, and `extended` is whether rounds were added once there were results to look at. A sweep
    is `waiting` if nothing has started it since it was built, or since it was complete.

    `image` is the path of the image or disk that it was read from, and empty for collected results.
    `of_fleet` is whether those lie in the folder of a fleet, whose hosts keep no image.
    """

    position: Position
    recorded_boots: tuple[RecordedBoot, ...]
    damaged: tuple[int, ...] = ()
    stopped: str = ""
    running: bool = False
    launched: Launched | None = None
    last_step: Record | None = None
    review: Reviewed | None = None
    extended: bool = False
    waiting: bool = False
    image: str = field(default="", compare=False)
    of_fleet: bool = field(default=False, compare=False)

    @property
    def plan(self) -> Plan:
        return self.position.plan

    @property
    def complete(self) -> bool:
        return self.position.next_boot() is None

    @property
    def clocks(self) -> set[Clock]:
        return {boot.clock for boot in self.recorded_boots if boot.clock}

    @property
    def counts_instructions(self) -> bool:
        """Whether any boot did. The journal's seconds are then partly the guest's own."""
        return "instructions" in self.clocks

    @property
    def seconds_left(self) -> float | None:
        return None if self.counts_instructions and not self.complete else self.position.seconds_left

    @property
    def looked_at(self) -> bool:
        """Whether the number of its rounds was not fixed beforehand."""
        until = bool(self.plan.until) and self.position.progress.rounds >= FEWEST_ROUNDS
        return until or self.extended or bool(self.position.progress.ended_by)

    @property
    def missing(self) -> list[tuple[int, int]]:
        """The round and cell of each boot that finished, and whose records are lost in part or whole."""
        whole = {
            _boot(recorded)
            for recorded in self.recorded_boots
            if recorded.status != "failed" and not recorded.damaged
        }
        done = f"{int(self.position.progress.done, 16):b}"[::-1]
        boots = (divmod(boot, len(self.plan.cells)) for boot, bit in enumerate(done) if bit == "1")
        return [boot for boot in boots if boot not in whole and boot[1] not in self.position.progress.skipped]

    @property
    def skipped(self) -> list[Cell]:
        """The cells of a split that the machine has no use for. They are no loss."""
        return [self.plan.cells[cell] for cell in self.position.progress.skipped]

    @property
    def without_image(self) -> str:
        """How to get more boots where there is no image for `extend` and `requeue`. Otherwise empty."""
        if not (self.of_fleet or self.plan.installed):
            return ""
        swept = "fleet" if self.of_fleet else "system"
        return f"sweep the {swept} again into another folder, and report on both with --sequential"

    @property
    def image_argument(self) -> str:
        return shlex.quote(self.image) if self.image else "IMAGE"

    def losses(self) -> list[str]:
        """What is damaged, or was given up."""
        progress, cells = self.position.progress, self.plan.cells
        remarks = [f"a torn or damaged record at byte {at} of the journal was dropped" for at in self.damaged]
        if missing := self.missing:
            boots = words.some([f"{cells[cell].name} in round {number + 1}" for number, cell in missing], 5)
            remedy = self.without_image or f"`kmatrix requeue {self.image_argument}` queues them again"
            remarks.append(f"results are missing for {boots}; {remedy}")
        remarks += [f"{cells[cell].name} never finished and was set aside" for cell in progress.set_aside]
        remarks += [
            f"{cells[boot % len(cells)].name} was given up in round {boot // len(cells) + 1}"
            for boot in progress.given_up
        ]
        return remarks

    def remarks(self) -> list[str]:
        """What a reader has to know about the sweep as a whole."""
        position, remarks = self.position, self.losses()
        if len({recorded.attempt.start.machine for recorded in self.recorded_boots}) > 1:
            remarks.append("the image moved to another machine mid-sweep; each counts as a host of its own")
        done = f"{position.finished} of {position.total} boots done"
        if self.running:
            time = f", about {words.duration(seconds)}" if (seconds := self.seconds_left) else ""
            remarks.append(f"the sweep is running, with {done} and {position.remaining} left{time}")
        elif not self.complete:
            remarks.append(f"the sweep is unfinished, with {done}" + (self.stopped and f": {self.stopped}"))
        return remarks


def read_history(journal: Journal, *, in_use: bool = False) -> History:
    """`in_use` is whether something has the image open in order to run it."""
    plan = journal.plan
    position = Position.start(plan)
    recorded_boots: list[RecordedBoot] = []
    damaged, stopped, reset = [], "", ""
    launched = last_step = review = None
    extended, waiting = False, True
    # The last attempt, until it has an outcome, and whether all has been whole since it.
    token, unbroken = None, False
    for entry in journal.entries():
        match record := entry.record(plan):
            case None:
                damaged.append(entry.offset)
                unbroken = False
                if token is not None:
                    recorded_boots[-1] = replace(recorded_boots[-1], damaged=True)
                continue
            case Attempt() if record.source == REQUEUE:
                token = None
            case Attempt():
                first = (recorded_boots[0].attempt if recorded_boots else record).start.machine
                host, cell = _host(record, first), plan.cells[record.cell]
                recorded_boots.append(RecordedBoot(host, cell, record, reset=reset))
                token, unbroken, reset = record.token, True, ""
            # Damage can take one boot's end together with the next one's attempt. A record from before
            # there were tokens has only its place to show whose it is.
            case Arrived() | Measured() | Ended() if token is not None and (
                record.token == token if record.token else unbroken
            ):
                recorded_boots[-1] = _with(recorded_boots[-1], record)
                token = None if isinstance(record, Ended) else token
            case Ended() if record.log and not record.reason:
                recorded_boots = [_with_later_log(recorded, record) for recorded in recorded_boots]
                continue
            case Profiled() if recorded_boots and record.token == (last := recorded_boots[-1]).attempt.token:
                recorded_boots[-1] = replace(last, profiles=(*last.profiles, record))
            case Reviewed():
                review = record
            case Extended() | Requeued():
                extended |= isinstance(record, Extended) and position.finished > 0
                waiting |= not position.next_boot()
            case Started():
                stopped = ""
            case Stopped():
                stopped = record.reason
                reset = stopped.removeprefix(words.RESET) if record.reset else ""
            case Launched():
                launched, stopped = record, NEVER_ARRIVED
        if isinstance(record, Launched | Started | Attempt | Arrived | Measured | Ended | Stopped):
            last_step, waiting = record, False
        position = position.after(record)
    running = in_use and position.next_boot() is not None
    if running and token is not None:
        # Its last record may be half written just now.
        damaged = damaged[:-1] if recorded_boots.pop().damaged else damaged
    boots = _each_boot_once(recorded_boots)
    return History(
        position, boots, tuple(damaged), stopped, running, launched, last_step, review, extended, waiting
    )


def has_begun(journal: Journal) -> bool:
    """Whether it holds an attempt, or damage that may have been one. It reads no further than that."""
    return any(entry.kind in (Attempt, None) for entry in journal.entries())


def _boot(recorded: RecordedBoot) -> tuple[int, int]:
    return recorded.attempt.round, recorded.attempt.cell


def _each_boot_once(recorded_boots: list[RecordedBoot]) -> tuple[RecordedBoot, ...]:
    """What is left of a damaged boot counts until it has been run again."""
    last = {_boot(recorded): recorded for recorded in recorded_boots if recorded.status != "failed"}
    again = Ended("failed", "some of its records are damaged, so it was run again", blameless=True)
    return tuple(
        each if each.status == "failed" or last[_boot(each)] is each else replace(each, ended=again)
        for each in recorded_boots
    )


def _host(attempt: Attempt, first_machine: str) -> str:
    name, machine = attempt.progress.host, attempt.start.machine
    return name if name and machine == first_machine else f"{name or 'host'}-{machine[:6]}"


def _with(recorded: RecordedBoot, record: Arrived | Measured | Ended) -> RecordedBoot:
    match record:
        case Arrived():
            return replace(recorded, arrived=record)
        case Measured():
            record = replace(record, result=replace(record.result, kept={})) if record.result.kept else record
            return replace(recorded, measured=(*recorded.measured, record))
        case Ended():
            return replace(recorded, ended=record)


def _with_later_log(recorded: RecordedBoot, later: Ended) -> RecordedBoot:
    if not recorded.ended or recorded.attempt.token != later.token:
        return recorded
    return replace(recorded, ended=replace(recorded.ended, log=later.log))


def shortcomings(history: History) -> list[str]:
    """Empty if every boot finished, verified, with all its workloads. Retried losses are forgiven."""
    counts: collections.Counter[str] = collections.Counter()
    for recorded in history.recorded_boots:
        if recorded.status == "unverified":
            counts[f"{recorded.cell.name} is unverified: {recorded.reason}"] += 1
        for result in (measured.result for measured in recorded.measured if recorded.status != "failed"):
            if result.error:
                counts[f"{result.workload} failed on {recorded.cell.name}: {result.error}"] += 1
    position = history.position
    remarks = history.remarks() if position.finished < position.total or history.missing else []
    remarks += [text + (f" ({count} boots)" if count > 1 else "") for text, count in counts.items()]
    return list(map(secrets.masker(history.plan), remarks))
