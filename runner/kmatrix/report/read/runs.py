"""Adds CSVs to what is known. A copy of known boots counts once, and a separate run gets rounds of its own.

A CSV has no token that names a boot, so its values have to show which of the two it is.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kmatrix.formats.text.words import counted
from kmatrix.host.errors import BadInput
from kmatrix.report.samples import (
    CellName,
    MetricName,
    Readings,
    SampledBoot,
    Samples,
    converted,
    first_cell,
    first_name,
    together,
)
from kmatrix.report.wording import span
from kmatrix.stats.least_squares import Integers

# Values with fewer digits than this in all can be equal by chance.
_TELLING_DIGITS = 6

# The sum of a boot's samples, by workload and metric.
Sums = dict[tuple[str, str], float]


def _sums(readings: Mapping[MetricName, Readings], count: int) -> list[Sums]:
    found: list[Sums] = [{} for _ in range(count)]
    for metric, (boots, values) in readings.items():
        key, present = (first_name(metric.workload), first_name(metric.name)), np.unique(boots)
        for boot, total in zip(present.tolist(), np.bincount(boots, values)[present].tolist(), strict=True):
            found[boot][key] = found[boot].get(key, 0.0) + total
    return found


def _agree(one: Sums, other: Sums) -> bool | None:
    """None if they have no metric in common."""
    shared = one.keys() & other.keys()
    return all(math.isclose(one[key], other[key]) for key in shared) if shared else None


def _marks(cell: CellName, sums: Sums) -> list[tuple[object, ...]]:
    """What to look a copy up by."""
    digits = {key: f"{total:.9g}" for key, total in sums.items()}
    telling = sum(len(text.replace(".", "").strip("0")) for text in digits.values()) >= _TELLING_DIGITS
    return [(first_cell(cell), *item) for item in digits.items()] if telling else []


@dataclass(eq=False)
class _HostRun:
    """One run on one host. Its own round numbers plus `shift` are the report's, which lie above `after`."""

    source: Path | None
    shift: int
    after: float
    last: int = 0
    boots: dict[tuple[int, CellName], dict[CellName, int]] = field(default_factory=dict)
    cells: set[CellName] = field(default_factory=set)
    # The round that has each mark, or None where several have.
    marks: dict[tuple[object, ...], int | None] = field(default_factory=dict)

    def note(self, index: int, boot: SampledBoot, sums: Sums) -> None:
        self.boots.setdefault((boot.round, first_cell(boot.cell)), {})[boot.cell] = index
        self.cells.add(boot.cell)
        self.last = max(self.last, boot.round)
        for mark in _marks(boot.cell, sums):
            self.marks[mark] = boot.round if self.marks.get(mark, boot.round) == boot.round else None


class Runs:
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._parts = {metric: [readings] for metric, readings in samples.readings.items()}
        self._metrics = {metric[:2]: metric for metric in samples.readings}
        self._sums = _sums(samples.readings, len(samples.boots))
        self._cpus = {boot.host: boot.cpu for boot in samples.boots if boot.cpu}
        self._runs: dict[str, list[_HostRun]] = {}
        sweeps: dict[tuple[str, int], _HostRun] = {}
        for index, boot in enumerate(samples.boots):
            assert boot.recorded
            if (boot.host, boot.run) not in sweeps:
                shift = boot.round - boot.recorded.attempt.round - 1
                sweeps[boot.host, boot.run] = _HostRun(None, shift, shift)
                self._runs.setdefault(boot.host, []).append(sweeps[boot.host, boot.run])
            run = sweeps[boot.host, boot.run]
            run.last = max(run.last, boot.round)
            if boot.counted:
                run.note(index, boot, self._sums[index])

    def finish(self) -> Samples:
        self._samples.readings = {metric: together(parts) for metric, parts in self._parts.items()}
        self._samples.cells = list(dict.fromkeys(self._samples.cells))
        return self._samples

    def add(self, table: Samples, source: Path) -> None:
        readings = dict(self._in_known_units(table, source))
        sums = _sums(readings, len(table.boots))
        parts: dict[tuple[int, str], dict[int, SampledBoot]] = {}
        for local, boot in enumerate(table.boots):
            parts.setdefault((boot.run, boot.host), {})[local] = boot
        places = np.zeros(len(table.boots), dtype=np.int64)
        fresh: list[set[tuple[str, str]]] = [set() for _ in table.boots]
        for (_, host), boots in parts.items():
            for local, index, run in self._place(boots, sums, host, source):
                places[local], boot = index, self._samples.boots[index]
                # A journal has all that its boots yielded, and may have left some of it out for a reason.
                if not boot.recorded:
                    fresh[local] = sums[local].keys() - self._sums[index].keys()
                    self._sums[index] = sums[local] | self._sums[index]
                    run.note(index, boot, self._sums[index])
                    self._samples.cells.append(boot.cell)
        for metric, (local_boots, values) in readings.items():
            key = first_name(metric.workload), first_name(metric.name)
            if (keep := np.array([key in keys for keys in fresh])[local_boots]).any():
                self._parts.setdefault(metric, []).append(Readings(places[local_boots[keep]], values[keep]))
        self._samples.remarks += table.remarks

    def _in_known_units(self, table: Samples, source: Path) -> Iterator[tuple[MetricName, Readings]]:
        for metric, (boots, values) in table.readings.items():
            if not metric.fits(first := self._metrics.setdefault(metric[:2], metric)):
                raise BadInput(
                    f"{source}, line {table.lines[metric]}: {metric} has the unit {metric.unit!r} and is "
                    f"better when {metric.better}, but {first.unit!r} and {first.better} in another input",
                    "Only times, sizes and rates are converted. Give another metric another name.",
                )
            yield first, Readings(boots, converted(values, metric.unit, first.unit))

    def _place(
        self, boots: dict[int, SampledBoot], sums: list[Sums], host: str, source: Path
    ) -> Iterator[tuple[int, int, _HostRun]]:
        """For each of one host's boots in a table: which boot of the report it is, and of which run."""
        runs, continued = self._runs.setdefault(host, []), None
        for run in runs:
            if boots and (copy := self._copied(run, boots, sums, source)):
                shift, known = copy
                yield from ((local, index, run) for local, index in known.items())
                boots = {local: boot for local, boot in boots.items() if local not in known}
                continued = shift if run is runs[-1] else None
        if not boots:
            return
        run, shift = self._run_for(boots, sums, runs, continued, source)
        known = self._overlap(run, boots, sums, shift)
        for local, boot in boots.items():
            if local not in known:
                known[local] = len(self._samples.boots)
                cpu = boot.cpu or self._cpus.get(host, "")
                self._samples.boots.append(SampledBoot(host, boot.round + shift, boot.cell, cpu))
                self._sums.append({})
            yield local, known[local], run

    def _overlap(
        self, run: _HostRun, boots: dict[int, SampledBoot], sums: list[Sums], shift: int
    ) -> dict[int, int]:
        """Beside other sweeps, an export may have numbered a name that its own journal has plain."""
        found = {}
        for local, boot in boots.items():
            namesakes = run.boots.get((boot.round + shift, first_cell(boot.cell)), {})
            if boot.cell in namesakes:
                found[local] = namesakes[boot.cell]
            elif _marks(boot.cell, sums[local]) or not run.source:
                found.update((local, i) for i in namesakes.values() if _agree(sums[local], self._sums[i]))
        return found

    def _copied(
        self, run: _HostRun, boots: dict[int, SampledBoot], sums: list[Sums], source: Path
    ) -> tuple[int, dict[int, int]] | None:
        """If the table repeats this run: what to add to its rounds, and which boots they then are."""
        for shift in dict.fromkeys((run.shift, 0)):
            known = self._overlap(run, boots, sums, shift)
            if {_agree(sums[local], self._sums[index]) for local, index in known.items()} - {None} == {True}:
                return shift, known
        # It may have been renumbered or edited. Then only values that are no coincidence can tell.
        shifts = {
            local: {
                n - boot.round for n in map(run.marks.get, _marks(boot.cell, sums[local])) if n is not None
            }
            for local, boot in boots.items()
        }
        for shift, _ in Counter(shift for each in shifts.values() for shift in each).most_common(1):
            known = self._overlap(run, boots, sums, shift)
            agreed = {local: _agree(sums[local], self._sums[index]) for local, index in known.items()}
            proof = sum(bool(agreed[local]) and shift in shifts[local] for local in known)
            if 2 * proof > max(len(known), min(len(boots), len(run.boots))):
                if edited := [boots[local] for local in known if agreed[local] is False]:
                    self._samples.remarks.append(
                        f"{source} repeats boots that were given before, with other values for "
                        f"{counted(len(edited), 'boot')}, such as {edited[0].cell} in its round "
                        f"{edited[0].round}. The earlier values count"
                    )
                return shift, known
        return None

    def _run_for(
        self,
        boots: dict[int, SampledBoot],
        sums: list[Sums],
        runs: list[_HostRun],
        shift: int | None,
        source: Path,
    ) -> tuple[_HostRun, int]:
        """New boots belong to the host's latest run, unless that is a whole sweep or has other values."""
        rounds, host = [boot.round for boot in boots.values()], next(iter(boots.values())).host
        if not runs:
            runs.append(_HostRun(source, 0, -math.inf))
            return runs[0], 0
        run = runs[-1]
        if shift is not None or run.source:
            known = self._overlap(run, boots, sums, step := run.shift if shift is None else shift)
            clash = any(_agree(sums[local], self._sums[index]) is False for local, index in known.items())
            if not clash and min(rounds) + step > run.after:
                apart = run.cells.isdisjoint(boot.cell for boot in boots.values())
                if apart and shift is None and min(rounds) + step <= run.last:
                    self._samples.remarks.append(
                        "cells from separate tables were paired by their round numbers. If they did not "
                        "take turns within one run, drift over time is in the figures"
                    )
                return run, step
        shift = max(0, run.last - min(rounds) + 1)
        if shift:
            self._samples.remarks.append(
                f"{source} holds a separate run on {host}, so its rounds {span(rounds)} count as "
                f"{span([number + shift for number in rounds])}. A CSV cannot show whether cells of one "
                "name were alike in both runs: if they were not, rename them"
            )
        runs.append(_HostRun(source, shift, run.last))
        return runs[-1], shift


def appended_runs(boots: Sequence[SampledBoot], groups: Sequence[Integers]) -> list[SampledBoot] | None:
    """Finds the runs in a table to which one was appended without a header.

    It gives each row's boot with its `run` counted on, or None unless every part looks like a run.
    `groups` are the rows of each metric. A run has several rounds in their order, and keeps a boot's
    samples together. With one sample a boot, the table may just as well be sorted by sample.
    """
    metrics = {row: metric for metric, rows in enumerate(groups) for row in rows.tolist()}
    runs: list[Counter[tuple[SampledBoot, int]]] = [Counter()]
    latest: dict[tuple[SampledBoot, int], int] = {}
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
