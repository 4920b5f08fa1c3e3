"""Two cells' profiles of one workload, as the change in each function's time for the same work.

A boot's samples are divided by the work that it did. Each part of a workload then weighs the same, as each
metric does in the workload's mean, and all time is a fraction of the baseline's busy CPU time.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from kmatrix.formats.encoding.stacks import CPU_CLOCK, IDLE, USER, Stack, unfold
from kmatrix.report.answers import Results
from kmatrix.report.measures import BootIndex
from kmatrix.report.profiles.boots import BUSY, KERNEL, ProfiledBoot, fault, plain
from kmatrix.report.samples import CellName, Samples, first_name
from kmatrix.stats.estimates import Estimate
from kmatrix.stats.least_squares import Floats
from kmatrix.stats.method import FIXED_ROUNDS, SEQUENTIAL
from kmatrix.stats.verdicts import FALSE_DISCOVERY_RATE, Margins

MOST_SYMBOLS = 300
_SUMS = (BUSY, KERNEL, USER)
_NORMAL_95 = 1.96
# Two passes disagree if their changes lie this far apart, both in points and as a part of the larger.
_GROSS_POINTS, _GROSS_PART = 0.05, 1 / 3


class Shift(NamedTuple):
    """How a function's own time changes from its `baseline` time. A `clear` change is more than chance."""

    symbol: str
    change: float
    interval: tuple[float, float] | None
    baseline: float
    clear: bool


@dataclass(frozen=True, eq=False)
class Profile:
    """`symbols` are the kernel's, largest growth first. With `user` they make up `busy`.

    `elapsed` is the change in the time by the clock. `idle` is the part of that in which a CPU had nothing
    to do, for the baseline and the cell, or None with an event that is no time. `by` is as in `Profiled`.
    `timed` is what the timed pass of the same boots gives for `elapsed`, if it measured the same work.
    With `disagrees`, the two lie far apart, and further than the differences between boots explain.
    `weights` turn the time of each part that counts into a fraction of the baseline's.
    """

    cell: CellName
    baseline: CellName
    workload: str
    cpu: str
    event: str
    by: tuple[str, ...]
    symbols: tuple[Shift, ...]
    busy: Shift
    kernel: Shift
    user: Shift
    elapsed: float
    timed: float | None
    disagrees: bool
    idle: tuple[float, float] | None
    boots: Sequence[ProfiledBoot]
    baseline_boots: Sequence[ProfiledBoot]
    weights: Mapping[str, float]

    def stacks(self, boots: Sequence[ProfiledBoot]) -> dict[Stack, float]:
        """The mean time of each stack on these boots, without its part."""
        times: dict[Stack, float] = {}
        for boot in boots:
            each = {part: boot.each_sample(part) * w / len(boots) for part, w in self.weights.items()}
            for (part, *frames), count in unfold(boot.record.stacks).items():
                if part in self.weights and frames != [IDLE]:
                    names = list(map(plain, frames))
                    # A function and the part that was split off it are one frame.
                    stack = tuple(
                        n for at, n in enumerate(names) if n == frames[at] or n not in names[:at][-1:]
                    )
                    times[stack] = times.get(stack, 0) + count * each[part]
        return times


def profiles(results: Results) -> Iterator[Profile]:
    """One for each two cells that are compared, on each workload and CPU model that both have profiles of."""
    if not any(boot.recorded and boot.recorded.profiles for boot in results.samples.boots):
        return
    asked: dict[tuple[CellName, CellName, str, str], list[str]] = {}
    for answer in results.judged:
        pair, measure = answer.question, answer.measure
        assert measure.metric
        key = pair.cell, pair.baseline, measure.workload, measure.cpu
        asked.setdefault(key, []).extend([measure.metric.name] * (not results.only_shows_noise(measure)))
    for (cell, baseline, workload, cpu), metrics in asked.items():
        if found := compare(results.samples, cell, baseline, workload, metrics, cpu, results.index):
            yield found


def compare(
    samples: Samples,
    cell: CellName,
    baseline: CellName,
    workload: str,
    metrics: Collection[str] = (),
    cpu: str | None = None,
    index: BootIndex | None = None,
) -> Profile | None:
    """None unless both cells have a profile. Where `metrics` name parts of the workload, only those count.

    Without a `cpu`, it is of the CPU model with the most boots.
    """
    if not (sides := _alike(samples, (cell, baseline), workload, cpu)):
        return None
    own, others = sides
    boots, first = [*own, *others], own[0]
    if not (weights := _weights(_parts(samples, workload, boots, metrics), others)):
        return None
    names, times, variances = _times(boots, weights)
    index = index or BootIndex(samples)
    method, numbers = SEQUENTIAL if samples.sequential else FIXED_ROUNDS, np.array([b.number for b in boots])
    codes = index.codes({cell: 1.0, baseline: -1.0})
    signs = np.array([1 / len(own)] * len(own) + [-1 / len(others)] * len(others))
    # A few boots can agree by luck, so no interval is narrower than the counts of samples allow.
    floors = np.outer(np.ones(len(boots)), _NORMAL_95 * np.sqrt(signs**2 @ variances) / 2)

    def shifts(columns: Sequence[int], among: int) -> Iterator[Shift]:
        tables = [index.table(numbers, times[:, c], floors[:, c], trim=False) for c in columns]
        tests = [(method.contrast(table, codes), Margins(0, 0)) for table in tables]
        judgements = method.judge(tests, FALSE_DISCOVERY_RATE * len(columns) / max(among, 1), (), False)
        for column, table, (estimate, _), judged in zip(columns, tables, tests, judgements, strict=True):
            change, width = estimate.effect, estimate.half_width
            interval = (_tidy(change - width), _tidy(change + width)) if estimate.freedom else None
            level = _tidy(table.level(index.cell_codes[baseline], codes, estimate))
            yield Shift(names[column], _tidy(change), interval, level, judged.significant)

    totals = [names.index(name) for name in _SUMS]
    largest = [c for c in np.argsort(-np.abs(signs @ times), kind="stable").tolist() if c not in totals]
    symbols = sorted(shifts(largest[:MOST_SYMBOLS], len(largest)), key=lambda s: (-s.change, s.symbol))
    busy, kernel, user = shifts(totals, len(totals))
    profiled = _relative(ProfiledBoot.profiled_cost, boots, others, weights)
    elapsed, timed, disagrees = _tidy(float(signs @ profiled)), None, False
    if all(boot.timed_cost(part) for boot in boots for part in weights):
        unprofiled = _relative(ProfiledBoot.timed_cost, boots, others, weights)
        gaps = index.table(numbers, profiled - unprofiled, np.zeros(len(boots)), trim=False)
        timed = _tidy(float(signs @ unprofiled))
        disagrees = _disagree(elapsed, timed, method.contrast(gaps, codes))
    return Profile(
        cell=cell,
        baseline=baseline,
        workload=workload,
        cpu=samples.boots[first.number].cpu,
        event=first.record.event,
        by=first.record.by,
        symbols=tuple(symbols),
        busy=busy,
        kernel=kernel,
        user=user,
        elapsed=elapsed,
        timed=timed,
        disagrees=disagrees,
        idle=(_idle(others, weights), _idle(own, weights)) if first.record.event == CPU_CLOCK else None,
        boots=own,
        baseline_boots=others,
        weights=weights,
    )


def _tidy(value: float) -> float:
    return round(value, 9) + 0.0


def _alike(
    samples: Samples, cells: Sequence[CellName], workload: str, cpu: str | None
) -> list[list[ProfiledBoot]] | None:
    """Each cell's boots whose figures count, of the kind that they have most of: one CPU model, one event,
    and one measure of work."""
    measured = [taken.boots for metric, taken in samples.readings.items() if metric.workload == workload]
    kinds: dict[object, list[list[ProfiledBoot]]] = {}
    for number in np.unique(np.concatenate(measured)).tolist() if measured else ():
        boot = samples.boots[number]
        if boot.recorded and boot.cell in cells and cpu in (None, boot.cpu):
            for record in boot.recorded.profiles:
                if record.workload == first_name(workload) and not fault(record):
                    sides = kinds.setdefault((boot.cpu, record.event, record.by), [[] for _ in cells])
                    results = (part.result for part in boot.recorded.measured)
                    metrics = [
                        m for r in results if first_name(r.workload) == record.workload for m in r.metrics
                    ]
                    by_timer = record.event == CPU_CLOCK and samples.clock == "time"
                    sides[cells.index(boot.cell)].append(ProfiledBoot(number, record, metrics, by_timer))
                    break
    return max(filter(all, kinds.values()), key=lambda sides: min(map(len, sides)), default=None)


def _parts(
    samples: Samples, workload: str, boots: Sequence[ProfiledBoot], metrics: Collection[str]
) -> list[str]:
    shared = [part for part in boots[0].record.work if all(part in boot.record.work for boot in boots)]
    controls = {m.name for m in samples.readings if m.workload == workload and m.control}
    return [p for p in shared if p in metrics] or [p for p in shared if p not in controls] or shared


def _relative(
    cost: Callable[[ProfiledBoot, str], float],
    boots: Sequence[ProfiledBoot],
    baseline: Sequence[ProfiledBoot],
    parts: Collection[str],
) -> Floats:
    """Each boot's cost as a multiple of the baseline's mean, with every part weighing the same."""
    means = {part: fmean(cost(boot, part) for boot in baseline) for part in parts}
    return np.array([fmean(cost(boot, part) / mean for part, mean in means.items()) for boot in boots])


def _disagree(elapsed: float, timed: float, gap: Estimate) -> bool:
    """A gap that may be noise shows in the functions' own intervals, unless there are none."""
    gross = abs(elapsed - timed) > max(_GROSS_POINTS, _GROSS_PART * max(abs(elapsed), abs(timed)))
    return gross and (gap.excludes_zero or not gap.freedom)


def _idle(boots: Sequence[ProfiledBoot], parts: Collection[str]) -> float:
    return _tidy(fmean(boot.idle(part) for boot in boots for part in parts))


def _weights(parts: Sequence[str], baseline: Sequence[ProfiledBoot]) -> dict[str, float]:
    means = {p: fmean(b.samples(p)[BUSY] * b.each_sample(p) for b in baseline) for p in parts}
    means = {part: mean for part, mean in means.items() if mean}
    return {part: 1 / mean / len(means) for part, mean in means.items()}


def _times(boots: Sequence[ProfiledBoot], weights: Mapping[str, float]) -> tuple[list[str], Floats, Floats]:
    """The names, each one's time on each boot, and the variance that sampling alone gives that."""
    names = sorted(set(_SUMS).union(*(boot.samples(part) for boot in boots for part in weights)) - {IDLE})
    columns = {name: column for column, name in enumerate(names)}
    times, variances = np.zeros((2, len(boots), len(names)))
    for row, boot in enumerate(boots):
        for part, weight in weights.items():
            each = boot.each_sample(part) * weight
            for name, count in (item for item in boot.samples(part).items() if item[0] != IDLE):
                times[row, columns[name]] += count * each
                # A timer samples evenly, so chance moves samples between functions and leaves their sum.
                variances[row, columns[name]] += (1 if name == BUSY else count) * each**2
    return names, times, variances
