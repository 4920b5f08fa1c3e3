"""Which commits of a range to test next, where some are known not to build or boot."""

import itertools
from collections.abc import Collection, Sequence

# From this many broken commits in a range on, they are taken to come in runs, and no neighbour is tried.
_A_RUN = 4
# From this many on, only the two edges of the run are still looked for.
_HOPELESS = 16


def midpoints(span: Sequence[str], broken: Collection[str], count: int) -> list[str]:
    """At most `count` that divide the span evenly, and none if it cannot be narrowed.

    When one turns out to be broken the others stay the same, so that their builds are not wasted.
    """
    last = len(span) - 1
    holes = [place for place in range(1, last) if span[place] in broken]
    nearby = (0, 1, -1) if len(holes) < _A_RUN else (0,)
    chosen: set[int] = set()
    for part in range(1, count + 1):
        places = (part * last // (count + 1) + offset for offset in nearby)
        chosen.update(itertools.islice((p for p in places if 0 < p < last and p not in holes), 1))
    gaps = list(itertools.pairwise([0, *holes, last]))
    gaps = gaps if len(holes) < _HOPELESS else [gaps[0], gaps[-1]]
    for start, end in sorted(gaps, key=lambda gap: gap[0] - gap[1]):
        if len(chosen) < count and end - start > 1 and not any(start < place < end for place in chosen):
            chosen.add((start + end) // 2)
    return [span[place] for place in sorted(chosen)]


def usable_ends(path: Sequence[str], broken: Collection[str]) -> tuple[str, str] | None:
    """The outermost two that are not known to be broken, unless too many beyond them are."""
    places = [place for place, commit in enumerate(path) if commit not in broken]
    if len(places) < 2 or places[0] + len(path) - 1 - places[-1] >= _HOPELESS:
        return None
    return path[places[0]], path[places[-1]]
