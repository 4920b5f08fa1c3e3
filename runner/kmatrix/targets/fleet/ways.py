"""On a host: `launch` and `system` behind one interface. Only this module takes the machine down."""

import contextlib
import os
import time
from dataclasses import replace
from pathlib import Path

from kmatrix.agent.machines.installed import systemd
from kmatrix.agent.machines.installed.state import SystemOptions
from kmatrix.formats.journal import frame
from kmatrix.formats.plan import Plan
from kmatrix.host.errors import Failure
from kmatrix.results.opening import COLLECTED_JOURNAL, open_image
from kmatrix.targets.fleet.messages import HostOptions
from kmatrix.targets.launch import resume_service
from kmatrix.targets.launch.order import Limits
from kmatrix.targets.launch.system import HostSystem
from kmatrix.targets.launch.units import on_host
from kmatrix.targets.system import ending

IMAGE, RESULTS, CACHE = "sweep.img", "results", "cache"
_UNGUARDED = "no watchdog: a hung kernel stays hung until you reset it"


class Way:
    """`journal` is the file that holds it. `run` returns a line for the plan, and warnings."""

    def __init__(self, home: Path) -> None:
        self.home = home

    def tidy(self) -> None:
        with contextlib.suppress(OSError):  # it is someone else's unless it is empty
            on_host(resume_service.ORDER).parent.rmdir()


class ByLaunch(Way):
    @property
    def journal(self) -> Path:
        return self.home / IMAGE

    def adopt(self, hosts: tuple[str, ...]) -> None:
        """The plan of an image that names no hosts gets the fleet's. Nothing has run from this copy yet."""
        with open_image(self.journal, write=True) as journal:
            if journal.plan.hosts:
                return
            later = [entry.record() for entry in journal.entries() if entry.kind is not Plan]
            plan = replace(journal.plan, hosts=hosts)
            data = b"".join(frame(record) for record in (plan, plan, *later) if record)
            os.pwrite(journal.descriptor, data.ljust(journal.end, b"\0"), journal.start)

    def run(self, name: str, options: HostOptions, *, rehearse: bool, dry_run: bool) -> tuple[str, list[str]]:
        from kmatrix.targets.launch.start import launch

        # `launch` would call that one off.
        if resume_service.placed() or ending.under_way():
            hint = "Wait for its end, or run `kmatrix launch --cancel` or `kmatrix system --cancel` there."
            raise Failure("a sweep that is none of this fleet's is under way", hint)
        limits = Limits(
            deadline=_deadline(options),
            resumes=0 if rehearse else options.resumes,
            pause=options.pause or Limits.pause,
            rehearsal=rehearse,
            without_watchdog=options.without_watchdog,
            attended=options.attended,
        )
        found = launch(HostSystem(), self.journal, limits, host=name, confirmed=True, dry_run=dry_run)
        assert found
        return f"the image is {found.storage.describe()}; {_guarded(found.watchdogs)}", []

    def under_way(self) -> bool:
        # A resume is placed until its shutdown has begun, so this is the order to ask in.
        return resume_service.placed() or systemd.stopping()

    def cancel(self) -> None:
        resume_service.cancel(HostSystem())


class BySystem(Way):
    @property
    def journal(self) -> Path:
        return self.home / RESULTS / COLLECTED_JOURNAL

    def adopt(self, hosts: tuple[str, ...]) -> None:
        """The controller has put them into the matrix."""

    def run(self, name: str, options: HostOptions, *, rehearse: bool, dry_run: bool) -> tuple[str, list[str]]:
        from kmatrix.targets.fleet import prepared
        from kmatrix.targets.system.start import start_sweep

        limits = SystemOptions(
            resumes=0 if rehearse else options.resumes,
            pause=options.pause or SystemOptions.pause,
            settle=options.settle,
            busy=options.busy,
            deadline=_deadline(options),
            attended=options.attended,
            rehearsal=rehearse,
            cache=str(self.home / CACHE),
        )
        matrix, built = prepared.load(self.home)
        folder, system = self.journal.parent, HostSystem()
        found = start_sweep(
            system, matrix, folder, limits, host=name, confirmed=True, dry_run=dry_run, built=built
        )
        assert found
        return f"{', '.join(found.releases)}; {_guarded(list(found.guard.names))}", list(found.warnings())

    def under_way(self) -> bool:
        return ending.under_way() or systemd.stopping()

    def cancel(self) -> None:
        if ending.results_folder() == self.journal.parent.resolve():
            ending.cancel(HostSystem())


def way_of(home: Path) -> ByLaunch | BySystem:
    return ByLaunch(home) if (home / IMAGE).exists() else BySystem(home)


def _deadline(options: HostOptions) -> float | None:
    return time.time() + options.deadline if options.deadline else None


def _guarded(watchdogs: list[str]) -> str:
    return f"watchdog {', '.join(watchdogs)}" if watchdogs else _UNGUARDED
