"""What a bisection says before and after each sweep."""

import itertools

from kmatrix.bisect.evidence import difference
from kmatrix.bisect.outcome import change
from kmatrix.bisect.repository import short
from kmatrix.bisect.search import Step
from kmatrix.bisect.state import Sweep
from kmatrix.report.wording import counted, listed


def announcement(name: str, step: Step, builds: int, boots: int) -> str:
    trial = step.trial
    aims = [f"narrow down {counted(step.suspects, 'commit')}"] * bool(step.suspects)
    aims += [f"confirm {short(q.commits[1])}" for q in trial.questions if q.kind == "confirm"]
    if any(question.kind == "repeat" for question in trial.questions):
        aims.append("look again, as what was found does not add up")
    if not aims:
        aims.append("settle what is unclear" if boots else "see whether good and bad differ")
    size = f"{len(trial.commits)} commits in {trial.rounds} rounds"
    spent = f"{counted(builds, 'build')} and {counted(boots, 'boot')} so far"
    return f"\n{name}: {size}, to {listed(aims)} ({spent})"


def comparisons(sweep: Sweep, margin: float) -> list[str]:
    """What this sweep alone shows."""
    trial = sweep.trial
    runs = ([commit for commit in question.commits if commit in trial.values] for question in trial.questions)
    pairs = dict.fromkeys(pair for run in runs for pair in itertools.pairwise(run))
    found = [f"  {short(a)}..{short(b)}  {change(difference([trial], (a, b), margin))}" for a, b in pairs]
    return [f"{sweep.name} shows:", *found, *(f"  {short(c)} {why}" for c, why in sweep.lost.items())]
