"""From estimates to verdicts, corrected for how many were asked for."""

import math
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


def verdict(estimate: Estimate, significant: bool, margin: float) -> Verdict:
    interval = estimate.interval
    if interval and 1 - margin <= interval[0] and interval[1] <= 1 + margin:
        return "same"
    if significant:
        return "slower" if estimate.log > 0 else "faster"
    return "unclear"


def more_rounds(estimate: Estimate, level: float, margin: float) -> int | None:
    """How many would probably settle it, if the estimate and the noise are what they seem.

    `level` is the p-value that a finding has to beat. None where more of the same would not help.
    """
    if estimate.method == "confounded":
        return None
    if not estimate.freedom:
        return max(1, FIRST_ROUNDS - estimate.rounds)
    growth = 1 + _STEPS / estimate.rounds
    error, freedom = estimate.error / np.sqrt(growth), estimate.freedom * growth
    luck = special.ndtri(POWER)
    differs = error * (special.stdtrit(freedom, 1 - estimate.share * level / 2) + luck) < abs(estimate.log)
    same = error * (special.stdtrit(freedom, 0.975) + luck) < math.log1p(margin) - abs(estimate.log)
    return int(_STEPS[np.argmax(differs | same)]) if np.any(differs | same) else None
