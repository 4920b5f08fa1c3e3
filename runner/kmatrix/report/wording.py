"""Figures and lists as a reader wants them, in ASCII."""

import math
from collections.abc import Iterable, Sequence

from kmatrix.report.estimates import Estimate


def figure(value: float, digits: int = 4) -> str:
    if not 1e-4 <= value < 1e7:
        return f"{value:.{digits - 1}e}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(value)))}f}"


def times(ratio: float) -> str:
    return f"{figure(ratio, 3 if ratio >= 1 else 2)}x"


def percent(ratio: float) -> str:
    change = 100 * (ratio - 1)
    return f"{change:+.{2 if abs(change) < 0.995 else 1 if abs(change) < 19.95 else 0}f}%"


def slowdown(ratio: float) -> str:
    return percent(ratio) if 0.5 < ratio < 2 else times(ratio)


def interval(estimate: Estimate) -> str:
    """In the style of its estimate, except that no percentage runs into four digits."""
    if not estimate.interval:
        return "no interval"
    style = percent if 0.5 < estimate.slowdown < 2 and estimate.interval[1] < 10 else times
    return " to ".join(map(style, estimate.interval))


def with_interval(estimate: Estimate) -> str:
    return f"{slowdown(estimate.slowdown)} ({interval(estimate)})"


def counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"


def listed(things: Iterable[object], most: int = 4) -> str:
    names = list(dict.fromkeys(map(str, things)))
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def span(numbers: Sequence[int]) -> str:
    return str(min(numbers)) if min(numbers) == max(numbers) else f"{min(numbers)} to {max(numbers)}"
