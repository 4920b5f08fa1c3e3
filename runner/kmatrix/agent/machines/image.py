"""The real machine, as seen from the initramfs of an image that firmware booted."""

import os
import time
from dataclasses import replace
from typing import NoReturn

from kmatrix.agent.machine import Stop
from kmatrix.agent.machines import disks
from kmatrix.agent.sweep import Sweep
from kmatrix.agent.workloads.run import Place, run_workload
from kmatrix.formats.journal import LATER_LOG, Journal, shorten
from kmatrix.formats.plan import Cell, Plan, Settings
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Facts, KexecCall, Measured
from kmatrix.formats.workloads import Result, Workload
from kmatrix.linux import crash_area, drivers, facts, kernel_log, kexec, programs, sensors, sysfs, tuning, x86
from kmatrix.linux.drivers import WATCHDOGS
from kmatrix.linux.tunables import Tunables
from kmatrix.linux.watchdog import Watchdog

# Seconds without a new device, after which the launcher takes it that no second copy is about to appear.
_QUIET_TIME = 2.5


class Linux:
    """`Machine` describes the methods. `open_disk` comes first."""

    def __init__(self, settings: Settings, *, launcher: bool) -> None:
        self.settings, self.launcher = settings, launcher
        self.disk_path, self.disk = "", -1
        self.watchdog = Watchdog(settings.watchdog, self._overdue)
        self.drivers = drivers.Drivers()
        self._log = kernel_log.Reader()
        self._sysctls_taken: tuple[str, ...] = ()
        self._tunables: Tunables | None = None
        self._spoilt = ""  # why no further workload can count in this boot
        # A cell is told of the crash area only after the launcher has checked it.
        self._crash_area = (
            kernel_log.crash_area_usable() if launcher else "ramoops.mem_size" in sysfs.parameters()
        )
        sysfs.write("/proc/self/oom_score_adj", "-1000")
        kernel_log.show_progress()

    def open_disk(self, wanted: disks.Wanted) -> int:
        self.watchdog.allow(self.settings.disk_wait)
        ramoops = ["ramoops"] if self._crash_area and not self.launcher else []
        drivers.load_ipmi_watchdog()
        drivers.load(*ramoops, "msr", *self.settings.modules)
        if self.launcher:
            x86.restore_microcode_defaults(sysfs.cpus("online"))
        else:
            # The last kernel's timer is running, and a disk controller may take minutes to probe.
            self.drivers.load_watchdogs()
            self.watchdog.arm()
        self.disk_path = self.find_disk(wanted)
        try:
            self.disk = os.open(self.disk_path, os.O_RDWR)
        except OSError as error:
            raise Stop(
                f"cannot write to {self.disk_path}: {error.strerror}. Is it write-protected?"
            ) from None
        self.watchdog.allow(0)
        return self.disk

    def sweep(self, journal: Journal, position: Position) -> Sweep:
        return Sweep(self, journal, position)

    def find_disk(self, wanted: disks.Wanted) -> str:
        """A cell's token proves its disk at once. The launcher has to rule out a second copy."""
        verdicts: dict[str, bool] = {}
        began = last_news = last_word = time.monotonic()
        while True:
            if news := self.discover():
                last_news = time.monotonic()
            for path in set(disks.present()) - set(verdicts):
                if (verdict := disks.holds(path, wanted)) is not None:
                    verdicts[path], last_news = verdict, time.monotonic()
            copies, now = sorted(filter(verdicts.get, verdicts)), time.monotonic()
            settled = now - last_news > _QUIET_TIME if self.launcher and disks.may_be_late() else not news
            if (copies and settled) or now - began > self.settings.disk_wait:
                return disks.choose(copies, sorted(verdicts), self.settings.disk_wait)
            if now - last_word > 10 and not copies:
                self.say("waiting for the disk")
                last_word = now
            time.sleep(0 if news else 0.1)

    def discover(self) -> bool:
        """Load the drivers of new devices, if there are any."""
        news = self.drivers.load_new()
        if news and not self.launcher:
            self.watchdog.arm()
        return news

    def say(self, message: str) -> None:
        kernel_log.say(message)

    def now(self) -> float:
        return round(time.time(), 1)

    def facts(self, cell: Cell | None = None) -> Facts:
        return replace(
            facts.read_facts(cell.sysctls if cell else ()),
            watchdog=", ".join(self.watchdog.names),
            sysctls_taken=self._sysctls_taken,
            handed_to_init=facts.handed_to_init(),
        )

    def identity(self) -> str:
        return facts.machine_identity(self.facts())

    def locked_down(self) -> bool:
        programs.run("mount", "-t", "securityfs", "securityfs", "/sys/kernel/security")
        return facts.locked_down(sysfs.read("/sys/kernel/security/lockdown"))

    def arm(self) -> None:
        self.watchdog.arm()
        if not self.watchdog.names:
            self.say("warning: this machine has no watchdog, so a hung kernel stays hung until it is reset")

    def prepare(self, plan: Plan, cell: Cell) -> None:
        drivers.load_for_cpu()
        self.discover()
        if any(workload.pack for workload in plan.workloads):
            drivers.load("loop", "squashfs")
        if plan.scratch:
            drivers.load("loop", "ext4")
        programs.run("ip", "link", "set", "lo", "up")
        self._sysctls_taken = tuning.apply(self.settings, cell.sysctls)
        tuning.wait_for_clocksource()

    def log(self) -> str:
        return self._log.new()

    def crash_log(self) -> str:
        return kernel_log.crash_log() if self._crash_area else ""

    def measure(self, plan: Plan, workload: Workload) -> Measured:
        if self._spoilt:
            return Measured(Result(workload.name, error=self._spoilt))
        more_to_come = workload.name != plan.workloads[-1].name
        if more_to_come and not self._tunables:
            self._tunables = Tunables()
        self.watchdog.allow(workload.allowance)
        before = sensors.read()
        with kernel_log.silence():
            result = run_workload(workload, Place(self.disk_path, plan.scratch, self.settings.pin))
        readings = sensors.between(before, sensors.read())
        self.watchdog.allow(0)
        changed, left = self._tunables.put_back() if self._tunables and more_to_come else ([], [])
        if left:
            self._spoilt = f"it was not run: {workload.name} changed {_some(left)}, which cannot be put back"
        elif changed:
            result = replace(result, notes=result.notes | {"restored": f"it had changed {_some(changed)}"})
        return Measured(result, readings, shorten(self.log(), LATER_LOG))

    def wake_cpus(self) -> None:
        tuning.wake_cpus()

    def carried_parameters(self) -> list[str]:
        """What was learnt of this machine, for the next kernel's command line."""
        return [*kexec.acpi_parameters(), *(crash_area.PARAMETERS if self._crash_area else ())]

    def load(self, cell: Cell, parameters: str, call: KexecCall) -> None:
        self.watchdog.allow(0)
        kexec.load(self.disk, cell.boot, " ".join([*self.carried_parameters(), parameters]), call)

    def jump(self, cell: Cell) -> NoReturn:
        self.watchdog.leave(running=cell.watchdogs)
        refusal = kexec.execute()
        self.watchdog.arm()
        raise refusal

    def reset(self) -> NoReturn:
        # The reset clears a chipset's watchdog. A management controller's would count on.
        self.watchdog.leave(running=set(WATCHDOGS) - {"IPMI"})
        programs.run("reboot", "-f")
        self._wait_for_ever()

    def finish(self, *, saved: bool) -> NoReturn:
        """A reason that is not in the journal stays on the screen. A virtual machine's console is kept."""
        self.watchdog.leave()
        if saved or self.facts().virtual:
            programs.run("poweroff", "-f")
        self._wait_for_ever()

    def _wait_for_ever(self) -> NoReturn:
        self.watchdog.allow(float("inf"))
        while True:
            time.sleep(3600)

    def _overdue(self) -> None:
        self.say("the agent is stuck")
        # Until the launcher has armed a watchdog, its start is not on record, and a reset could be a loop.
        if not self.launcher or self.watchdog.names:
            sysfs.write("/proc/sysrq-trigger", "b")
            programs.run("reboot", "-nf")


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
