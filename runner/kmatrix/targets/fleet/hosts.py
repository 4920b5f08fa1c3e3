"""Where each host stands, and which may go down next: pure functions of the hosts' answers and the time."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kmatrix.targets.fleet.messages import Answer

AGAIN = "run the same command again"


class Stage(enum.Enum):
    BARE = "not checked yet"
    READY = "ready"
    RUNNING = "sweeping"
    AWAY = "away"
    REHEARSED = "back from the rehearsal"
    OVER = "back"
    COLLECTED = "collected"
    UNREACHABLE = "unreachable"
    REFUSED = "refused"
    LOST = "not back"
    WITHHELD = "not started"


DOWN = (Stage.RUNNING, Stage.AWAY, Stage.LOST)


@dataclass(frozen=True)
class FleetHost:
    """`answer` is the last in which it told its state. `heard` is the time of that, or when it was first
    missed. `trouble` is what has gone wrong, with what to do. `installed` is whether it may hold files of
    ours, and `tries` counts the orders that it left unanswered."""

    name: str
    stage: Stage = Stage.BARE
    answer: Answer = field(default_factory=Answer)
    heard: float = 0.0
    started: bool = False
    installed: bool = False
    trouble: str = ""
    tries: int = 0
    twin_of: str = ""

    @property
    def state(self) -> str:
        counted = self.stage in (Stage.RUNNING, Stage.OVER) and self.answer.total
        return self.stage.value + (
            f", {self.answer.done} of {self.answer.total} boots done" if counted else ""
        )


def failed(host: FleetHost, answer: Answer) -> FleetHost:
    """For an order that was not carried out."""
    if answer.reached:
        return replace(host, stage=Stage.REFUSED, trouble=f"{answer.error}\nOnce that is mended, {AGAIN}.")
    return replace(
        host, stage=Stage.UNREACHABLE, trouble=f"{answer.error}\nOnce Ansible reaches it, {AGAIN}."
    )


def seen(host: FleetHost, answer: Answer, fleet: str, now: float, patience: float) -> FleetHost:
    """After a look. `patience` is for how many seconds a host that has started may be silent."""
    if not answer.state and not host.started:
        return failed(host, answer)
    if not answer.state:
        if host.stage not in (Stage.AWAY, Stage.LOST):
            return replace(host, stage=Stage.AWAY, heard=now, trouble=answer.error)
        if host.stage == Stage.AWAY and now - host.heard < patience:
            return replace(host, stage=Stage.AWAY, trouble=answer.error)
        trouble = (
            f"{answer.error}\nLook at its console. If it hangs, reset it, which leads to its own system. "
            f"Its results stay on its disk: to get them, {AGAIN}."
        )
        return replace(host, stage=Stage.LOST, trouble=trouble)
    host = replace(host, answer=answer, heard=now, trouble="")
    if answer.state == "bare":
        if host.stage == Stage.BARE and not host.started:
            return host
        return _not_ours(
            host,
            "its folder kmatrix-fleet is gone. Has another controller removed it, or kmatrix_parent changed? "
            "To sweep it anew, name another results folder.",
        )
    if answer.fleet != fleet:
        return _not_ours(
            host,
            "it belongs to a fleet with another results folder. Let that end, or give that folder to "
            "`kmatrix fleet --cancel`. Without it, see what `/opt/kmatrix-fleet/bin/kmatrix` can save there, "
            "and delete /opt/kmatrix-fleet.",
        )
    if answer.name != host.name:
        return twin(host, answer.name)
    stage = Stage[answer.state.upper()]
    return replace(host, stage=stage, installed=True, started=stage != Stage.READY)


def _not_ours(host: FleetHost, trouble: str) -> FleetHost:
    return replace(host, stage=Stage.REFUSED, trouble=trouble, installed=False)


def twin(host: FleetHost, other: str) -> FleetHost:
    trouble = (
        f"it is the same machine as {other}.\nLeave it out with --limit, or correct its address. "
        f"Once {other} has begun, a corrected one needs a new folder."
    )
    return replace(_not_ours(host, trouble), twin_of=other)


def without_twins(hosts: Sequence[FleetHost]) -> list[FleetHost]:
    """Of the bare hosts that are one machine, the first keeps it."""
    first = {host.answer.boot: host.name for host in reversed(hosts) if host.stage == Stage.BARE}
    return [
        twin(host, first[host.answer.boot])
        if host.stage == Stage.BARE and first[host.answer.boot] != host.name
        else host
        for host in hosts
    ]


def waiting(hosts: Sequence[FleetHost]) -> list[FleetHost]:
    """Those that have yet to go down, with the one that has rehearsed first."""
    return [host for stage in (Stage.REHEARSED, Stage.READY) for host in hosts if host.stage == stage]


def to_start(hosts: Sequence[FleetHost], most_down: int | None, *, rehearsed: bool) -> list[FleetHost]:
    """A host that was given up on is still down. But it holds up no other host's rehearsal."""
    room = len(hosts) if most_down is None else most_down - sum(host.stage in DOWN for host in hosts)
    if not rehearsed:
        room = min(room, 1 - sum(host.stage in (Stage.RUNNING, Stage.AWAY) for host in hosts))
    return waiting(hosts)[: max(0, room)]


def due(host: FleetHost, now: float) -> bool:
    """Whether to look at it. One that is measuring is left alone until that boot should be over."""
    rest = host.answer.usual_uptime - host.answer.uptime if host.stage == Stage.RUNNING else 0
    return host.stage in DOWN and now >= host.heard + rest
