"""Deleting entries of the cache, by name or by age."""

import time
from collections.abc import Collection

from kmatrix.host import cache, inventory
from kmatrix.host.errors import BadInput, suggest

_DAY = 24 * 3600


def prune(names: Collection[str], days: float) -> list[int]:
    """Delete what was abandoned or not used for `days`, and return the size of each.

    `names` are kinds or entries to which that is limited, if there are any.
    """
    with cache.alone():
        entries = inventory.entries()
        known = sorted({name for entry in entries for name in (entry.kind, entry.label)})
        if unknown := sorted(set(names).difference(known)):
            raise BadInput(f"the cache holds no {unknown[0]}", suggest(unknown[0], known))
        doomed = [
            entry
            for entry in entries
            if (not names or entry.kind in names or entry.label in names)
            and (entry.abandoned or entry.used <= time.time() - days * _DAY)
        ]
        sizes = [entry.size() for entry in doomed]
        inventory.remove(doomed)
    return sizes
