"""What the sweeps of a bisection were for, and what they say of two commits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from kmatrix.formats.workloads import Better
from kmatrix.stats.estimates import UNLIKE, CostTable, Estimate, ratio

CommitPair = tuple[str, str]
# Below the usual 5%, since a search makes dozens of comparisons and looks at each more than once.
ERROR_RATE = 0.01
_WEIGHTS = {0: -1.0, 1: 1.0}


@dataclass(frozen=True)
class Purpose:
    """Why these commits are in a sweep. `ends` are those of the stretch of history that is being searched.

    `confirm` holds a suspect and what came before it. `repeat` starts the evidence of that stretch afresh.
    """

    kind: Literal["compare", "confirm", "repeat"]
    ends: CommitPair
    commits: tuple[str, ...]


@dataclass(frozen=True)
class Batch:
    """One sweep of a bisection. Once it has run, `values` has each commit's boots, by host and round.

    `step` is what the samples were rounded to.
    """

    purposes: tuple[Purpose, ...]
    rounds: int
    values: dict[str, dict[str, float]] = field(default_factory=dict)
    unit: str = ""
    better: Better = "lower"
    step: float = 0.0

    @property
    def commits(self) -> list[str]:
        return list(dict.fromkeys(commit for purpose in self.purposes for commit in purpose.commits))


@dataclass(frozen=True)
class Difference:
    """How much more the second of two commits costs. `sweeps` is how many agree on that.

    It is `contested` if all sweeps before the last say otherwise. `spent` is the rounds that were planned
    for it in all, and `levels` are the two commits' own values.
    """

    estimate: Estimate
    spent: int = 0
    sweeps: int = 0
    contested: bool = False
    levels: tuple[float, float] = (0.0, 0.0)
    unit: str = ""

    @property
    def effect(self) -> float:
        return self.estimate.effect

    @property
    def noise(self) -> float:
        """The standard deviation of the difference in one round."""
        return float(self.estimate.error * self.estimate.rounds**0.5)

    def exceeds(self, margin: float) -> bool:
        """Whether it is proven, and seems larger than the margin."""
        proven = self.estimate.freedom > 0 and replace(self.estimate, rounding=0.0).p < ERROR_RATE
        return proven and self.effect > margin

    def agrees_with(self, other: "Difference", margin: float) -> bool:
        noise = self.estimate.noise_width + other.estimate.noise_width
        return abs(self.effect - other.effect) <= max(margin, noise)

    def stays_below(self, limit: float) -> bool:
        whole = self.estimate.untrimmed or self.estimate
        return whole.freedom > 0 and whole.effect + whole.noise_width < limit


def difference(batches: Sequence[Batch], pair: CommitPair, margin: float) -> Difference:
    """From the rounds that booted both, so that drift cancels. Sweeps at odds with the last are dropped."""
    planned = [batch for batch in batches if set(pair) <= set(batch.commits)]
    spent = sum(batch.rounds for batch in planned)
    if not (kept := [batch for batch in planned if _shared_rounds(batch, pair)]):
        return Difference(Estimate(0.0, "confounded"), spent)
    *others, last = kept
    kept = [*(batch for batch in others if not _at_odds(_table([batch, last], pair), margin)), last]
    estimate, contested = _table(kept, pair).contrast(_WEIGHTS), bool(others) and len(kept) == 1
    # The machine may have been faster or slower in the earlier sweeps.
    before = float(np.log(list(last.values[pair[0]].values())).mean())
    after = before + (estimate.effect if last.better == "lower" else -estimate.effect)
    return Difference(estimate, spent, len(kept), contested, (ratio(before), ratio(after)), last.unit)


def _shared_rounds(batch: Batch, pair: CommitPair) -> list[str]:
    first, second = (batch.values.get(commit, {}) for commit in pair)
    return [name for name in first if name in second]


def _at_odds(table: CostTable, margin: float) -> bool:
    if not (found := table.disagreement(_WEIGHTS)):
        return False
    p, effects = found
    return p < UNLIKE and max(effects.values()) - min(effects.values()) > margin


def _table(batches: Sequence[Batch], pair: CommitPair) -> CostTable:
    """Each sweep takes the place of a host. The other commits in it help to tell the noise."""
    codes, rounds, rows = {pair[0]: 0, pair[1]: 1}, 0, []
    for sweep, batch in enumerate(batches):
        sign = 1 if batch.better == "lower" else -1
        for name in _shared_rounds(batch, pair):
            rounds += 1
            for commit, boots in batch.values.items():
                if name in boots:
                    cell = codes.setdefault(commit, len(codes))
                    rows.append((boots[name], sign, batch.step, cell, sweep, rounds))
    values, signs, steps, *places = np.array(rows).T
    cells, sweeps, numbers = (column.astype(np.int64) for column in places)
    rounding = -np.log1p(-steps / 2 / np.maximum(values, steps))
    return CostTable(signs * np.log(values), cells, sweeps, numbers, rounding, trim=True)
