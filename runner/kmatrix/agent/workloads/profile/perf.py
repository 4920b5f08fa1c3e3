"""`perf record` on every CPU, switched on only while a command that counts is running."""

import contextlib
import os
import select
import subprocess
from collections.abc import Sequence

from kmatrix.formats.encoding.stacks import CPU_CLOCK

_PATIENCE = 120
_LARGEST_MB = 128
# Each one's share of the samples. No two are in a simple ratio.
_TIMERS = (0.2137, 0.2393, 0.2609, 0.2861)


class NoProfile(Exception):
    """There will be none, for the reason given."""


class UnfitEvent(NoProfile):
    """There will be none with this event, and another may do."""


def command(pack: str) -> tuple[str, ...]:
    """On its own C library, whichever the system has."""
    libraries = f"{pack}/lib"
    return f"{libraries}/ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", libraries, f"{pack}/perf"


def events(event: str, period: int) -> str:
    """They take one sample in `period` together.

    A single timer falls into step with a short loop where every instruction takes the same time, as with
    --count, and then finds it at the same few places. Several that drift against each other cannot.
    """
    if event != CPU_CLOCK:
        return event
    return ",".join(f"{event}/period={round(period / share)}/" for share in _TIMERS)


class Perf:
    """A `Sampler` that a forked process can use too, since all that it is told goes into files in memory.

    `watched` are perf's options for whom to sample.
    """

    def __init__(
        self,
        undo: contextlib.ExitStack,
        program: Sequence[str],
        event: str,
        period: int,
        watched: Sequence[str] = ("--all-cpus",),
    ) -> None:
        self._data, self._said, self._runs, self._work = files = [os.memfd_create("perf") for _ in range(4)]
        (orders, self._order), (self._answer, answers) = os.pipe(), os.pipe()
        for descriptor in (*files, self._order, self._answer):
            undo.callback(os.close, descriptor)
        options = (
            *("--event", events(event, period), "--count", str(period)),
            *("--clockid", "monotonic", "--timestamp"),
            *("-g", "--kernel-callchains", "--delay=-1", f"--control=fd:{orders},{answers}"),
            # No program's symbols are wanted, and looking for them would take longer than many a workload.
            *("--synth=no", "--no-buildid", "--no-buildid-cache", "--no-bpf-event"),
            *(f"--max-size={_LARGEST_MB}M", "--output=-"),
        )
        with open(orders, "rb"), open(answers, "wb"):
            self._process = subprocess.Popen(
                [*program, "record", *options, *watched],
                stdin=subprocess.DEVNULL,
                stdout=self._data,
                stderr=self._said,
                env={"PERF_CONFIG": "/dev/null"},
                pass_fds=(orders, answers),
                start_new_session=True,
            )
        self.pid = self._process.pid
        undo.callback(self._process.wait)
        undo.callback(self._process.kill)
        if not self._ask("ping"):
            raise NoProfile(f"perf did not start: {self._complaint()}")

    def _ask(self, order: str) -> bool:
        """Whether it answered. The workload goes on without it, and `finish` tells why."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self._order, f"{order}\n".encode())
            return bool(select.select([self._answer], [], [], _PATIENCE)[0] and os.read(self._answer, 64))
        return False

    def start(self) -> None:
        self._ask("enable")

    def stop(self, began: float, seconds: float) -> None:
        self._ask("disable")
        os.write(self._runs, f"{round(began * 1e9)} {round((began + seconds) * 1e9)}\n".encode())

    def tell(self, work: Sequence[str]) -> None:
        os.write(self._work, "\n".join(work).encode())

    def finish(self) -> tuple[bytes, list[tuple[int, int]], list[str]]:
        """Its data, when each command began and ended in nanoseconds, and the lines of @work."""
        if not self._ask("stop"):
            if os.fstat(self._data).st_size >= _LARGEST_MB << 20:
                raise NoProfile(f"it ran far longer under perf, whose data outgrew {_LARGEST_MB} MB")
            raise NoProfile(f"perf ended before the workload did: {self._complaint()}")
        if self._process.wait(_PATIENCE):
            raise NoProfile(f"perf failed: {self._complaint()}")
        runs = (line.split() for line in _content(self._runs).splitlines())
        work = _content(self._work).decode().splitlines()
        return _content(self._data), [(int(began), int(ended)) for began, ended in runs], work

    def _complaint(self) -> str:
        lines = _content(self._said).decode(errors="replace").splitlines()
        said = " ".join(word for line in lines if not line.startswith("Events ") for word in line.split())
        return said[:300] or "it gave no reason, as when it is killed"


def _content(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)
