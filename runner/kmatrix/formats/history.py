"""A journal read whole: the plan, and what became of each attempt."""

from dataclasses import dataclass, replace

from kmatrix.formats.facts import Facts
from kmatrix.formats.journal import Journal
from kmatrix.formats.mitigations import State
from kmatrix.formats.plan import Cell, Plan
from kmatrix.formats.progress import Position
from kmatrix.formats.records import (
    Arrived,
    Attempt,
    Ended,
    Launched,
    Measured,
    Record,
    Started,
    Status,
    Stopped,
)

NEVER_ARRIVED = (
    "it was launched, but the launcher left no record. The jump failed, or the launcher could not reach "
    "the image or found it changed; only the console tells which"
)


@dataclass(frozen=True)
class Visit:
    """One attempt to boot a cell. `attempt.token` tells it from every other, in any journal.

    `host` is the name that the image was assigned, or else made from the machine's identity. A second
    machine in one journal never shares the first one's.
    """

    host: str
    cell: Cell
    attempt: Attempt
    arrived: Arrived | None = None
    measured: tuple[Measured, ...] = ()
    ended: Ended | None = None

    @property
    def status(self) -> Status:
        """A boot whose proof was lost to damage cannot count as verified."""
        if not self.ended:
            return "failed"
        return "unverified" if self.ended.status == "ok" and not self.arrived else self.ended.status

    @property
    def reason(self) -> str:
        if not self.ended:
            return "no outcome yet: it is still running, or the machine stopped during it"
        return self.ended.reason or ("" if self.arrived else "the record of its state is damaged")

    @property
    def facts(self) -> Facts | None:
        return self.arrived.facts if self.arrived else None

    @property
    def states(self) -> dict[str, State]:
        return self.arrived.states if self.arrived else {}

    @property
    def log(self) -> str:
        return "".join(part.log for part in (self.arrived, *self.measured, self.ended) if part)


@dataclass(frozen=True)
class History:
    """`damaged` holds the offsets of dropped records. `stopped` says why an unfinished sweep stopped."""

    position: Position
    visits: tuple[Visit, ...]
    damaged: tuple[int, ...] = ()
    stopped: str = ""

    @property
    def plan(self) -> Plan:
        return self.position.plan

    @property
    def complete(self) -> bool:
        return self.position.next_boot() is None

    def remarks(self) -> list[str]:
        """What a reader has to know about the sweep as a whole."""
        progress, cells = self.position.progress, self.plan.cells
        remarks = [f"a torn or damaged record at byte {at} of the journal was dropped" for at in self.damaged]
        remarks += [f"{cells[cell].name} never finished and was set aside" for cell in progress.set_aside]
        remarks += [
            f"{cells[boot % len(cells)].name} was given up in round {boot // len(cells) + 1}"
            for boot in progress.given_up
        ]
        if len({visit.attempt.start.machine for visit in self.visits}) > 1:
            remarks.append("the image moved to another machine mid-sweep; each counts as a host of its own")
        if not self.complete:
            remarks.append(
                f"the sweep is unfinished, with {self.position.finished} of {self.position.total} boots done"
                + (f": {self.stopped}" if self.stopped else "")
            )
        return remarks


def read_history(journal: Journal) -> History:
    plan = journal.plan
    position = Position.start(plan)
    visits: list[Visit] = []
    damaged, stopped, open_visit = [], "", False
    for entry in journal.entries():
        record = entry.record(plan)
        if record is None:
            damaged.append(entry.offset)
            continue
        if isinstance(record, Attempt):
            first = (visits[0].attempt if visits else record).start.machine
            visits.append(Visit(_host(record, first), plan.cells[record.cell], record))
            open_visit = True
        elif isinstance(record, Arrived) and open_visit and not _belongs(record, visits[-1]):
            open_visit = False
        elif position.pending and open_visit:
            visits[-1] = _with(visits[-1], record)
        if isinstance(record, Started | Stopped):
            stopped = record.reason if isinstance(record, Stopped) else ""
        if isinstance(record, Launched):
            stopped = NEVER_ARRIVED
        position = position.after(record)
    return History(position, tuple(visits), tuple(damaged), stopped)


def _host(attempt: Attempt, first_machine: str) -> str:
    name, machine = attempt.progress.host, attempt.start.machine
    return name if name and machine == first_machine else f"{name or 'host'}-{machine[:6]}"


def _belongs(arrived: Arrived, visit: Visit) -> bool:
    """Damage can take one boot's end together with the next one's attempt."""
    _, _, token = arrived.facts.cmdline.rpartition("kmatrix.token=")
    return not visit.arrived and (token == arrived.facts.cmdline or token.startswith(visit.attempt.token))


def _with(visit: Visit, record: Record) -> Visit:
    match record:
        case Arrived():
            return replace(visit, arrived=record)
        case Measured():
            return replace(visit, measured=(*visit.measured, record))
        case Ended():
            return replace(visit, ended=record)
    return visit
