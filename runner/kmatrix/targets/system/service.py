"""Where the agent starts on an installed system: on the usual kernel, and in every cell.

It runs from a copy of this package, so all that it imports has to do with the standard library alone.
"""

import contextlib
import fcntl
import json
import os
import socket
import sys
import time
import traceback
from dataclasses import replace
from typing import NoReturn

from kmatrix.agent.machine import Machine
from kmatrix.agent.machines.installed import systemd
from kmatrix.agent.machines.installed.parts import InstalledKernel, ResultsFile, Shutdown
from kmatrix.agent.machines.installed.state import FOLDER, PARAMETER, STATE, SweepState, boot_id, in_a_cell
from kmatrix.agent.next_step import SweepLimits
from kmatrix.agent.sweep import Sweep
from kmatrix.formats.encoding import codec
from kmatrix.formats.journal import Journal, Unreadable
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Stopped
from kmatrix.formats.text import words
from kmatrix.host import files
from kmatrix.host.errors import Failure
from kmatrix.linux import facts, kernel_log, sysfs
from kmatrix.linux.errors import Stop
from kmatrix.linux.modules import drivers
from kmatrix.results.history import History, read_history
from kmatrix.results.opening import COLLECTED_JOURNAL
from kmatrix.targets.launch.units import on_host
from kmatrix.targets.system import ending

# After a power cut an array resyncs, which on large disks takes hours and would spoil every boot.
_RESYNC_WAIT, _POLL = 24 * 3600, 20
# There from a cell's failure until the usual kernel is back.
_RESETTING = f"{FOLDER}/resetting"
_PROGRESS = "/run/kmatrix-system/progress"


def main() -> NoReturn:
    if not sysfs.exists(STATE) or "INVOCATION_ID" not in os.environ or os.getppid() != 1:
        print(
            "The kmatrix agent replaces the running kernel. Only `kmatrix system` starts it.", file=sys.stderr
        )
        sys.exit(2)
    run()


def run() -> NoReturn:
    try:
        if sysfs.exists(ending.CANCELLED):
            raise Stop(ending.WAS_CANCELLED)
        _take_part(codec.decode(SweepState, on_host(STATE).read_bytes()))
    except Stop as stop:
        reason = str(stop)
    except Exception as error:
        if not isinstance(error, Failure | OSError | Unreadable):
            traceback.print_exc()
        reason = f"the agent cannot go on: {error}"
        # The usual kernel may fare better, and bounds how often this can happen.
        if in_a_cell() and sysfs.exists(_RESETTING):
            reason = (
                f"a reset led to {PARAMETER} again. Remove a cell's parameters from the default boot entry"
            )
        elif in_a_cell():
            kernel_log.say(f"resetting: {reason}")
            with contextlib.suppress(OSError):
                files.replace(on_host(_RESETTING), [])
            systemd.reset()
            sys.exit()
    kernel_log.say(words.STOPPED + reason if reason else words.COMPLETE)
    ending.end(reason)
    sys.exit()


def save(state: SweepState) -> None:
    files.replace(on_host(STATE), [codec.encode(state)], 0o600)


def usual_kernel() -> str:
    running = facts.read_facts()
    return f"{running.release} {running.version}"


def _take_part(state: SweepState) -> NoReturn:
    if state.options.cache:
        os.environ["XDG_CACHE_HOME"] = state.options.cache
    drivers.load("msr", *state.modules)
    if not (folder := ending.results_folder()):
        raise Stop("its results folder is unknown")
    if not (folder / COLLECTED_JOURNAL).exists():
        systemd.wait_until_up()  # it may be mounted late
    with open(ending.open_results(folder), "r+b") as file:
        # By this, `report` knows that the sweep is running.
        fcntl.flock(file, fcntl.LOCK_EX)
        journal, results = (
            Journal(file.fileno()),
            ResultsFile(str(folder / COLLECTED_JOURNAL), file.fileno(), state),
        )
        if journal.plan.id != state.plan:
            raise Stop(f"{folder} holds another sweep's journal")
        position = _as_cell(journal) if in_a_cell() else _as_usual_kernel(state, journal, results)
        ending.make_room(journal)
        _tell_progress(position)
        kernel = InstalledKernel(state, results.check)
        limits = SweepLimits(state.options.deadline, state.options.rehearsal)
        machine = Machine(kernel, results, Shutdown(state, ending.end), limits, kernel.disturbances)
        Sweep(machine, journal, position).run(launcher=not in_a_cell())


def _tell_progress(position: Position) -> None:
    """A fleet's controller reads this in place of the journal, and stays away until the boot is over."""
    each = position.progress.spent / max(position.finished, 1)
    told = {"done": position.finished, "total": position.total, "usual_uptime": round(each)}
    with contextlib.suppress(OSError):
        on_host(_PROGRESS).write_text(json.dumps(told)[1:-1] + "\n")


def _as_cell(journal: Journal) -> Position:
    given = sysfs.parameters()
    position = journal.resume(int(given.get("kmatrix.at", 0)))
    token = position.pending.token if position and position.pending else None
    if not position or (given[PARAMETER], given.get("kmatrix.token")) != (journal.plan.id, token):
        raise Failure("this boot is not the one that the journal waits for, or its agent has run before")
    return position


def _as_usual_kernel(state: SweepState, journal: Journal, results: ResultsFile) -> Position:
    """Raises Stop unless the sweep is to go on."""
    on_host(_RESETTING).unlink(missing_ok=True)
    if state.boot != boot_id():
        before, state = state, after_reset(state, read_history(journal), usual_kernel())
        # Counted before anything else is tried, so that whatever goes wrong cannot repeat without end.
        save(state)
        if state.resumed > before.resumed:
            left, pause = state.options.resumes - state.resumed, state.options.pause
            kernel_log.say(
                f"resuming in {words.duration(pause)}, with {left} more allowed. "
                "`kmatrix system --cancel` prevents it"
            )
            _wait(pause)
        _wait_for_the_system()
    results.check()
    return journal.replay()


def after_reset(state: SweepState, history: History, kernel: str) -> SweepState:
    """The state with which to go on, or Stop. A reset that the sweep chose after a finished boot is free."""
    last, finished = history.last_step, history.position.finished
    if history.complete:
        raise Stop("")
    if isinstance(last, Stopped) and not last.reset:
        raise Stop(last.reason)
    if kernel != state.usual:
        raise Stop(f"the machine came back on {kernel}, and not on {state.usual}, where the sweep began")
    if isinstance(last, Stopped) and finished > state.finished:
        return replace(state, finished=finished)
    if state.resumed >= state.options.resumes:
        raise Stop(
            f"the machine was reset more often than --resume {state.options.resumes} allows. "
            "The same command goes on from here"
        )
    return replace(state, finished=finished, resumed=state.resumed + 1)


def _wait_for_the_system() -> None:
    """A boot loader may take a boot that never finished for one that failed."""
    systemd.wait_until_up()
    for poll in range(_RESYNC_WAIT // _POLL):
        actions = map(sysfs.read, sysfs.matching("/sys/block/md*/md/sync_action"))
        if not set(actions) - {"idle", "frozen", ""}:
            return
        if not poll:
            kernel_log.say("waiting for an array to finish its resync")
        _wait(_POLL)


def _wait(seconds: float) -> None:
    """Without using up the time after which systemd takes the agent to be stuck."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        more = round((seconds + 3600) * 1e6)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notes:
            notes.sendto(f"EXTEND_TIMEOUT_USEC={more}".encode(), address.replace("@", "\0", 1))
    time.sleep(seconds)
