"""The three parts of `agent.machine`, for a system that systemd runs."""

import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NoReturn

from kmatrix.agent import registers
from kmatrix.agent.machines.installed import activity, software, systemd, workloads
from kmatrix.agent.machines.installed.state import ALTERED, STORE, SweepState
from kmatrix.agent.machines.running import whole_facts
from kmatrix.formats.blob import Blob
from kmatrix.formats.journal import LATER_LOG, shorten
from kmatrix.formats.plan import Cell, Plan
from kmatrix.formats.records import Facts, KexecCall, Measured, Profiled
from kmatrix.formats.text import words
from kmatrix.formats.workloads import Workload
from kmatrix.linux import facts, kernel_log, kexec, sysfs, tuning
from kmatrix.linux.cpu import msr, sensors
from kmatrix.linux.errors import Refused, Stop
from kmatrix.linux.modules import drivers
from kmatrix.mitigations import evidence

SERVICE = "kmatrix-system.service"
PANIC_WAIT = 2
# While a workload runs, others may use this part of what a quiet machine may.
_BESIDE = 0.2


class InstalledKernel:
    """`KernelInHand` describes the methods."""

    def __init__(self, state: SweepState, check: Callable[[], None]) -> None:
        self._state, self._check = state, check
        self._log = kernel_log.Reader()
        self._sysctls_taken: tuple[str, ...] = ()
        self._noticed: dict[str, None] = {}

    def say(self, message: str) -> None:
        kernel_log.say(message)

    def now(self) -> float:
        return round(time.time(), 1)

    def facts(self, plan: Plan, cell: Cell | None = None) -> Facts:
        watchdogs = sysfs.children("/sys/class/watchdog")
        running = (path for path in watchdogs if sysfs.read(f"{path}/state") == "active")
        return whole_facts(
            plan, cell, [sysfs.read(f"{path}/identity") for path in running], self._sysctls_taken
        )

    def identity(self) -> str:
        return facts.machine_identity(facts.read_facts())

    def write_registers(self, changes: Mapping[str, msr.Change]) -> None:
        _note_alteration()
        msr.write(changes)

    def arm(self) -> None:
        """systemd feeds the watchdog."""

    def prepare(self, plan: Plan, cell: Cell) -> None:
        if late := systemd.wait_until_up():
            self._noticed[f"{', '.join(late)} had not started after {words.duration(systemd.BOOT_WAIT)}"] = (
                None
            )
        # The host's own settings may have undone the command line's.
        sysfs.write("/proc/sys/kernel/panic", str(PANIC_WAIT))
        self._check()
        if any(workload.pack for workload in plan.workloads):
            drivers.load("loop", "squashfs")
        self._sysctls_taken = tuning.apply(plan.settings, cell.sysctls)
        tuning.wait_for_clocksource()
        self._drop_inherited_bits(plan, cell)
        self._settle("before the workloads")

    def _drop_inherited_bits(self, plan: Plan, cell: Cell) -> None:
        """A kernel can set them again all through its shutdown, and even a reset leads through the usual one.
        So no kernel but this can clear them. The loop then checks what has held."""
        found = self.facts(plan)
        if any(found.msrs.values()):
            states = evidence.read_states(plan.rules, found, cell.info.options, kernel_log.Reader().new())
            msr.write(registers.to_drop(evidence.inherited_bits(plan.rules, states, found)))

    def _settle(self, when: str) -> None:
        """A boot that cannot count any more is not worth the wait."""
        options = self._state.options
        for unit in systemd.failed_units():
            if unit not in self._state.failed:
                self._noticed[f"the unit {unit} has failed"] = None
        if not self._noticed:
            os.sync()
            if busy := activity.wait_until_quiet(options.busy, options.settle):
                self._noticed[
                    f"the machine stayed busy for {words.duration(options.settle)} {when}: {busy}"
                ] = None

    def log(self) -> str:
        return self._log.new()

    def measure(self, plan: Plan, workload: Workload, disk: str) -> Measured:
        limit = self._state.options.busy * _BESIDE
        first, before = sensors.read(), activity.read()
        with kernel_log.silence():
            result = workloads.run(workload, plan, self._state.private)
        after, readings = activity.read(), sensors.between(first, sensors.read())
        log = shorten(self.log(), LATER_LOG)
        self._settle(f"after {workload.name}")
        for intrusion in activity.intrusions(before, after, activity.read(), limit):
            self._noticed[f"{intrusion} while {workload.name} ran"] = None
        notes = {
            "busy units": ", ".join(
                name for name in activity.busy_units(before, after, limit) if name != SERVICE
            ),
            "units that had failed before": ", ".join(self._state.failed),
        }
        result = replace(
            result, notes=result.notes | {key: text[:200] for key, text in notes.items() if text}
        )
        return Measured(result, readings, log)

    def profile(self, plan: Plan, workload: Workload, disk: str, seconds: float) -> Profiled:
        from kmatrix.agent.workloads.profile.second_pass import profile

        private = self._state.private
        with kernel_log.silence():
            return profile(
                workload,
                seconds,
                STORE,
                f"{private}/perf",
                lambda again, sampler: workloads.run(again, plan, private, sampler),
            )

    def disturbances(self) -> list[str]:
        return list(self._noticed)

    def wake_cpus(self) -> None:
        tuning.wake_cpus()


class ResultsFile:
    """The journal as a file of the installed system. It takes boots only while that system stays the same."""

    def __init__(self, path: str, descriptor: int, state: SweepState) -> None:
        self.path, self._descriptor, self._software = path, descriptor, state.software

    def check(self) -> None:
        if not (
            os.path.exists(self.path) and os.path.samestat(os.stat(self.path), os.fstat(self._descriptor))
        ):
            raise Stop(f"{self.path} was removed or replaced")
        if not software.wait_until_still():
            raise Stop(f"a package manager has been at work for {words.duration(software.UPGRADE_WAIT)}")
        if changes := software.changes(self._software, software.read(self._software.files)):
            raise Stop(
                f"the system has changed: {changes}. The boots before that count. "
                "To measure it as it is now, sweep it into another folder"
            )


class Shutdown:
    """systemd stops every service and closes every file system, and then jumps or resets.

    `end` takes the sweep off the system.
    """

    to_host = True

    def __init__(self, state: SweepState, end: Callable[[], None]) -> None:
        self._for_init, self._end = state.for_init, end

    def crash_log(self) -> str:
        """No memory is set aside for it, since the usual kernel's command line is not ours to change."""
        return ""

    def load(self, cell: Cell, parameters: str, call: KexecCall, disk: int) -> None:
        if call != "kexec_file_load":
            raise Refused("an installed system is not swept with it")
        line = [cell.boot.cmdline, *kexec.acpi_parameters(), parameters, self._for_init]
        kexec.load_bytes(_stored([cell.boot.kernel]), _stored(cell.boot.initrd), " ".join(line).strip())

    def jump(self, cell: Cell) -> NoReturn:
        if tuning.cpus_asleep():
            _note_alteration()
            tuning.wake_cpus()
        systemd.shut_down("kexec.target")
        sys.exit()

    def reset(self) -> NoReturn:
        systemd.reset()
        sys.exit()

    def finish(self, *, saved: bool) -> NoReturn:
        self._end()
        sys.exit()


def _note_alteration() -> None:
    with open(sysfs.real(ALTERED), "w"):
        pass


def _stored(blobs: Iterable[Blob]) -> bytes:
    parts = []
    with open(sysfs.real(STORE), "rb") as store:
        for blob in blobs:
            parts.append(os.pread(store.fileno(), blob.size, blob.offset))
            if zlib.crc32(parts[-1]) != blob.crc32:
                raise Refused(f"its copy in {STORE} is damaged")
    return b"".join(parts)
