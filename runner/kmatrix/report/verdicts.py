"""From estimates to verdicts, corrected for how many were asked for."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import special, stats

from kmatrix.report.estimates import Estimate

Verdict = Literal["slower", "faster", "same", "unclear"]

FALSE_DISCOVERY_RATE = 0.05
POWER = 0.8
# What to aim for while there is no spread to go by.
FIRST_ROUNDS = 6
_STEPS = np.unique(np.geomspace(1, 1e6, 150).round())


def corrected(ps: Sequence[float]) -> list[float]:
    """Benjamini and Hochberg's adjusted p-values."""
    return np.atleast_1d(stats.false_discovery_control(ps)).tolist() if ps else []


def corrected_p(family: Sequence[Estimate]) -> list[float]:
    """An estimate without an interval is no test, and does not count against the others."""
    tested = iter(corrected([estimate.p for estimate in family if estimate.freedom]))
    return [next(tested) if estimate.freedom else 1.0 for estimate in family]


def within(estimate: Estimate, low: float, high: float) -> bool:
    """Whether it is proven to lie between these effects. That takes all boots, also trimmed ones."""
    whole = estimate.untrimmed or estimate
    return bool(whole.freedom) and low + whole.half_width <= whole.effect <= high - whole.half_width


def verdict(estimate: Estimate, significant: bool, same: bool) -> Verdict:
    if same:
        return "same"
    if significant:
        return "slower" if estimate.effect > 0 else "faster"
    return "unclear"


def more_rounds(estimate: Estimate, level: float, room: float) -> int | None:
    """How many would probably settle it, if the estimate and the noise are what they seem.

    `level` is the p-value that a finding has to beat, and `room` the largest effect that counts as the
    same. None where more of the same would not help.
    """
    if estimate.method == "confounded":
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
