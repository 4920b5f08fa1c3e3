"""How much work a profiled pass did. Where a workload runs for a fixed time, a slow kernel does less."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kmatrix.agent.workloads.output import MOST_WORK_LINES
from kmatrix.agent.workloads.profile.perf import NoProfile
from kmatrix.agent.workloads.profile.samples import Span
from kmatrix.formats.encoding.stacks import SAID
from kmatrix.formats.text import units
from kmatrix.formats.workloads import WALL, Metric, Result, Workload

_MOST_PARTS = 200
# In nanoseconds. A command's end is known only once its shell has been reaped.
_SLACK = 10**8


class WorkDone(NamedTuple):
    """`amounts` are by part, each in a unit of its own. `by` is as in `Profiled`."""

    by: tuple[str, ...]
    amounts: dict[str, float]
    spans: list[Span]

    @property
    def seconds(self) -> dict[str, float]:
        total: Counter[str] = Counter()
        for span in self.spans:
            total[span.part] += span.ended - span.began
        return {part: nanoseconds / 1e9 for part, nanoseconds in total.items()}


def work_done(
    workload: Workload, result: Result, commands: Sequence[tuple[int, int]], said: Sequence[str]
) -> WorkDone:
    """`commands` are when each that counts began and ended, and `said` the lines of @work."""
    whole = [Span(began, ended, "") for began, ended in commands]
    if said and not workload.profile_by:
        return _as_said([line.split() for line in said], whole)
    if not (metrics := _speeds(workload, result)):
        return WorkDone((WALL,), {"": workload.steps.repeat}, whole)
    logs = [(1 if m.better == "higher" else -1) * math.log(units.mean(m.values, m.unit)) for m in metrics]
    seconds = sum(span.ended - span.began for span in whole) / 1e9
    names = tuple(metric.metric for metric in metrics)
    return WorkDone(names, {"": seconds * math.exp(sum(logs) / len(logs))}, whole)


def _speeds(workload: Workload, result: Result) -> list[Metric]:
    """The metrics that tell how fast the work went. None where each run is taken to do the same."""
    if workload.profile_by == WALL:
        return []
    own = [metric for metric in result.metrics if metric.metric != WALL and min(metric.values) > 0]
    if workload.profile_by:
        if not (named := [metric for metric in own if metric.metric == workload.profile_by]):
            raise NoProfile(f"profile_by names {workload.profile_by}, which is no metric above zero")
        return named
    own = [metric for metric in own if not metric.control]
    rates = [metric for metric in own if metric.better == "higher" and units.is_rate(metric.unit)]
    return rates or [metric for metric in own if metric.better == "lower" and units.is_time(metric.unit)]


def _as_said(lines: list[list[str]], whole: list[Span]) -> WorkDone:
    if len(lines) > MOST_WORK_LINES:
        raise NoProfile(f"it printed {SAID} more than {MOST_WORK_LINES:,} times")
    if len({len(words) for words in lines}) > 1:
        raise NoProfile(f"it printed {SAID} both with a name and without")
    amounts: dict[str, float] = {}
    spans = []
    for words in lines:
        part, amount = words[:2] if words[1:] else ("", words[0])
        amounts[part] = amounts.get(part, 0) + float(amount)
        spans += [Span(int(words[2]), int(words[3]), part)] if part else []
    spans = sorted(spans) or whole
    if len(amounts) > _MOST_PARTS or not all(amounts.values()):
        raise NoProfile(f"its {SAID} names more than {_MOST_PARTS} parts, or one that did nothing")
    times = [whole[0].began, *(time for span in spans for time in span[:2]), whole[-1].ended + _SLACK]
    if any(one > other for one, other in itertools.pairwise(times)):
        raise NoProfile(f"the times of its {SAID} overlap, or are not nanoseconds of CLOCK_MONOTONIC")
    return WorkDone((SAID,), amounts, spans)
