"""Whether a sweep went well, for the exit status."""

import collections

from kmatrix.formats import secrets
from kmatrix.results.history import History


def shortcomings(history: History) -> list[str]:
    """Empty if every boot finished, verified, with all its workloads. Retried losses are forgiven."""
    counts: collections.Counter[str] = collections.Counter()
    for recorded in history.recorded_boots:
        if recorded.status == "unverified":
            counts[f"{recorded.cell.name} is unverified: {recorded.reason}"] += 1
        for result in (measured.result for measured in recorded.measured if recorded.status != "failed"):
            if result.error:
                counts[f"{result.workload} failed on {recorded.cell.name}: {result.error}"] += 1
    position = history.position
    remarks = history.remarks() if position.finished < position.total or history.missing else []
    remarks += [text + (f" ({count} boots)" if count > 1 else "") for text, count in counts.items()]
    return list(map(secrets.masker(history.plan), remarks))
