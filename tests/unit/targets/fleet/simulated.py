"""A fleet inside this process, on a clock of its own: the real controller, and the real program of a host.

Only Ansible, the parcel's archive and the shutdown are made up.
"""

import contextlib
import io
import shutil
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

from kmatrix.cli import fleet as command
from kmatrix.cli.main import main
from kmatrix.formats.encoding import codec
from kmatrix.host.errors import Failure
from kmatrix.targets.fleet import control, folder, on_host, playbook, ways
from kmatrix.targets.fleet.messages import Answer, FleetOrder
from tests.unit.targets.fleet import fake_launch
from tests.unit.targets.fleet.stand_ins import make_image

BOOT = 100


class Killed(BaseException):
    """Nothing in the controller catches it."""


class Machine(ways.ByLaunch):
    """`refuses` has the deeds that it refuses, and `hangs` those from which it does not come back. One that
    `resumes` shows itself after its first boot, and is away again for the rest."""

    def __init__(self, fleet, path):
        super().__init__(path / "kmatrix-fleet")
        path.mkdir()
        self.fleet, self.deeds, self.refuses, self.hangs = fleet, [], (), ()
        self.back, self.resume, self.resumes, self.error, self.reachable = 0, None, False, "", True

    def run(self, name, options, *, rehearse, dry_run):
        deed = "check" if dry_run else "rehearse" if rehearse else "start"
        if deed in self.refuses:
            raise Failure("no watchdog is to be seen", "Load its driver.")
        self.deeds.append(deed)
        self.fleet.deeds.append(f"{deed} {name}")
        if not dry_run:
            self._leave(name, 1 if rehearse or self.resumes else None)
            self.back = float("inf") if deed in self.hangs else self.back
            self.resume = (self.back + BOOT, name) if self.resumes and not rehearse else None
            self.fleet.most_down = max(
                self.fleet.most_down, sum(m.down for m in set(self.fleet.machines.values()))
            )
        return "made up", []

    def _leave(self, name, boots):
        fake_launch.boot(self.journal, name, boots, self.error)
        self.back, self.resume = self.fleet.now + BOOT * (boots or 6), None

    @property
    def down(self):
        return self.fleet.now < self.back or bool(self.resume)

    def answers(self):
        if self.resume and self.fleet.now >= self.resume[0]:
            self._leave(self.resume[1], None)
        return self.reachable and self.fleet.now >= self.back

    def under_way(self):
        return self.down

    def cancel(self):
        self.resume = None

    def tidy(self):
        pass

    def files(self):
        return [path.name for path in self.home.parent.iterdir()]


class Fleet:
    """Also stands for `Playbook`. `during` is called before and after each host's part of a step.

    The `report` takes longer than all the rest, so it is made only on demand.
    """

    def __init__(self, path, monkeypatch, names="abc", report=False):
        self.path, self.image, self.results = path, make_image(path / "sweep.img"), path / "results"
        self.machines = {name: Machine(self, path / f"machine{at}") for at, name in enumerate(names)}
        self.now, self.deeds, self.most_down, self.during = 0.0, [], 0, lambda step, name: None
        self.cut_off = ()
        clock = SimpleNamespace(
            time=self._time, monotonic=self._time, sleep=self._sleep, strftime=time.strftime
        )
        monkeypatch.setattr(control, "time", clock)
        monkeypatch.setattr(
            control, "make_parcel", lambda source, told, path: path.write_bytes(codec.encode(told))
        )
        monkeypatch.setattr(playbook, "Playbook", self._open)
        monkeypatch.setattr(ways, "way_of", lambda home: self._machine)
        if not report:
            monkeypatch.setattr(command, "_report", lambda folder: True)
        for name in ("fsync", "fdatasync", "sync"):
            monkeypatch.setattr(f"os.{name}", lambda *descriptor: None)
        monkeypatch.setenv("XDG_CACHE_HOME", str(path / "cache"))
        self._monkeypatch = monkeypatch

    def _time(self):
        return self.now

    def _sleep(self, seconds):
        self.now += seconds
        assert self.now < 100_000, "it would wait for ever"

    def _open(self, inventories, options, results):
        self.private = results / ".fleet"
        return self

    def hosts(self, limit):
        return limit.split(",") if limit else list(self.machines)

    def run(self, step, names):
        answers = {}
        for name in names:
            self.during(step, name)
            self._machine = self.machines[name]
            answers[name] = Answer(error="No route to host", reached=False)
            if self._machine.answers():
                try:
                    told = self._do(step, name, self._machine.home)
                except Failure as failure:
                    told = Answer(error=f"{failure}\n{failure.hint}", refusal=True)
                answers[name] = answers[name] if step in self.cut_off else told
            self.during(step, name)
        return answers

    def _do(self, step, name, home):
        """As the playbook's tasks of that tag."""
        order = codec.decode(FleetOrder, (self.private / "order.json").read_bytes())
        there, fetched = (
            on_host.Installation(home, order, name),
            self.private / f"fetched/{folder._digest(name)}.zip",
        )
        if step == "install":
            home.mkdir()
            shutil.copy(self.private / "parcel.tar.gz", home / on_host.CONTENTS)
            shutil.copy(self.image, home / ways.IMAGE)
            return there.adopt()
        if not home.exists():
            return Answer("bare", boot=str(home))
        if step == "collect":
            answer = there.pack()
            fetched.parent.mkdir(exist_ok=True)
            fetched.write_bytes((home / "results.zip").read_bytes()[:-30])
            self.during("fetch", name)
            shutil.copy(home / "results.zip", fetched)
            return answer
        if step == "remove":
            answer = there.remove() if fetched.exists() else there.withdraw()
            shutil.rmtree(next(home.parent.iterdir()))
            return answer
        return replace(getattr(there, step)(), boot=str(home))

    def command(self, *options, typed=None, results=None):
        """Gives the exit status, and all that was printed with its line breaks undone."""
        said = io.StringIO()
        self._monkeypatch.setattr(
            sys, "stdin", SimpleNamespace(isatty=lambda: bool(typed), readline=lambda: typed)
        )
        source = [] if "--cancel" in options else [self.image]
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            status = main(
                ["fleet", *map(str, (*source, "-i", "inventory", "-o", results or self.results, *options))]
            )
        return status, " ".join(said.getvalue().split())

    def kill_at(self, wanted, *options):
        """Runs the command until `wanted` holds of a moment. Returns whether it ever did."""

        def during(step, name):
            if wanted(step, name):
                raise Killed

        self.during = during
        try:
            self.command(*options)
        except Killed:
            return True
        finally:
            self.during = lambda step, name: None
        return False

    def collected(self):
        return sorted(path.parent.name for path in self.results.glob("hosts/*/journal.bin"))

    def left_behind(self):
        return [name for name, machine in self.machines.items() if machine.files()]
