"""One boot's profile of a workload: each function's samples, and what a unit of work cost."""

import functools
from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from kmatrix.formats.encoding.stacks import IDLE, SAID, USER, unfold
from kmatrix.formats.records import Profiled
from kmatrix.formats.text import units
from kmatrix.formats.workloads import Metric

# These count among the functions: all of the kernel's together, and those with user space.
KERNEL, BUSY = "[kernel]", "[busy]"


class ProfiledBoot(NamedTuple):
    """`number` is its place among the samples' boots, and `metrics` are those of its timed pass.

    With `by_timer`, it was sampled by the time of day.
    """

    number: int
    record: Profiled
    metrics: Sequence[Metric]
    by_timer: bool

    def profiled_cost(self, part: str) -> float:
        """The elapsed time for a unit of that part's work."""
        return self.record.seconds[part] / self.record.work[part]

    def timed_cost(self, part: str) -> float:
        """The same by the timed pass, in another unit. 0 where no metric of that measured this work."""
        said = self.record.by == (SAID,)
        names = (part,) if said else self.record.by
        own = [m for m in self.metrics if m.metric in names and min(m.values, default=0) > 0]
        if said:
            own = [m for m in own if _is_speed(m)]
        if not own or len(own) != len(names):
            return 0
        return geometric_mean(units.mean(m.values, m.unit) ** (1 if m.better == "lower" else -1) for m in own)

    def samples(self, part: str) -> Counter[str]:
        return _own_samples(self.record.stacks).get(part, Counter())

    def period(self, part: str) -> float:
        """A timer skips the samples that it is late for, as on a busy host, so those that it did take share
        the time that passed. Counted instructions and cycles are skipped by no busy CPU."""
        taken = self.samples(part)[BUSY] + self.samples(part)[IDLE]
        return self._nanoseconds(part) / taken if self.by_timer and taken else self.record.period

    def each_sample(self, part: str) -> float:
        """The time that one stands for, in a unit of that part's work."""
        return self.period(part) / self.record.work[part]

    def idle(self, part: str) -> float:
        return max(0.0, 1 - self.samples(part)[BUSY] * self.period(part) / self._nanoseconds(part))

    def _nanoseconds(self, part: str) -> float:
        return self.record.seconds[part] * 1e9 * self.record.cpus


def _is_speed(metric: Metric) -> bool:
    """Counted instructions stand in for the time that the workload gave."""
    unit = units.as_timed(metric.unit)
    return units.is_time(unit) if metric.better == "lower" else units.is_rate(unit)


def plain(symbol: str) -> str:
    """Without what the compiler adds to a copy or a part of a function, such as .isra.0 or .cold."""
    return symbol.partition(".")[0] or symbol


@functools.lru_cache(maxsize=4096)
def _own_samples(stacks: str) -> dict[str, Counter[str]]:
    """By part and by the function that ran. Raises ValueError."""
    parts: dict[str, Counter[str]] = {}
    for stack, count in unfold(stacks).items():
        name = plain(stack[-1])
        sums = () if name == IDLE else (BUSY,) if name == USER else (BUSY, KERNEL)
        parts.setdefault(stack[0], Counter()).update(dict.fromkeys((name, *sums), count))
    return parts


def fault(record: Profiled) -> str:
    """Why it cannot be used. Empty if it can."""
    if record.error:
        return record.error
    amounts = (record.period, record.cpus, *record.work.values(), *record.seconds.values())
    try:
        _own_samples(record.stacks)
    except ValueError:
        return "its record is damaged"
    sound = record.work.keys() == record.seconds.keys() and all(1e-30 < each < 1e30 for each in amounts)
    return "" if sound else "its record is damaged"
