"""Figures and lists as a reader wants them, in ASCII."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence

from kmatrix.report.samples import SampledBoot


def figure(value: float, digits: int = 4) -> str:
    if not value:
        return "0"
    if not 1e-4 <= value < 1e7:
        return f"{value:.{digits - 1}e}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
    magnitude = math.floor(math.log10(float(f"{value:.{digits}g}")))
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def signed(value: float) -> str:
    return f"{'-' if value < 0 else '+' if value else ''}{figure(abs(value), 3)}"


def times(ratio: float) -> str:
    return f"{figure(ratio, 3 if ratio >= 1 else 2)}x"


def percent(ratio: float, finer: int = 0) -> str:
    change = 100 * (ratio - 1)
    places = 2 if abs(change) < 0.995 else 1 if abs(change) < 19.95 else 0
    # Only nothing at all is 100% less.
    places = min(6, math.ceil(-math.log10(ratio)) - 1) if 0 < ratio < 0.1 else places
    return f"{round(change, places + finer) + 0.0:+,.{places + finer}f}%"


def with_mode(name: str, mode: str) -> str:
    return f"{name} ({mode})" if mode not in ("", "on") else name


def listed(things: Iterable[object], most: int = 4) -> str:
    names = list(dict.fromkeys(map(str, things)))
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def named_boots(boots: Sequence[SampledBoot]) -> str:
    """As in "k/a in rounds 1 and 3; k/b in round 2"."""
    several = len({boot.host for boot in boots}) > 1
    places: dict[str, list[int]] = {}
    for boot in boots:
        places.setdefault(f"{boot.cell} on {boot.host}" if several else str(boot.cell), []).append(boot.round)
    names = [f"{place} in round{'s' * (len(own) > 1)} {listed(own, 12)}" for place, own in places.items()]
    return "; ".join([*names[:8], f"and {len(names) - 8} more"] if len(names) > 9 else names)


def span(numbers: Sequence[int]) -> str:
    return str(min(numbers)) if min(numbers) == max(numbers) else f"{min(numbers)} to {max(numbers)}"


def assignments(values: Mapping[str, object]) -> str:
    """A value with a space is quoted, so that a secret one can be masked whole."""
    texts = ((key, str(values[key])) for key in sorted(values))
    return " ".join(f"{key}={json.dumps(text) if ' ' in text else text}" for key, text in texts)


def distinct(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, values)))
