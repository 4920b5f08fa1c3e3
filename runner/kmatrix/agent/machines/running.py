"""The kernel that the agent runs on, as seen from its initramfs."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace

from kmatrix.agent import registers
from kmatrix.agent.workloads.run import PERF, Place, in_a_child, run_workload
from kmatrix.formats.journal import LATER_LOG, shorten
from kmatrix.formats.plan import Cell, Plan, Settings
from kmatrix.formats.records import Facts, Measured, Profiled
from kmatrix.formats.text.words import some
from kmatrix.formats.workloads import PROFILE_SECONDS, Result, Workload
from kmatrix.linux import facts, kernel_log, kexec, libc, programs, sysfs, tuning
from kmatrix.linux.cpu import msr, sensors
from kmatrix.linux.modules import drivers
from kmatrix.linux.tunables import Tunables
from kmatrix.linux.watchdog import Watchdog


class RunningKernel:
    """`KernelInHand` describes the methods. With `to_host`, a reset does not lead back to the launcher."""

    def __init__(self, settings: Settings, *, launcher: bool, to_host: bool) -> None:
        self.settings, self.launcher, self._to_host = settings, launcher, to_host
        self.watchdog = Watchdog(settings.watchdog, self._overdue)
        self.drivers = drivers.Drivers()
        self._log = kernel_log.Reader()
        self._sysctls_taken: tuple[str, ...] = ()
        self._tunables: Tunables | None = None
        self._spoilt = ""  # why no further workload can count in this boot
        with contextlib.suppress(OSError):
            libc.mount("securityfs", sysfs.real(kexec.SECURITYFS), "securityfs", libc.MS_RDONLY)
        # A cell is told of the crash area only after the launcher has checked it. Lockdown bars both the
        # parameter that tells ramoops its address, and /dev/mem, through which the launcher reads it.
        self.has_crash_area = not kexec.locked_down() and (
            kernel_log.crash_area_usable() if launcher else "ramoops.mem_size" in sysfs.parameters()
        )
        sysfs.write("/proc/self/oom_score_adj", "-1000")
        kernel_log.show_progress()

    def load_first_drivers(self) -> None:
        """Those that have to be there before the search for the disk."""
        self.watchdog.allow(self.settings.disk_wait)
        ramoops = ["ramoops"] if self.has_crash_area and not self.launcher else []
        drivers.load_ipmi_watchdog()
        drivers.load(*ramoops, "msr", *self.settings.modules)
        if not self.launcher:
            # The last kernel's timer is running, and a disk controller may take minutes to probe.
            self.drivers.load_watchdogs()
            self.watchdog.arm()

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

    def facts(self, plan: Plan, cell: Cell | None = None) -> Facts:
        return whole_facts(plan, cell, self.watchdog.names, self._sysctls_taken)

    def identity(self) -> str:
        return facts.machine_identity(facts.read_facts())

    def write_registers(self, changes: Mapping[str, msr.Change]) -> None:
        msr.write(changes)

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
        tuning.bring_up_loopback()
        self._sysctls_taken = tuning.apply(self.settings, cell.sysctls)
        tuning.wait_for_clocksource()

    def log(self) -> str:
        return self._log.new()

    def measure(self, plan: Plan, workload: Workload, disk: str) -> Measured:
        if self._spoilt:
            return Measured(Result(workload.name, error=self._spoilt))
        more_to_come = workload.name != plan.workloads[-1].name
        if more_to_come and not self._tunables:
            self._tunables = Tunables()
        self.watchdog.allow(workload.allowance)
        before = sensors.read()
        with kernel_log.silence():
            result = run_workload(workload, Place(disk, plan.scratch, self.settings.pin))
        readings = sensors.between(before, sensors.read())
        self.watchdog.allow(0)
        changed, left = self._tunables.put_back() if self._tunables and more_to_come else ([], [])
        if left:
            self._spoilt = f"it was not run: {workload.name} changed {some(left)}, which cannot be put back"
        elif changed:
            result = replace(result, notes=result.notes | {"restored": f"it had changed {some(changed)}"})
        return Measured(result, readings, shorten(self.log(), LATER_LOG))

    def profile(self, plan: Plan, workload: Workload, disk: str, seconds: float) -> Profiled:
        from kmatrix.agent.workloads.profile.second_pass import profile

        left = self._tunables.put_back()[1] if self._tunables else []
        if left:
            return Profiled(workload.name, f"a workload changed {some(left)}, which cannot be put back")
        self.watchdog.allow(replace(workload, profile=False).allowance + PROFILE_SECONDS)
        place = Place(disk, plan.scratch, self.settings.pin)
        with kernel_log.silence():
            made = profile(
                workload,
                seconds,
                disk,
                PERF,
                lambda again, sampler: in_a_child(again, lambda: run_workload(again, place, sampler)),
            )
        self.watchdog.allow(0)
        return made

    def wake_cpus(self) -> None:
        tuning.wake_cpus()

    def _overdue(self) -> None:
        self.say("the agent is stuck")
        # Until the launcher has armed a watchdog, its start is not on record, and a reset could be a loop.
        if self._to_host or not self.launcher or self.watchdog.names:
            sysfs.write("/proc/sysrq-trigger", "b")
            programs.run("reboot", "-nf")


def whole_facts(plan: Plan, cell: Cell | None, watchdogs: list[str], sysctls_taken: tuple[str, ...]) -> Facts:
    found = facts.read_facts(cell.sysctls if cell else ())
    return replace(
        registers.with_values(found, plan.rules, *msr.read(registers.to_read(plan.rules, found))),
        watchdog=", ".join(watchdogs),
        sysctls_taken=sysctls_taken,
        handed_to_init=facts.handed_to_init(),
    )
