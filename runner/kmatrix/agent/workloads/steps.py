"""A workload's steps, in order. A sweep and `kmatrix try` share this, and differ only in the `Site`."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

from kmatrix.agent import sysfs
from kmatrix.agent.workloads.output import Output
from kmatrix.agent.workloads.processes import Processes
from kmatrix.formats.workloads import WALL, Result, Workload

NOBODY = 65534
_TEARDOWN_GRACE = 10


class Stop(Exception):
    """The workload cannot go on, for the reason given."""


@dataclass(frozen=True)
class Site:
    """Where the steps run. `work` and `files` are paths inside `root`, and `storage` describes `work`.

    `settle` is called before each timed command. `uid` is None where the steps keep our own user.
    """

    work: str
    files: str
    storage: str
    settle: Callable[[], None]
    root: str = "/"
    path: str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
    uid: int | None = None
    pin: tuple[int, ...] = ()


def _counter(file: str, name: str) -> int | None:
    for line in sysfs.read(file).splitlines():
        if line.startswith(name):
            return int(line.split()[1])
    return None


def memory_shortage(workload: Workload) -> str:
    available = (_counter("/proc/meminfo", "MemAvailable:") or 0) * 1024 if workload.memory else 0
    if available >= workload.memory:
        return ""
    return f"it needs {workload.memory / 1e6:.0f} MB of memory, and {available / 1e6:.0f} MB are available"


def _cores(cpus: list[int]) -> list[int]:
    """One of `cpus` for each physical core."""
    first: dict[str, int] = {}
    for cpu in cpus:
        siblings = sysfs.read(f"{sysfs.CPU}/cpu{cpu}/topology/thread_siblings_list")
        first.setdefault(siblings or str(cpu), cpu)
    return list(first.values())


def _environment(workload: Workload, site: Site, cpus: list[int]) -> dict[str, str]:
    return workload.parameters | {
        "PATH": f"{site.files}:{site.path}",
        "HOME": site.work,
        "TMPDIR": site.work,
        "USER": workload.user,
        "LC_ALL": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "KMATRIX_FILES": site.files,
        "KMATRIX_METRICS": " ".join(workload.metrics),
        "KMATRIX_CPUS": " ".join(map(str, cpus)),
        "KMATRIX_CORES": " ".join(map(str, _cores(cpus))),
    }


class _Run:
    def __init__(self, workload: Workload, site: Site, cpus: list[int]) -> None:
        self.workload, self.site, self.cpus = workload, site, cpus
        self.output = Output(workload)
        self.processes = Processes(_environment(workload, site, cpus), self._enter, self.output.feed)
        self.deadline = time.monotonic() + workload.timeout
        self.oom_kills = _counter("/proc/vmstat", "oom_kill ")

    def _enter(self) -> None:
        if self.site.pin:
            os.sched_setaffinity(0, self.cpus)
        if self.site.root != "/":
            os.chroot(self.site.root)
        os.chdir(self.site.work)
        if self.site.uid:
            os.setgroups([])
            os.setgid(self.site.uid)
            os.setuid(self.site.uid)

    def _attempt(self, name: str, script: str) -> tuple[int, float]:
        status, seconds = self.processes.run(script, self.deadline)
        self.output.end_step()
        if status is None:
            raise Stop(f"its {name} step was still running at the timeout of {self.workload.timeout:g} s")
        return status, seconds

    def step(self, name: str, script: str) -> float:
        if not script:
            return 0.0
        status, seconds = self._attempt(name, script if name == "command" else f"set -e; {script}")
        if not status:
            return seconds
        if _counter("/proc/vmstat", "oom_kill ") != self.oom_kills:
            raise Stop(f"its {name} step ran out of memory")
        # A shell reports a child's fatal signal as 128 more than its number.
        number = -status if status < 0 else status - 128
        if 0 < number < signal.SIGRTMIN - 2:
            raise Stop(f"its {name} step was killed by {signal.Signals(number).name}")
        raise Stop(f"its {name} step failed with status {status}")

    def measure(self) -> None:
        steps = self.workload.steps
        self.step("setup", steps.setup)
        while steps.ready and self._attempt("ready", steps.ready)[0]:
            time.sleep(0.2)
        for run in range(steps.warmup + steps.repeat):
            self.step("before", steps.before)
            self.output.counting = run >= steps.warmup
            seconds = 0.0
            for command in steps.command:
                self.site.settle()
                seconds += self.step("command", command)
            self.output.add(WALL, str(seconds))
            self.step("after", steps.after)
            self.output.end_run()
            self.output.counting = False

    def tear_down(self) -> None:
        self.output.counting = False
        self.deadline = max(self.deadline, time.monotonic() + _TEARDOWN_GRACE)
        self.step("teardown", self.workload.steps.teardown)


def run_steps(workload: Workload, site: Site) -> Result:
    """Whatever the workload does, none of its processes outlives this."""
    cpus = sorted(os.sched_getaffinity(0))
    if site.pin:
        # The agent itself may be confined to fewer CPUs than are online.
        cpus = [cpu for cpu in site.pin if os.path.exists(f"{sysfs.CPU}/cpu{cpu}/topology")]
        if not cpus:
            return Result(workload.name, error=f"none of the CPUs in pin = {list(site.pin)} is online")
    run = _Run(workload, site, cpus)
    errors = []
    try:
        for part in (run.measure, run.tear_down):
            try:
                part()
            except Stop as stop:
                errors.append(str(stop))
            except (OSError, subprocess.SubprocessError) as error:
                errors.append(f"it could not be started: {error}")
    finally:
        found, immortal = run.processes.kill()
        run.processes.close()
    run.output.end_step()
    notes = run.output.notes
    notes["storage"] = f"{site.storage}, {workload.cache} cache"
    if site.pin:
        notes["pinned"] = " ".join(map(str, cpus))
    if found and not errors:
        notes["leftovers"] = f"killed {found} that it left running"
    if immortal:
        errors.append(f"{immortal} of its processes could not be killed")
    return run.output.result(errors[0] if errors else "")
