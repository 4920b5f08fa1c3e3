"""The controller. It keeps nothing that the hosts can tell it again, so it may be killed at any moment."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from kmatrix.formats.text.words import counted
from kmatrix.host.console import confirm, say, warn
from kmatrix.host.errors import BadInput, Failure
from kmatrix.targets.fleet import hosts
from kmatrix.targets.fleet.folder import FleetFolder
from kmatrix.targets.fleet.hosts import AGAIN, DOWN, FleetHost, Stage
from kmatrix.targets.fleet.messages import Answer, Contents, HostOptions
from kmatrix.targets.fleet.parcel import make_parcel
from kmatrix.targets.fleet.playbook import Playbook, Step
from kmatrix.targets.fleet.source import SweepSource

_MOST_TRIES = 3
_CANCEL_PATIENCE = 3600


@dataclass(frozen=True)
class FleetOptions:
    """`poll` is the seconds between two looks, and `patience` those for which a host may be silent."""

    on_hosts: HostOptions
    most_down: int | None = None
    rehearse: bool = True
    poll: float = 30
    patience: int | None = None
    confirmed: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class FleetPlan:
    """`rehearsal` is the name of the host that goes first, if one does."""

    source: SweepSource
    hosts: Sequence[FleetHost]
    options: FleetOptions
    rehearsal: str
    patience: float


class Controller:
    """The folder has to be taken. `sweep` and `cancel` return the hosts as they were left."""

    def __init__(
        self, playbook: Playbook, folder: FleetFolder, names: Sequence[str], options: FleetOptions
    ) -> None:
        self._playbook, self._folder, self._options = playbook, folder, options
        self._source: SweepSource | None = None
        self._shown: dict[str, str] = {}
        self._hosts: dict[str, FleetHost] = {}
        memory, now = folder.memory, time.time()
        started, lost, tidy = set(memory.started), set(memory.lost), set(memory.tidy)
        for name in names:
            host = FleetHost(
                name, Stage.LOST if name in lost else Stage.BARE, heard=now, started=name in started
            )
            if folder.take_in(name):
                host = replace(host, stage=Stage.COLLECTED, started=True, installed=name not in tidy)
            # Once its sweep is over, the machine has nothing left by which to tell.
            if memory.twins.get(name) in started:
                host = hosts.twin(host, memory.twins[name])
            self._hosts[name] = host
        self._remember()
        folder.write_order(options.on_hosts)

    def sweep(self, source: SweepSource, show: Callable[[FleetPlan], object]) -> list[FleetHost]:
        """`show` gets the plan before the question."""
        self._source, options = source, self._options
        self._check_same(source)
        self._first_look()
        # It may have found hosts that the playbook has started by itself.
        self._check_same(source)
        self._folder.remember(source=source.digest)
        asks = not (options.confirmed or options.dry_run)
        if asks and self._at(Stage.BARE, Stage.READY) and not sys.stdin.isatty():
            raise BadInput(
                "there is no terminal to ask on", "Add --yes to shut the hosts down, or --dry-run."
            )
        self._check(source)
        try:
            self._agree(source, show)
        except (Failure, KeyboardInterrupt):
            self._clear(self._at(Stage.READY, Stage.REFUSED))
            raise
        if not options.dry_run:
            self._see_through()
        self._clear(self._at(Stage.READY, Stage.REFUSED, Stage.WITHHELD, Stage.COLLECTED))
        if self._at(Stage.COLLECTED) == self._all:
            self._folder.parcel.unlink(missing_ok=True)
        return self._all

    def cancel(self) -> list[FleetHost]:
        self._first_look()
        # A controller that was killed may have left half a parcel.
        self._update(replace(host, installed=True) for host in self._at(Stage.BARE))
        self._update(replace(host, stage=Stage.WITHHELD) for host in self._at(Stage.BARE, Stage.READY))
        if self._at(Stage.AWAY):
            say("A host that is away is stopped once it is back. A reset brings it back early.")
        while True:
            self._look(self._at(Stage.RUNNING, Stage.REHEARSED), "cancel")
            self._collect()
            if not self._at(Stage.RUNNING, Stage.AWAY, Stage.OVER):
                break
            time.sleep(self._options.poll)
            self._look(self._at(*DOWN))
        self._clear(self._at(Stage.READY, Stage.WITHHELD, Stage.COLLECTED))
        self._folder.parcel.unlink(missing_ok=True)
        return self._all

    def _agree(self, source: SweepSource, show: Callable[[FleetPlan], object]) -> None:
        options, waiting = self._options, hosts.waiting(self._all)
        if waiting or options.dry_run:
            goes_first = self._rehearses() and not self._at(Stage.RUNNING, Stage.AWAY)
            first = waiting[0].name if goes_first else ""
            show(FleetPlan(source, self._all, options, first, self._patience(source.boots)))
        if waiting and not (options.confirmed or options.dry_run):
            confirm(f"stop every service on {counted(len(waiting), 'host')} and start the sweep")

    def _check_same(self, source: SweepSource) -> None:
        if self._folder.memory.started and self._folder.memory.source != source.digest:
            raise BadInput(
                f"{self._folder.path} holds the sweep of another image or matrix, or of this one as it was",
                "Give the one that it began with, or name a new folder.",
            )

    def _first_look(self) -> None:
        if unknown := self._at(Stage.BARE, Stage.LOST):
            say(f"Looking at {counted(len(unknown), 'host')}")
        memory = self._folder.memory
        if others := sorted(set(memory.started) - set(memory.tidy) - set(self._hosts)):
            warn(f"this leaves out hosts that have begun, and may be down: {', '.join(others)}")
        self._look(unknown)
        self._update(hosts.without_twins(self._all))

    def _check(self, source: SweepSource) -> None:
        """Install what is missing, and have every host that is still to start make a dry run."""
        if not self._at(Stage.BARE, Stage.READY):
            return
        parcel = self._parcel(source)
        outdated = [host for host in self._at(Stage.READY) if host.answer.parcel != parcel.id]
        self._update(
            replace(host, stage=Stage.BARE) if answer.state else hosts.failed(host, answer)
            for host, answer in self._run("remove", outdated)
        )
        self._update(replace(host, installed=True) for host in self._at(Stage.BARE))
        steps: list[tuple[Step, Stage, str]] = [
            ("install", Stage.BARE, "Copying kmatrix and the sweep to"),
            ("check", Stage.READY, "Making a dry run on"),
        ]
        for step, stage, deed in steps:
            if chosen := self._at(stage):
                say(f"{deed} {counted(len(chosen), 'host')}")
            self._update(
                (self._seen(host, answer) for host, answer in self._run(step, chosen)),
                quiet=step == "install",
            )

    def _parcel(self, source: SweepSource) -> Contents:
        """Once a host has begun, the others get the very same, unless that cannot serve them."""
        memory = self._folder.memory
        kept = memory.parcel if memory.started and memory.parcel else Contents("", ())
        names = (host.name for host in self._all if host.stage != Stage.REFUSED)
        square = source.hosts or tuple(dict.fromkeys([*kept.hosts, *names]))
        versions = {host.answer.python for host in self._at(Stage.BARE, Stage.READY) if source.matrix}
        wanted = Contents(kept.id, square, tuple(sorted({*kept.pythons, *versions})))
        if wanted != kept or not self._folder.parcel.exists():
            wanted = replace(wanted, id=os.urandom(6).hex())
            make_parcel(source, wanted, self._folder.parcel)
            self._folder.remember(parcel=wanted)
        return wanted

    def _see_through(self) -> None:
        while True:
            self._judge_rehearsal()
            self._collect()
            self._start()
            if not self._at(Stage.RUNNING, Stage.AWAY, Stage.OVER):
                if hosts.to_start(self._all, self._options.most_down, rehearsed=True):
                    continue
                break
            self._pause()
            self._look([host for host in self._all if hosts.due(host, time.time())])
        self._withhold(
            f"--max-down {self._options.most_down} is used up by hosts that are not back. Bring those back, "
            f"or leave them out with --limit, and {AGAIN}."
        )

    def _judge_rehearsal(self) -> None:
        """One that fails lets no other host go down, until the command is run again."""
        memory = self._folder.memory
        host = self._hosts.get(memory.rehearsing)
        # One that is refused after its start has come back without our folder, as if installed anew.
        if host and host.started and host.stage in (Stage.OVER, Stage.LOST, Stage.REFUSED):
            self._folder.remember(rehearsing="")
            if self._options.rehearse and not memory.rehearsed:
                self._withhold(
                    f"the rehearsal on {host.name} failed. If the fault is that host's own, {AGAIN}, "
                    "which rehearses on the next."
                )

    def _rehearses(self) -> bool:
        """A host that no other follows has no need to."""
        others = self._at(Stage.READY, Stage.RUNNING, Stage.AWAY)[1:] and self._at(Stage.READY)
        return self._options.rehearse and not self._folder.memory.rehearsed and bool(others)

    def _start(self) -> None:
        rehearse = self._rehearses()
        chosen = hosts.to_start(self._all, self._options.most_down, rehearsed=not rehearse)
        # A start that gets no answer has to be taken for a shutdown, and the dry run may be days old.
        self._look([host for host in chosen if host.stage == Stage.READY])
        chosen = [self._hosts[host.name] for host in chosen if self._hosts[host.name].stage == host.stage]
        self._give_way()
        self._update((replace(host, started=True) for host in chosen), quiet=True)
        if chosen and (rehearse or self._folder.memory.rehearsing in (host.name for host in chosen)):
            self._folder.remember(rehearsing=chosen[0].name if rehearse else "")
        if rehearse and chosen:
            say(f"Rehearsing one boot on {chosen[0].name}")
        changed = []
        for host, answer in self._run("rehearse" if rehearse else "start", chosen):
            if answer.state:
                changed.append(self._seen(host, answer))
            elif answer.refusal or host.tries >= _MOST_TRIES:
                changed.append(
                    hosts.failed(replace(host, started=host.started or not answer.refusal), answer)
                )
            else:
                # Only a later look tells whether the shutdown has cut off the answer.
                changed.append(
                    replace(host, stage=Stage.AWAY, started=True, heard=time.time(), tries=host.tries + 1)
                )
        self._update(changed)

    def _collect(self) -> None:
        changed = []
        for host, answer in self._run("collect", self._at(Stage.OVER)):
            if self._folder.take_in(host.name):
                changed.append(replace(host, stage=Stage.COLLECTED))
            elif host.tries < _MOST_TRIES:
                changed.append(replace(host, tries=host.tries + 1))
            else:
                error = f"its results are on its disk, and could not be fetched: {answer.error}"
                changed.append(hosts.failed(host, replace(answer, error=error)))
        self._update(changed)
        self._clear([host for host in changed if host.stage == Stage.COLLECTED])

    def _clear(self, chosen: Sequence[FleetHost]) -> None:
        """Of those, a host keeps its files only if they hold results that are nowhere else."""
        free = [
            host for host in chosen if host.installed and (not host.started or host.stage == Stage.COLLECTED)
        ]
        self._update(replace(host, installed=not answer.state) for host, answer in self._run("remove", free))

    def _withhold(self, why: str) -> None:
        self._update(replace(host, stage=Stage.WITHHELD, trouble=why) for host in hosts.waiting(self._all))

    def _pause(self) -> None:
        until = time.monotonic() + self._options.poll
        while (left := until - time.monotonic()) > 0:
            self._give_way()
            time.sleep(min(left, 1))

    def _give_way(self) -> None:
        if self._folder.cancel_waits:
            raise Failure("`kmatrix fleet --cancel` has taken over")

    def _look(self, chosen: Sequence[FleetHost], step: Step = "look") -> None:
        self._update(self._seen(host, answer) for host, answer in self._run(step, chosen))

    def _seen(self, host: FleetHost, answer: Answer) -> FleetHost:
        memory = self._folder.memory
        patience = self._patience(
            1 if host.name == memory.rehearsing or not self._source else self._source.boots
        )
        return hosts.seen(host, answer, memory.fleet, time.time(), patience)

    def _patience(self, boots: int) -> float:
        if not self._source:
            return self._options.patience or _CANCEL_PATIENCE
        return self._options.patience or self._source.longest_silence(boots, self._options.on_hosts.deadline)

    def _run(self, step: Step, chosen: Sequence[FleetHost]) -> list[tuple[FleetHost, Answer]]:
        answers = self._playbook.run(step, [host.name for host in chosen])
        return [(host, answers[host.name]) for host in chosen]

    @property
    def _all(self) -> list[FleetHost]:
        return list(self._hosts.values())

    def _at(self, *stages: Stage) -> list[FleetHost]:
        return [host for host in self._hosts.values() if host.stage in stages]

    def _update(self, changed: Iterable[FleetHost], *, quiet: bool = False) -> None:
        self._hosts |= {host.name: host for host in changed}
        self._remember()
        news: dict[str, list[str]] = {}
        for host in self._hosts.values():
            if quiet or host.stage in (Stage.BARE, Stage.READY) or self._shown.get(host.name) == host.state:
                continue
            self._shown[host.name] = host.state
            # A host that will not let us in, as for want of a password, only seems to be away.
            why = host.trouble.rpartition("\n")[2] if host.stage == Stage.AWAY else ""
            news.setdefault(host.state + f" ({why})" * bool(why), []).append(host.name)
        for state, names in news.items():
            say(f"{time.strftime('%T')}  {', '.join(names)}: {state}")

    def _remember(self) -> None:
        """What is known of hosts outside this command's --limit stays."""
        memory, ours = self._folder.memory, self._all

        def names(earlier: Iterable[str], holds: Callable[[FleetHost], bool]) -> tuple[str, ...]:
            others = itertools.filterfalse(self._hosts.__contains__, earlier)
            return tuple(sorted([*others, *(host.name for host in ours if holds(host))]))

        twins = {name: first for name, first in memory.twins.items() if name not in self._hosts}
        self._folder.remember(
            rehearsed=memory.rehearsed or any(h.answer.proven and h.installed for h in ours),
            twins=twins | {host.name: host.twin_of for host in ours if host.twin_of},
            started=names(memory.started, lambda host: host.started),
            lost=names(memory.lost, lambda host: host.stage == Stage.LOST),
            tidy=names(memory.tidy, lambda host: host.stage == Stage.COLLECTED and not host.installed),
        )
