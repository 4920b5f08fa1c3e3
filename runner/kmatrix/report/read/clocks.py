"""Keeps counts of instructions apart from times, and gives them their units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kmatrix.formats.counting import Clock
from kmatrix.formats.records import Measured
from kmatrix.formats.text import units
from kmatrix.formats.workloads import Metric
from kmatrix.host.errors import BadInput
from kmatrix.report.wording import listed
from kmatrix.results.history import History, RecordedBoot

_KINDS: dict[Clock, str] = {"instructions": "counts of instructions", "time": "times"}


def one_clock(inputs: Mapping[str, set[Clock]], chosen: Clock | None) -> Clock:
    """What a report of these measures. Each input's name comes with the clocks of its boots."""
    holders = {clock: [name for name, own in inputs.items() if clock in own] for clock in _KINDS}
    present = [clock for clock, names in holders.items() if names]
    if chosen and present and chosen not in present:
        raise BadInput(f"the input has no {_KINDS[chosen]}", "Leave out --measure.")
    if not chosen and len(present) > 1:
        first, second = (f"{_KINDS[clock]} ({listed(holders[clock], 2)})" for clock in present)
        raise BadInput(
            f"the input has both {first} and {second}, which cannot be compared",
            "Choose one kind with `--measure instructions` or `--measure time`.",
        )
    return chosen or next(iter(present), "time")


def on_clock(histories: Sequence[History], clock: Clock) -> list[History]:
    """Without the sweeps that ran on the other clock alone. In the rest, such boots do not count."""
    return [
        replace(history, recorded_boots=tuple(_boot(boot, clock) for boot in history.recorded_boots))
        for history in histories
        if clock in history.clocks or not history.clocks
    ]


def _boot(boot: RecordedBoot, clock: Clock) -> RecordedBoot:
    if boot.clock == clock == "instructions":
        return replace(boot, measured=tuple(map(_in_instructions, boot.measured)))
    if boot.clock in (clock, None) or not boot.ended or boot.status == "failed":
        return boot
    reason = f"it measured {boot.clock}, and this report has only {_KINDS[clock]}"
    return replace(boot, measured=(), ended=replace(boot.ended, status="unverified", reason=reason))


def _in_instructions(part: Measured) -> Measured:
    """A workload knows nothing of the clock, and has given its counts in units of time."""
    return replace(part, result=replace(part.result, metrics=tuple(map(_metric, part.result.metrics))))


def _metric(metric: Metric) -> Metric:
    unit, scale = units.as_counted(metric.unit)
    values, series = (tuple(value * scale for value in each) for each in (metric.values, metric.series))
    return replace(metric, unit=unit, values=values, series=series)
