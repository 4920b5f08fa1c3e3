"""The real machine, as seen from an image that the host's own system jumped into."""

import re
import time
from dataclasses import replace
from typing import NoReturn

from kmatrix.agent.machine import Stop
from kmatrix.agent.machines import disks, host_disks
from kmatrix.agent.machines.image import Linux
from kmatrix.agent.machines.launched_sweep import DEADLINE, LaunchedSweep
from kmatrix.formats import codec, secrets
from kmatrix.formats.journal import Journal
from kmatrix.formats.launch import LAUNCH_INFO, LAUNCHED_PARAMETERS, LaunchInfo, Location
from kmatrix.formats.plan import Cell, Plan, Settings
from kmatrix.formats.progress import Position
from kmatrix.formats.records import KexecCall, Measured
from kmatrix.formats.workloads import Workload
from kmatrix.linux import kexec, programs, sysfs, x86
from kmatrix.linux.block import md


class LaunchedMachine(Linux):
    def __init__(self, settings: Settings, *, launcher: bool) -> None:
        super().__init__(settings, launcher=launcher)
        self.launch_info = codec.decode(LaunchInfo, sysfs.read(LAUNCH_INFO).encode())

    def sweep(self, journal: Journal, position: Position) -> LaunchedSweep:
        return LaunchedSweep(self, journal, position, self.launch_info)

    def find_disk(self, wanted: disks.Wanted) -> str:
        launch_info = self.launch_info
        self.watchdog.arm()
        copies = self._wait_for_disks()
        proofs = [launch_info.mark]
        if self.launcher:
            x86.clear_speculation_controls(sysfs.cpus("online"))
            proofs.append(launch_info.writable)
            # Even a slow disk reads 10 MB a second.
            self.watchdog.allow(len(copies) * sum(area.size for area in launch_info.writable.areas) / 10e6)
        try:
            path = host_disks.attach(copies, proofs)
        except OSError as error:
            raise Stop(f"this kernel cannot reach the image on {', '.join(copies)}: {error}") from None
        if not disks.holds(path, wanted):
            raise Stop(f"{path} does not hold this sweep's journal. Nothing was written")
        if self.launcher:
            self.say(f"the image is on {' and '.join(copies)}")
            self.say(f"watchdogs: {', '.join(self.watchdog.names) or 'none'}")
        return path

    def _wait_for_disks(self) -> dict[str, Location]:
        give_up = time.monotonic() + self.settings.disk_wait
        while True:
            if self.discover() and time.monotonic() < give_up:
                # A reset leads to the host and not back here, so the launcher too is watched from the start.
                self.watchdog.arm()
                continue
            try:
                return host_disks.search(self.launch_info, host_disks.devices())
            except Stop:
                if time.monotonic() > give_up:
                    raise
            time.sleep(0.2)

    def crash_log(self) -> str:
        return log_lines(super().crash_log())

    def measure(self, plan: Plan, workload: Workload) -> Measured:
        left = self.launch_info.deadline - time.time() if self.launch_info.deadline else float("inf")
        if left > 0:
            measured = super().measure(plan, replace(workload, timeout=min(workload.timeout, left)))
            md.check_whole()
            if not measured.result.error or time.time() < (self.launch_info.deadline or float("inf")):
                return measured
        raise Stop(DEADLINE)

    def load(self, cell: Cell, parameters: str, call: KexecCall) -> None:
        md.check_whole()
        self.watchdog.allow(0)
        boot = replace(cell.boot, cmdline=" ".join([*self.launch_info.parameters, cell.boot.cmdline]))
        parameters = " ".join([*self.carried_parameters(), *LAUNCHED_PARAMETERS, parameters])
        kexec.load(self.disk, boot, parameters, call, first=self.launch_info.as_archive())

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
