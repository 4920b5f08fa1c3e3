"""Finds the runs in a table to which one was appended without a header."""

from collections import Counter
from collections.abc import Sequence

from kmatrix.report.samples import Boot, Integers


def appended_runs(boots: Sequence[Boot], groups: Sequence[Integers]) -> list[Boot] | None:
    """Each row's boot with its `run` counted on, or None unless every part looks like a run of its own.

    `groups` are the rows of each metric. A run has several rounds in their order, and keeps a boot's
    samples together. With one sample a boot, the table may just as well be sorted by sample.
    """
    metrics = {row: metric for metric, rows in enumerate(groups) for row in rows.tolist()}
    runs: list[Counter[tuple[Boot, int]]] = [Counter()]
    latest: dict[tuple[Boot, int], int] = {}
    in_hand: set[int] = set()
    parted = []
    for row, boot in enumerate(boots):
        metric = metrics[row]
        if row and boot != boots[row - 1]:
            in_hand.clear()
        if metric not in in_hand:
            series = boot._replace(round=0), metric
            if (boot, metric) in runs[-1]:
                runs.append(Counter())
                latest.clear()
            if boot.round < latest.get(series, 0):
                return None
            latest[series] = boot.round
            in_hand.add(metric)
        runs[-1][boot, metric] += 1
        parted.append(boot._replace(run=boot.run + len(runs) - 1))
    whole = all(len({boot.round for boot, _ in run}) > 1 and run.total() >= 2 * len(run) for run in runs)
    return parted if whole else None
