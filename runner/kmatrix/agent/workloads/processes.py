"""A workload's processes: started, waited for under a deadline, and killed whole.

As a subreaper this process inherits every orphan. So the workload's processes are its descendants, whatever
they do to get away, with no need for cgroups, namespaces or root. It may have no other children meanwhile.
"""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kmatrix.agent.workloads.failures import Failures
from kmatrix.linux import libc, sysfs

_PIPE_SIZE = 1 << 20
_LOOK_EVERY = 0.02


class Process(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    session: int


class _End(NamedTuple):
    process: Process
    status: int
    time: float


class Processes:
    """All steps print to the same pipes, so that a server from the set-up keeps a reader.

    `enter` runs in each step's shell before it starts. `sink` gets 0 with standard output, 1 with errors.
    `started` is when the last script began, on the monotonic clock.
    """

    def __init__(
        self,
        shell: Sequence[str],
        environment: Mapping[str, str],
        enter: Callable[[], None],
        sink: Callable[[bytes, int], None],
        failures: Failures,
    ) -> None:
        self._environment, self._enter, self._sink, self._failures = environment, enter, sink, failures
        self._shell = shell
        self._pipes = os.pipe(), os.pipe()
        for _, writer in self._pipes:
            os.fchmod(writer, 0o666)  # /dev/stdout opens the pipe anew, perhaps as another user
            with contextlib.suppress(PermissionError):
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        self._shells: dict[int, subprocess.Popen[bytes]] = {}
        self._earlier: set[int] = set()
        self.started = 0.0
        self._ends: list[_End] = []
        self._reaped: list[_End] = []
        self._news, self._tell = os.pipe()
        self._spawned, self._lock, self._closed = threading.Semaphore(0), threading.Lock(), False
        libc.call("prctl", libc.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        threading.Thread(target=self._reap, daemon=True).start()

    def run(self, script: str, deadline: float) -> tuple[int | None, float]:
        """The exit status and the seconds that the script took. None at the deadline or after a failure."""
        self._earlier = {number for p in _descendants() for number in (p.pid, p.session)}
        self._ends.clear()
        shells, pipe = self._failures.shells, self._failures.pipe
        child = subprocess.Popen(
            # The shell says that it is up and waits for the end of its input, so that its start is not timed.
            ["/bin/sh", *self._shell[1:], "-c", f"echo >>{pipe}; read -r _; exec </dev/null; {script}"],
            executable=self._shell[0],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=self._pipes[0][1],
            stderr=self._pipes[1][1],
            pass_fds=[self._failures.writer],
            umask=0o022,
            start_new_session=True,
            preexec_fn=self._enter,
        )
        self._shells[child.pid] = child
        self._spawned.release()

        def listen_until(done: Callable[[], object]) -> None:
            while child.returncode is None and not done() and (left := deadline - time.monotonic()) > 0:
                self._listen(left)

        listen_until(lambda: self._failures.shells > shells)
        assert child.stdin
        self.started = time.monotonic()
        child.stdin.close()
        listen_until(lambda: self._failures.found)
        self._listen(0)
        for end in self._ends:
            if end.process.pid == child.pid:
                return end.status, end.time - self.started
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        return None, 0.0

    def wait_for_leftovers(self, patience: float) -> tuple[list[Process], float]:
        """What is still running of all that the last script started, and the seconds until the last end."""
        deadline = time.monotonic() + patience
        while True:
            ends = len(self._ends)
            left = [p for p in _descendants(self._is_new) if not _only_keeps_time(p)]
            self._listen(_LOOK_EVERY if left else 0)
            # One that ends while the list is made may have had a child that the list lacks.
            if (not left and ends == len(self._ends)) or time.monotonic() > deadline:
                break
        times = [e.time for e in self._ends if self._is_new(e.process) and not _only_keeps_time(e.process)]
        return left, max(times, default=self.started) - self.started

    def wait_until_idle(self, deadline: float) -> None:
        while time.monotonic() < deadline and any(process.state in "RDZ" for process in _descendants()):
            self._listen(_LOOK_EVERY)
        self._listen(0)

    def kill(self) -> tuple[int, int]:
        """How many processes were left, and how many of them would not die."""
        left = _descendants()
        found = sum(process.state != "Z" and not _only_keeps_time(process) for process in left)
        deadline = time.monotonic() + 30
        while _has_children() and time.monotonic() < deadline:
            for process in left:
                with contextlib.suppress(OSError):
                    os.kill(process.pid, signal.SIGKILL)
            self._listen(_LOOK_EVERY)
            left = _descendants()
        self._listen(0)
        # The last of them may have been reaped since they were listed.
        return found, len(left) if _has_children() else 0

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._spawned.release()
        libc.call("prctl", libc.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        for descriptor in (*self._pipes[0], *self._pipes[1], self._news, self._tell):
            os.close(descriptor)

    def _is_new(self, process: Process) -> bool:
        return not {process.pid, process.session} & self._earlier

    def _listen(self, seconds: float) -> None:
        """Take in what has been printed and what has ended, after waiting this long for either."""
        readers = [reader for reader, _ in self._pipes]
        ready = select.select([*readers, self._news, self._failures.reader], [], [], seconds)[0]
        for stream, reader in enumerate(readers):
            if reader in ready:
                self._sink(os.read(reader, _PIPE_SIZE), stream)
        if self._failures.reader in ready:
            self._failures.read()
        with self._lock:
            ends, self._reaped = self._reaped, []
            if ends:
                os.read(self._news, 1)
        self._ends += ends
        for end in ends:
            if shell := self._shells.pop(end.process.pid, None):
                shell.returncode = end.status
            else:
                status = end.status if end.status >= 0 else 128 - end.status
                self._failures.ended(f"{end.process.name} in the background", status)

    def _reap(self) -> None:
        """In a thread, so that an end is timed at once, however much output there is to read."""
        while self._spawned.acquire() and not self._closed:
            with contextlib.suppress(ChildProcessError):
                while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT):
                    now = time.monotonic()
                    with self._lock:
                        if self._closed:
                            return
                        process = _read(child.si_pid) or Process(child.si_pid, "a program", "Z", 0, 0)
                        status = os.waitstatus_to_exitcode(os.waitpid(child.si_pid, 0)[1])
                        if not self._reaped:
                            os.write(self._tell, b".")
                        self._reaped.append(_End(process, status, now))


def _only_keeps_time(process: Process) -> bool:
    """BusyBox's timeout watches from a daemon, which stays for up to a second after its program."""
    return process.name == "timeout"


def _read(pid: int) -> Process | None:
    name, found, rest = sysfs.read(f"/proc/{pid}/stat").partition("(")[2].rpartition(") ")
    if not found:
        return None
    state, parent, _, session, _ = rest.split(maxsplit=4)
    return Process(pid, name, state, int(parent), int(session))


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _descendants(of_child: Callable[[Process], bool] = bool) -> list[Process]:
    """Those of our children that `of_child` accepts, and all below them."""
    children: dict[int, list[Process]] = {}
    for name in os.listdir("/proc") if _has_children() else ():
        if name.isdigit() and (process := _read(int(name))):
            children.setdefault(process.parent, []).append(process)
    found = list(filter(of_child, children.pop(os.getpid(), [])))
    for process in found:
        found += children.pop(process.pid, [])
    return found
