"""From estimates to verdicts, corrected for how many were asked for."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special, stats

from kmatrix.stats.estimates import Estimate

Verdict = Literal["slower", "faster", "same", "unclear"]

FALSE_DISCOVERY_RATE = 0.05
POWER = 0.8
# What to aim for while there is no spread to go by.
FIRST_ROUNDS = 6
_STEPS = np.unique(np.geomspace(1, 1e6, 150).round())


class Judgement(NamedTuple):
    """`significant` is whether an effect is proven, even one so small that the verdict is `same`."""

    verdict: Verdict
    significant: bool
    more_rounds: int | None


class Margins(NamedTuple):
    """The effects between which two cells count as the same."""

    low: float
    high: float


def judge(
    family: Sequence[tuple[Estimate, Margins]], rate: float, beside: Sequence[Estimate], advise: bool
) -> list[Judgement]:
    """At the false discovery `rate`, in which the estimates `beside` the family count too."""
    if not family:
        return []
    ps = _corrected_p([*(estimate for estimate, _ in family), *beside])
    level = rate * (1 + sum(p <= rate for p in ps)) / len(ps)
    judgements = []
    for (estimate, margins), p in zip(family, ps, strict=False):
        verdict = _verdict(estimate, p <= rate, margins)
        more = _more_rounds(estimate, level, margins.high) if advise and verdict == "unclear" else None
        judgements.append(Judgement(verdict, p <= rate, more))
    return judgements


def corrected(ps: Sequence[float]) -> list[float]:
    """Benjamini and Hochberg's adjusted p-values."""
    return np.atleast_1d(stats.false_discovery_control(ps)).tolist() if ps else []


def _corrected_p(family: Sequence[Estimate]) -> list[float]:
    """An estimate without an interval is no test, and does not count against the others."""
    tested = iter(corrected([estimate.p for estimate in family if estimate.freedom]))
    return [next(tested) if estimate.freedom else 1.0 for estimate in family]


def _verdict(estimate: Estimate, significant: bool, margins: Margins) -> Verdict:
    # To prove that cells are the same takes all boots, also trimmed ones.
    whole = estimate.untrimmed or estimate
    if whole.freedom and margins.low + whole.half_width <= whole.effect <= margins.high - whole.half_width:
        return "same"
    if significant:
        return "slower" if estimate.effect > 0 else "faster"
    return "unclear"


def _more_rounds(estimate: Estimate, level: float, room: float) -> int | None:
    """How many would probably settle it, if the estimate and the noise are what they seem.

    `level` is the p-value that a finding has to beat, and `room` the largest effect that counts as the
    same. None where more of the same would not help.
    """
    if estimate.estimator == "confounded":
        return None
    if not estimate.freedom:
        return max(1, FIRST_ROUNDS - estimate.rounds)
    growth = 1 + _STEPS / estimate.rounds
    error, freedom = estimate.error / np.sqrt(growth), estimate.freedom * growth
    luck = special.ndtri(POWER)
    size = abs(estimate.effect)
    differs = error * (special.stdtrit(freedom, 1 - estimate.share * level / 2) + luck) < size
    differs &= size > estimate.rounding
    same = np.maximum(error * (special.stdtrit(freedom, 0.975) + luck), estimate.rounding) < room - size
    same &= not estimate.untrimmed
    return int(_STEPS[np.argmax(differs | same)]) if np.any(differs | same) else None
