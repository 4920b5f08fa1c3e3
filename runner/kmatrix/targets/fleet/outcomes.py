"""What became of each host, and what is left for the user to do."""

from dataclasses import dataclass

from kmatrix.formats.text import words
from kmatrix.host.errors import Failure
from kmatrix.results.history import History, shortcomings
from kmatrix.results.opening import load_history
from kmatrix.targets.fleet.folder import FleetFolder
from kmatrix.targets.fleet.hosts import AGAIN, FleetHost, Stage

_NEW_FOLDER = "To sweep it again, give --limit and a new folder. `kmatrix report` takes several."


@dataclass(frozen=True)
class Outcome:
    """Any `trouble` makes the command fail."""

    name: str
    state: str
    trouble: str


def outcome(host: FleetHost, folder: FleetFolder, *, cancelled: bool) -> Outcome:
    """After the user has `cancelled`, missing boots are no trouble."""
    state, troubles = host.state, [host.trouble]
    if host.stage == Stage.COLLECTED:
        try:
            history = load_history(folder.results(host.name))
        except Failure as failure:
            state, troubles = "unreadable", [str(failure), _NEW_FOLDER]
        else:
            state, troubles = _progress(history), [] if cancelled else _troubles(history)
    if host.installed and (not host.started or host.stage == Stage.COLLECTED):
        troubles.append(f"Files of the fleet may be left on it. To remove them, {AGAIN}, or use --cancel.")
    return Outcome(host.name, state, "\n".join(filter(None, troubles)))


def _progress(history: History) -> str:
    position = history.position
    state = f"{'complete' if history.complete else 'stopped'}, {position.finished} of {position.total} boots"
    return f"{state} in {words.duration(position.seconds_used)}" if position.finished else state


def _troubles(history: History) -> list[str]:
    if not (problems := shortcomings(history)):
        return []
    lost = (boot for boot in history.recorded_boots[-1:] if boot.status == "failed")
    return [*problems, *(f"{boot.cell.name} was lost: {boot.reason}" for boot in lost), _NEW_FOLDER]
