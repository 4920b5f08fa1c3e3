"""Why the host is back, as the journal tells it."""

from dataclasses import dataclass

from kmatrix.formats import words
from kmatrix.formats.journal import Journal
from kmatrix.formats.records import Arrived, Attempt, Ended, Launched, Measured, Started, Stopped
from kmatrix.results.history import NEVER_ARRIVED

_OF_A_SWEEP = (Launched, Started, Attempt, Arrived, Measured, Ended, Stopped)


@dataclass(frozen=True)
class Ending:
    """Of the launch with this `token`. `passing` is whether launching again, unchanged, can get further."""

    token: str
    reason: str
    passing: bool = False


def last_ending(journal: Journal) -> Ending | None:
    """None if the image was never launched."""
    launched = last = None
    for entry in journal.entries():
        if entry.kind is Launched:
            launched = entry.record()
        if entry.kind in _OF_A_SWEEP:
            last = entry
    if not isinstance(launched, Launched) or not last:
        return None
    token, position = launched.token, journal.replay()
    if not position.next_boot():
        return Ending(token, words.COMPLETE)
    match last.record():
        case Launched():
            return Ending(token, NEVER_ARRIVED)
        case Started():
            return Ending(token, "the launcher was lost before its jump")
        case Stopped(reason=reason, reset=reset):
            return Ending(token, reason, reset)
    where = (
        f"in {journal.plan.cells[position.pending.cell].name}" if position.pending else "between two boots"
    )
    return Ending(token, f"the machine panicked, hung or lost power {where}", passing=True)
