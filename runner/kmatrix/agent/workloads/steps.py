"""A workload's steps, in order. A sweep and `kmatrix try` differ only in their `Surroundings`."""

import functools
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from kmatrix.agent.workloads import system
from kmatrix.agent.workloads.failures import Failures
from kmatrix.agent.workloads.output import Output
from kmatrix.agent.workloads.processes import Processes
from kmatrix.formats.workloads import WALL, Result, Workload
from kmatrix.linux import paths, sysfs

if TYPE_CHECKING:
    from kmatrix.agent.workloads.tools.reader import Reader

_TEARDOWN_GRACE = 10
# Seconds for a program in the background to fail to start, or to end after its command.
_MOMENT = 0.5
_TIME_TO_DIE = 10


class WorkloadFailed(Exception):
    """The workload cannot go on, for the reason given."""


@dataclass(frozen=True)
class Surroundings:
    """Where the steps run. `work` and `files` are paths inside `root`, and `storage` describes `work`.

    `settle` is called before each timed command. `user` is root where the steps keep our own.
    `in_memory` are the file systems that it must not fill, by their paths outside `root`.
    A container image brings an `environment` in place of ours, and may need another `shell`.
    """

    work: str
    files: str
    storage: str
    settle: Callable[[], None]
    root: str = "/"
    user: system.User = system.ROOT
    pin: tuple[int, ...] = ()
    in_memory: tuple[str, ...] = ()
    notes: dict[str, str] = field(default_factory=dict)
    shell: tuple[str, ...] = ("/bin/sh",)
    environment: dict[str, str] = field(default_factory=dict)


class Sampler(Protocol):
    """What watches the commands that count, in a pass that is profiled."""

    def start(self) -> None: ...

    def stop(self, began: float, seconds: float) -> None:
        """The command ran for that time, on the monotonic clock."""

    def tell(self, work: Sequence[str]) -> None:
        """What the workload printed after each @work."""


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


def _environment(workload: Workload, surroundings: Surroundings, cpus: list[int]) -> dict[str, str]:
    usual = {
        "PATH": f"{surroundings.files}:{system.PATH}",
        "HOME": surroundings.work,
        "TMPDIR": surroundings.work,
        "USER": workload.user,
        "LOGNAME": workload.user,
        "LC_ALL": "C.UTF-8",
        "TZ": "UTC",
    }
    return {
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        **(surroundings.environment or usual),
        **workload.parameters,
        "KMATRIX_FILES": surroundings.files,
        "KMATRIX_METRICS": " ".join(workload.metrics),
        "KMATRIX_CPUS": " ".join(map(str, cpus)),
        "KMATRIX_CORES": " ".join(map(str, _cores(cpus))),
    }


def _set_limits() -> None:
    for which, (soft, hard) in system.LIMITS.items():
        try:
            resource.setrlimit(which, (soft, hard))
        except ValueError:  # without root, or above fs.nr_open
            most = resource.getrlimit(which)[1]
            resource.setrlimit(which, (min(soft, most), most))


def _is_full(path: str) -> bool:
    status = os.statvfs(path)
    return bool((status.f_blocks and not status.f_bavail) or (status.f_files and not status.f_favail))


class _Run:
    def __init__(self, workload: Workload, surroundings: Surroundings, cpus: list[int]) -> None:
        self.workload, self.surroundings, self.cpus = workload, surroundings, cpus
        self.output = Output(workload)
        self.failures = Failures()
        environment = _environment(workload, surroundings, cpus)
        self.tool: Reader | None = None
        if workload.results:
            from kmatrix.agent.workloads.tools import reader

            self.tool = reader.Reader(workload.results, self.output, self._locate)
        self.processes = Processes(surroundings.shell, environment, self._enter, self._feed, self.failures)
        self.deadline = time.monotonic() + workload.timeout
        self.oom_kills = _counter("/proc/vmstat", "oom_kill ")

    def _locate(self, path: str) -> str:
        root = self.surroundings.root.rstrip("/")
        return root + paths.resolve(root, os.path.join(self.surroundings.work, path))

    def _feed(self, data: bytes, stream: int) -> None:
        self.output.feed(data, stream)
        if self.tool:
            self.tool.feed(data, stream)

    def _enter(self) -> None:
        _set_limits()
        # When memory runs out, the workload goes and the agent stays.
        sysfs.write("/proc/self/oom_score_adj", "1000")
        if self.surroundings.pin:
            os.sched_setaffinity(0, self.cpus)
        if self.surroundings.root != "/":
            os.chroot(self.surroundings.root)
        os.chdir(self.surroundings.work)
        if (user := self.surroundings.user) != system.ROOT:
            os.setgroups(user.groups)
            os.setgid(user.gid)
            os.setuid(user.uid)

    def _ran_out_of_memory(self) -> bool:
        return _counter("/proc/vmstat", "oom_kill ") != self.oom_kills

    def _stop_at_a_failure(self, name: str) -> None:
        found, self.failures.found = self.failures.found, ""
        if any(map(_is_full, self.surroundings.in_memory)):
            raise WorkloadFailed(f"its {name} step filled the memory that there is for files")
        if self.failures.killed and self._ran_out_of_memory():
            raise WorkloadFailed(f"its {name} step ran out of memory")
        if found:
            raise WorkloadFailed(found)

    def _attempt(self, name: str, script: str, options: str = "") -> tuple[int, float]:
        status, seconds = self.processes.run(options + self.failures.checked(name, script), self.deadline)
        if status == 0 and name == "command" and WALL in self.workload.metrics:
            seconds = self._until_over(script, seconds)
        self.output.end_step()
        self._stop_at_a_failure(name)
        if status is None:
            raise WorkloadFailed(
                f"its {name} step was still running at the timeout of {self.workload.timeout:g} s"
            )
        return status, seconds

    def _until_over(self, script: str, seconds: float) -> float:
        """A command's time includes what it started, unless it has told that to end."""
        kills = re.search(r"\b(p?kill|killall) +(?! |-(s *)?0)", re.sub(r"(?m)(^|\s)#.*", "", script))
        left, until_the_last = self.processes.wait_for_leftovers(_TIME_TO_DIE if kills else _MOMENT)
        if left:
            names = ", ".join(sorted({process.name for process in left}))[:200]
            raise WorkloadFailed(
                f"its command step ended while what it started was still running ({names}). "
                "End the command with `wait`, or start a server in `setup` or `before`"
            )
        # The shell's own end is not among those of the leftovers if it has become `timeout`.
        return seconds if kills else max(seconds, until_the_last)

    def step(self, name: str, script: str) -> float:
        if not script:
            return 0.0
        status, seconds = self._attempt(name, script, "" if name == "command" else "set -e; ")
        if not status:
            return seconds
        if self._ran_out_of_memory():
            raise WorkloadFailed(f"its {name} step ran out of memory")
        # A shell reports a child's fatal signal as 128 more than its number.
        number = -status if status < 0 else status - 128
        if 0 < number < signal.SIGRTMIN - 2:
            raise WorkloadFailed(f"its {name} step was killed by {signal.Signals(number).name}")
        raise WorkloadFailed(f"its {name} step failed with status {status}")

    def _command(self, script: str, sampler: Sampler | None) -> float:
        self.surroundings.settle()
        if sampler:
            sampler.start()
        seconds = self.step("command", script)
        if sampler:
            sampler.stop(self.processes.started, seconds)
        return seconds

    def measure(self, sampler: Sampler | None) -> None:
        steps = self.workload.steps
        self.step("setup", steps.setup)
        prepared = time.monotonic()
        while steps.ready and self._attempt("ready", steps.ready)[0]:
            time.sleep(0.2)
        for run in range(steps.warmup + steps.repeat):
            if self.tool:
                self.tool.remove_file()
            if self.step("before", steps.before):
                prepared = time.monotonic()
            self.output.counting = run >= steps.warmup
            if self.tool:
                self.tool.begin()
            seconds = sum(self._command(c, sampler if self.output.counting else None) for c in steps.command)
            self.output.add(WALL, str(seconds))
            if self.tool:
                self.tool.look()
            self.step("after", steps.after)
            if self.tool:
                self.tool.end()
            self.output.end_run()
            self.output.counting = False
            if self.output.problem:
                break
        # A short workload can be over before a program in the background has failed to start.
        self.processes.wait_until_idle(prepared + _MOMENT)
        self._stop_at_a_failure("last")

    def tear_down(self) -> None:
        self.output.counting = False
        # A server that crashes on its way out has done its work.
        self.failures.found, self.failures.crashes = "", False
        self.deadline = max(self.deadline, time.monotonic() + _TEARDOWN_GRACE)
        self.step("teardown", self.workload.steps.teardown)


def run_steps(workload: Workload, surroundings: Surroundings, sampler: Sampler | None = None) -> Result:
    """Whatever the workload does, none of its processes outlives this."""
    cpus = sorted(os.sched_getaffinity(0))
    if surroundings.pin:
        # The agent itself may be confined to fewer CPUs than are online.
        cpus = [cpu for cpu in surroundings.pin if os.path.exists(f"{sysfs.CPU}/cpu{cpu}/topology")]
        if not cpus:
            return Result(
                workload.name, error=f"none of the CPUs in pin = {list(surroundings.pin)} is online"
            )
    run = _Run(workload, surroundings, cpus)
    errors = []
    try:
        for part in (functools.partial(run.measure, sampler), run.tear_down):
            try:
                part()
            except WorkloadFailed as stop:
                errors.append(str(stop))
            except (OSError, subprocess.SubprocessError) as error:
                errors.append(f"it could not be started: {error}")
    finally:
        found, immortal = run.processes.kill()
        run.processes.close()
        run.failures.close()
    run.output.end_step()
    notes = run.output.notes
    notes |= surroundings.notes
    if unchecked := run.failures.unchecked:
        reasons = ", ".join(f"{step} ({reason})" for step, reason in unchecked.items())
        notes["unchecked"] = f"a missing program would go unnoticed in {reasons}"
    notes["storage"] = f"{surroundings.storage}, {workload.cache} cache"
    if surroundings.pin:
        notes["pinned"] = " ".join(map(str, cpus))
    if found and not errors:
        notes["leftovers"] = f"killed {found} that it left running"
    if immortal:
        errors.append(f"{immortal} of its processes could not be killed")
    if sampler:
        sampler.tell(run.output.work)
    kept: dict[str, str] = {}
    if workload.keep:
        from kmatrix.agent.workloads import keep

        kept, told = keep.gather(workload, surroundings.root.rstrip("/"), surroundings.work)
        notes |= told
    return replace(run.output.result(errors[0] if errors else ""), kept=kept)
