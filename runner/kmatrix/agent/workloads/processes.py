"""A workload's processes: started, waited for under a deadline, and killed whole."""

import contextlib
import fcntl
import os
import resource
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping

# Linux has ignored the limit on file locks since 2.4, yet every child inherits it, through setsid, setuid
# and exec alike, and /proc shows it. So a value of our own marks a workload's processes, with no need for
# cgroups, namespaces or root.
_RLIMIT_LOCKS = 10
_PIPE_SIZE = 1 << 20


class Processes:
    """All steps print to one pipe, so that a server from the set-up keeps a reader. `enter` runs in each."""

    def __init__(
        self, environment: Mapping[str, str], enter: Callable[[], None], sink: Callable[[bytes], None]
    ) -> None:
        self._environment, self._enter, self._sink = environment, enter, sink
        self._mark = 1 << 62 | os.getpid() << 40 | time.monotonic_ns() % (1 << 40)
        self._reader, self._writer = os.pipe()
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(self._writer, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)

    def _prepare(self) -> None:
        resource.setrlimit(_RLIMIT_LOCKS, (self._mark, self._mark))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # when memory runs out, the workload goes and the agent stays
        self._enter()

    def run(self, script: str, deadline: float) -> tuple[int | None, float]:
        """The exit status, or None at the deadline, and the seconds that the script took."""
        child = subprocess.Popen(
            # The shell waits for the end of its input, so that our own fork is not part of its time.
            ["/bin/sh", "-c", f"read -r _; {script}"],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=self._writer,
            stderr=self._writer,
            umask=0o022,
            start_new_session=True,
            preexec_fn=self._prepare,
        )
        ended: list[float] = []
        done, tell = os.pipe()

        def wait() -> None:
            child.wait()
            ended.append(time.monotonic())
            os.close(tell)

        threading.Thread(target=wait, daemon=True).start()
        assert child.stdin
        started = time.monotonic()
        child.stdin.close()
        try:
            while not ended and (left := deadline - time.monotonic()) > 0:
                if self._reader in select.select([self._reader, done], [], [], left)[0]:
                    self._sink(os.read(self._reader, _PIPE_SIZE))
        finally:
            os.close(done)
        self._drain()
        return (child.returncode, ended[0] - started) if ended else (None, 0.0)

    def _drain(self) -> None:
        if select.select([self._reader], [], [], 0)[0]:
            self._sink(os.read(self._reader, _PIPE_SIZE))

    def _signal_all(self) -> int:
        """Kill each marked process, and count those that were still alive."""
        alive = 0
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                with open(f"/proc/{pid}/limits", "rb") as limits:
                    if b"%d" % self._mark not in limits.read():
                        continue
                with open(f"/proc/{pid}/status", "rb") as file:
                    status = file.read()
                os.kill(int(pid), signal.SIGKILL)
                alive += b"State:\tZ" not in status or b"Threads:\t1\n" not in status
        return alive

    def kill(self) -> tuple[int, int]:
        """How many processes were left, and how many of them would not die."""
        found = left = self._signal_all()
        deadline = time.monotonic() + 30
        while left and time.monotonic() < deadline:
            time.sleep(0.02)
            left = self._signal_all()
        self._drain()
        return found, left

    def close(self) -> None:
        os.close(self._reader)
        os.close(self._writer)
