"""What a bisection says before and after each sweep."""

import itertools

from kmatrix.bisect.evidence import difference
from kmatrix.bisect.outcome import change
from kmatrix.bisect.repository import short
from kmatrix.bisect.search import NextBatch
from kmatrix.bisect.state import StoredSweep
from kmatrix.formats.text.words import counted
from kmatrix.report.wording import listed


def announcement(name: str, step: NextBatch, builds: int, boots: int) -> str:
    batch = step.batch
    aims = [f"narrow down {counted(step.suspects, 'commit')}"] * bool(step.suspects)
    aims += [f"confirm {short(p.commits[1])}" for p in batch.purposes if p.kind == "confirm"]
    if any(purpose.kind == "repeat" for purpose in batch.purposes):
        aims.append("look again, as what was found does not add up")
    if not aims:
        aims.append("settle what is unclear" if boots else "see whether good and bad differ")
    size = f"{len(batch.commits)} commits in {batch.rounds} rounds"
    spent = f"{counted(builds, 'build')} and {counted(boots, 'boot')} so far"
    return f"\n{name}: {size}, to {listed(aims)} ({spent})"


def comparisons(sweep: StoredSweep, margin: float) -> list[str]:
    """What this sweep alone shows."""
    batch = sweep.batch
    runs = ([commit for commit in purpose.commits if commit in batch.values] for purpose in batch.purposes)
    pairs = dict.fromkeys(pair for run in runs for pair in itertools.pairwise(run))
    found = [f"  {short(a)}..{short(b)}  {change(difference([batch], (a, b), margin))}" for a, b in pairs]
    return [f"{sweep.name} shows:", *found, *(f"  {short(c)} {why}" for c, why in sweep.lost.items())]
