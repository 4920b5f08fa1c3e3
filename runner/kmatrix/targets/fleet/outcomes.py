"""What became of each host, and what is left for the user to do."""

from dataclasses import dataclass

from kmatrix.formats.text import words
from kmatrix.host.errors import Failure
from kmatrix.results.history import shortcomings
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
            return Outcome(host.name, state, str(failure))
        position = history.position
        state = "complete" if history.complete else "stopped"
        state += f", {position.finished} of {position.total} boots"
        state += f" in {words.duration(position.seconds_used)}" if position.finished else ""
        if not cancelled and (problems := shortcomings(history)):
            lost = (boot for boot in history.recorded_boots[-1:] if boot.status == "failed")
            troubles = [
                *problems,
                *(f"{boot.cell.name} was lost: {boot.reason}" for boot in lost),
                _NEW_FOLDER,
            ]
    if host.installed and (not host.started or host.stage == Stage.COLLECTED):
        troubles.append(f"Files of the fleet may be left on it. To remove them, {AGAIN}, or use --cancel.")
    return Outcome(host.name, state, "\n".join(filter(None, troubles)))
