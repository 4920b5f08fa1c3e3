"""Why the host is back, as the journal tells it."""

from dataclasses import dataclass

from kmatrix.formats.journal import Journal
from kmatrix.formats.records import Launched, Started, Stopped
from kmatrix.formats.text import words
from kmatrix.results.history import NEVER_ARRIVED, read_history


@dataclass(frozen=True)
class Ending:
    """Of the launch with this `token`. It is `resumable` if launching again, unchanged, can get further."""

    token: str
    reason: str
    resumable: bool = False


def last_ending(journal: Journal) -> Ending | None:
    """None if the image was never launched."""
    history = read_history(journal)
    if not history.launched:
        return None
    token, position = history.launched.token, history.position
    if history.complete:
        return Ending(token, words.COMPLETE)
    match history.last_step:
        case Launched():
            return Ending(token, NEVER_ARRIVED)
        case Started():
            return Ending(token, "the launcher was lost before its jump")
        case Stopped(reason=reason, reset=reset):
            return Ending(token, reason, reset)
    where = (
        f"in {journal.plan.cells[position.pending.cell].name}" if position.pending else "between two boots"
    )
    return Ending(token, f"the machine panicked, hung or lost power {where}", resumable=True)
