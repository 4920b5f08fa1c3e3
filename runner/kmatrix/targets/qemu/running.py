"""One run of QEMU. The journal tells how far the sweep got, and QEMU what became of the guest."""

import collections
import contextlib
import json
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kmatrix.formats.journal import Journal
from kmatrix.formats.records import Stopped
from kmatrix.formats.text import words
from kmatrix.host import process
from kmatrix.host.console import say
from kmatrix.host.errors import Failure
from kmatrix.results.history import History, read_history
from kmatrix.targets.qemu import console
from kmatrix.targets.qemu.early_console import EarlyConsole

_RESTARTS = 5


def run_guest(command: Sequence[str], journal: Journal, log: Path, patience: float) -> History:
    """The complete sweep. Any other end is a failure that gives the cause."""
    journal.replay()
    end_before = journal.end
    for restarts in range(_RESTARTS + 1):
        if restarts:
            say(f"Starting the guest again: {console.STARVED}")
        early = EarlyConsole(journal)
        trouble, shown, recent = _watch(command, journal, log, patience, early)
        early.save()
        if shown != console.STARVED:
            break
    history = read_history(journal)
    if history.complete:
        return history
    saved = journal.end > end_before and isinstance(history.last_step, Stopped)
    if saved or shown not in ("", console.PANICKED, console.STARVED):
        reason = history.stopped if saved else shown
        raise Failure(f"the sweep stopped: {reason}", f"The guest's console is in {log}.")
    trouble = shown or trouble
    hint = f"Its whole console is in {log}. Run `kmatrix qemu` on the image again to resume."
    raise Failure("\n".join([f"{trouble}. Its last lines:", *recent]) if recent else trouble, hint)


def _watch(
    command: Sequence[str], journal: Journal, log: Path, patience: float, early: EarlyConsole
) -> tuple[str, str, Sequence[str]]:
    """Passes the agent's messages on, for as long as the guest can get further.

    Gives what became of the guest, the reason to stop that its console showed, and its last lines.
    """
    recent: collections.deque[str] = collections.deque(maxlen=8)
    shown = disk_error = ""
    at_reset = journal.replay().progress.attempts
    with (
        log.open("ab") as file,
        _Monitor() as monitor,
        process.start([*command, *monitor.arguments], pass_fds=[monitor.theirs.fileno()]) as qemu,
    ):
        try:
            for line in console.lines(qemu, file, patience, monitor.ours.fileno()):
                for event, data in monitor.events():
                    if event == "RESET":
                        at_reset, shown = journal.replay().progress.attempts, ""
                        early.reset()
                    elif event == "BLOCK_IO_ERROR":
                        disk_error = f", because its disk failed: {data.get('reason')}"
                    elif event == "STOP":
                        return f"QEMU paused the guest{disk_error}", "", recent
                early.hear(line)
                if line and "TCG doesn't support requested feature" not in line:
                    recent.append(line[:200])
                if reason := console.stop_reason(line):
                    shown = reason
                    if not _in_a_cell(read_history(journal), at_reset):
                        return "the guest halted", shown, recent
                elif message := console.said(line):
                    shown = ""
                    if not message.startswith("  running "):
                        say(message)
        except TimeoutError:
            return f"the guest has been silent for {words.duration(patience)}", shown, recent
    return f"QEMU ended with status {qemu.returncode} before the sweep did", shown, recent


def _in_a_cell(history: History, attempts_at_reset: int) -> bool:
    """A cell's workloads may print anything, so its console cannot end the run."""
    jumped = history.position.progress.attempts > attempts_at_reset
    return jumped and not isinstance(history.last_step, Stopped)


class _Monitor(contextlib.ExitStack):
    """The events of QEMU's machine protocol, QMP. QEMU inherits the socket `theirs`."""

    def __init__(self) -> None:
        super().__init__()
        self.ours, self.theirs = map(self.enter_context, socket.socketpair())
        self.arguments = ["-chardev", f"socket,id=qmp,fd={self.theirs.fileno()}", "-mon", "qmp,mode=control"]
        self._rest = b""
        self.ours.sendall(b'{"execute": "qmp_capabilities"}\n')  # no event comes before this
        self.ours.setblocking(False)

    def events(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Those that have come since the last call."""
        with contextlib.suppress(BlockingIOError):
            self._rest += self.ours.recv(65536)
        *whole, self._rest = self._rest.split(b"\n")
        return ((each["event"], each.get("data", {})) for each in map(json.loads, whole) if "event" in each)
