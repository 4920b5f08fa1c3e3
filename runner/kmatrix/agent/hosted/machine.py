"""The real machine, as seen from an image that the host's own system jumped into."""

import re
import time
from dataclasses import replace
from typing import NoReturn

from kmatrix.agent import disks, kexec, programs, sysfs, x86
from kmatrix.agent.hosted import md, site
from kmatrix.agent.hosted.sweep import DEADLINE, HostedSweep
from kmatrix.agent.linux import Linux
from kmatrix.agent.machine import Stop
from kmatrix.formats import codec, secrets
from kmatrix.formats.journal import Journal
from kmatrix.formats.launch import HOSTED, TICKET, Site, Ticket
from kmatrix.formats.plan import Cell, Plan, Settings
from kmatrix.formats.progress import Position
from kmatrix.formats.records import KexecCall, Measured
from kmatrix.formats.workloads import Workload


class Hosted(Linux):
    def __init__(self, settings: Settings, *, launcher: bool) -> None:
        super().__init__(settings, launcher=launcher)
        self.ticket = codec.decode(Ticket, sysfs.read(TICKET).encode())

    def sweep(self, journal: Journal, position: Position) -> HostedSweep:
        return HostedSweep(self, journal, position, self.ticket)

    def find_disk(self, wanted: disks.Wanted) -> str:
        ticket = self.ticket
        self.watchdog.arm()
        copies = self._wait_for_disks()
        proofs = [ticket.mark]
        if self.launcher:
            x86.clear_speculation_controls(sysfs.cpus("online"))
            proofs.append(ticket.writable)
            # Even a slow disk reads 10 MB a second.
            self.watchdog.allow(len(copies) * sum(area.size for area in ticket.writable.areas) / 10e6)
        try:
            path = site.attach(copies, proofs)
        except OSError as error:
            raise Stop(f"this kernel cannot reach the image on {', '.join(copies)}: {error}") from None
        if not disks.holds(path, wanted):
            raise Stop(f"{path} does not hold this sweep's journal. Nothing was written")
        if self.launcher:
            self.say(f"the image is on {' and '.join(copies)}")
            self.say(f"watchdogs: {', '.join(self.watchdog.names) or 'none'}")
        return path

    def _wait_for_disks(self) -> dict[str, Site]:
        give_up = time.monotonic() + self.settings.disk_wait
        while True:
            if self.discover() and time.monotonic() < give_up:
                # A reset leads to the host and not back here, so the launcher too is watched from the start.
                self.watchdog.arm()
                continue
            try:
                return site.search(self.ticket, site.devices())
            except Stop:
                if time.monotonic() > give_up:
                    raise
            time.sleep(0.2)

    def last_words(self) -> str:
        return log_lines(super().last_words())

    def measure(self, plan: Plan, workload: Workload) -> Measured:
        left = self.ticket.deadline - time.time() if self.ticket.deadline else float("inf")
        if left > 0:
            measured = super().measure(plan, replace(workload, timeout=min(workload.timeout, left)))
            md.check_whole()
            if not measured.result.error or time.time() < (self.ticket.deadline or float("inf")):
                return measured
        raise Stop(DEADLINE)

    def load(self, cell: Cell, parameters: str, call: KexecCall) -> None:
        md.check_whole()
        self.watchdog.allow(0)
        boot = replace(cell.boot, cmdline=" ".join([*self.ticket.parameters, cell.boot.cmdline]))
        parameters = " ".join([*self.carried_parameters(), *HOSTED, parameters])
        kexec.load(self.disk, boot, parameters, call, first=self.ticket.as_archive())

    def finish(self, *, saved: bool) -> NoReturn:
        self.say("going back to the host's own system")
        self.reset()

    def _overdue(self) -> None:
        self.say("the agent is stuck")
        sysfs.write("/proc/sysrq-trigger", "b")
        programs.run("reboot", "-nf")


def log_lines(text: str) -> str:
    """The host's system has run since the crash, and may have put its own data in the crash area."""
    lines = re.findall(r"^(?:<\d+>)?\[ *\d+\.\d{6}\][ -~]*\n", text, re.MULTILINE)
    return secrets.masked("".join(lines))
