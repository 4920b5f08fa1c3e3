"""What a report is made from: boots and their samples, wherever they were measured."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmatrix.formats.counting import Clock
from kmatrix.formats.plan import Analysis
from kmatrix.formats.records import Status
from kmatrix.formats.text import units
from kmatrix.formats.workloads import Better
from kmatrix.results.history import History, RecordedBoot
from kmatrix.stats.least_squares import Floats, Integers

_NUMBER = re.compile(r"(?<=.)#\d+$")

Compare = Literal["kernels", "variants"]


class CellName(NamedTuple):
    kernel: str
    variant: str

    def __str__(self) -> str:
        return f"{self.kernel}/{self.variant}"


def first_name(name: str) -> str:
    """Without the number that tells it from something else of that name in an earlier sweep."""
    return _NUMBER.sub("", name) if "#" in name else name


def first_cell(cell: CellName) -> CellName:
    return CellName(*map(first_name, cell))


def numbered(name: str, number: int) -> str:
    return f"{name}#{number}" if number > 1 else name


class MetricName(NamedTuple):
    """No kernel should change a `control`. It shows the noise, and would only water down a mean.

    With `counts`, the clock counted instructions, and the unit says so.
    """

    workload: str
    name: str
    unit: str
    better: Better
    control: bool = False
    counts: bool = False

    def __str__(self) -> str:
        return f"{self.workload}/{self.name}"

    @property
    def timed_unit(self) -> str:
        """The statistics treat counts as the times that they stand in for."""
        return units.as_timed(self.unit) if self.counts else self.unit

    @property
    def is_time(self) -> bool:
        return units.is_time(self.timed_unit)

    @property
    def is_rate(self) -> bool:
        return units.is_rate(self.timed_unit)

    def fits(self, other: "MetricName") -> bool:
        """Whether its values can be converted to the other's."""
        return self.better == other.better and units.factor(self.unit, other.unit) is not None


class SampledBoot(NamedTuple):
    """One attempt. A boot from a CSV is not `recorded`: nothing proves its state, yet it counts.

    `run` numbers the sweeps, or the tables within one file. `unknown` are the variant's parameters that
    the kernel did not know.
    """

    host: str
    round: int
    cell: CellName
    cpu: str = ""
    recorded: RecordedBoot | None = None
    run: int = 0
    unknown: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        return self.recorded.status if self.recorded else "unverified"

    @property
    def counted(self) -> bool:
        return self.recorded is None or self.recorded.status == "ok"


def active(recorded: RecordedBoot) -> dict[str, str]:
    """The mitigations that were on, each with its mode."""
    return {name: state.mode for name, state in recorded.states.items() if state.status == "on"}


class Readings(NamedTuple):
    """The samples of one metric. `boots` holds the index of each sample's boot."""

    boots: Integers
    values: Floats


def together(parts: Sequence[Readings]) -> Readings:
    return Readings(np.concatenate([p.boots for p in parts]), np.concatenate([p.values for p in parts]))


def converted(values: Floats, unit: str, to: str) -> Floats:
    """To 15 digits, so that 1.1 s is 1100 ms and no hair more."""
    factor = units.factor(unit, to)
    assert factor
    return values if factor == 1 else np.array([float(f"{v * factor:.15g}") for v in values.tolist()])


def usable(values: Floats) -> NDArray[np.bool_]:
    """Zero, or above it and far enough from the ends of a float for sums and ratios."""
    return ((values > 1e-100) & (values < 1e100)) | ~values.astype(np.bool_)


@dataclass
class Samples:
    """`cells` are in the order of the matrix. `remarks` tell what happened while the inputs were read.

    `lines` gives the first line of each metric in a CSV. `unlike_work` tells of boots whose digests
    differ. `unusable` has the boots on which a metric's values could not be used. With `sequential`,
    intervals and verdicts allow for repeated looks. All boots that count ran on the one `clock`. `compare`
    narrows the pairs of cells. Where metrics were chosen, `chosen_workloads` are those that should have some.
    `unread_hosts` counts the journals in a fleet's folder that cannot be read.
    """

    boots: list[SampledBoot] = field(default_factory=list)
    readings: dict[MetricName, Readings] = field(default_factory=dict)
    cells: list[CellName] = field(default_factory=list)
    analysis: Analysis = field(default_factory=Analysis)
    histories: list[History] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    lines: dict[MetricName, int] = field(default_factory=dict)
    unlike_work: list[str] = field(default_factory=list)
    unusable: dict[MetricName, list[SampledBoot]] = field(default_factory=dict)
    sequential: bool = False
    clock: Clock = "time"
    compare: Compare | None = None
    chosen_workloads: tuple[str, ...] = ()
    unread_hosts: int = 0

    @property
    def repeated(self) -> str:
        """The variant that the A/A control repeats."""
        plan = self.histories[0].plan
        return plan.analysis.baseline.rpartition("/")[2] or plan.cells[0].variant

    @cached_property
    def flaws(self) -> dict[str, str]:
        """The kernel's name for what each mitigation protects against."""
        rules = (rule for history in self.histories for rule in history.plan.rules)
        return {rule.name: rule.file for rule in rules if rule.file and not rule.parts}

    @cached_property
    def unknown_parameters(self) -> dict[CellName, dict[str, None]]:
        """Those that the kernel did not know on a boot that counts, in their order."""
        found: dict[CellName, dict[str, None]] = {}
        for boot in (boot for boot in self.boots if boot.unknown and boot.counted):
            found.setdefault(boot.cell, {}).update(dict.fromkeys(boot.unknown))
        return found

    @cached_property
    def skipped(self) -> set[tuple[str, CellName]]:
        """The cells of a split that a sweep had no use for, by CPU model."""
        cpus = {
            boot.recorded.attempt.token: boot.cpu for boot in self.boots if boot.recorded and boot.counted
        }
        found = set()
        for history in self.histories:
            # Each decision shows in its own boot's end, and in the attempts that follow.
            for recorded in (each for each in history.recorded_boots if each.attempt.token in cpus):
                decided = recorded.ended.skipped if recorded.ended else None
                for at in recorded.attempt.progress.skipped if decided is None else decided:
                    cell = history.plan.cells[at]
                    found.add((cpus[recorded.attempt.token], CellName(cell.kernel, cell.variant)))
        return found

    def endings(self) -> list[str]:
        """Sentences on the sweeps that ended themselves before their last round."""
        hosts: dict[str, list[str]] = {}
        for history in self.histories:
            if ending := history.position.ending:
                hosts.setdefault(ending, []).append(history.position.progress.host)
        found = [f"The sweep{(' on ' + ', '.join(on)) * all(on)} {how}." for how, on in hosts.items()]
        if any(history.plan.until and history.plan.hosts for history in self.histories):
            found.append("Each host stops on its own boots. Only a report of them all can compare hosts.")
        return found

    def is_control_cell(self, cell: CellName) -> bool:
        return first_name(cell.variant) == self.analysis.control

    def is_primary(self, metric: MetricName | None) -> bool:
        return metric is not None and str(metric) in self.analysis.primary

    def verified(self) -> dict[tuple[str, CellName], list[RecordedBoot]]:
        """The boots that proved their state, by CPU model and cell."""
        found: dict[tuple[str, CellName], list[RecordedBoot]] = {}
        for boot in self.boots:
            if boot.recorded and boot.counted:
                found.setdefault((boot.cpu, boot.cell), []).append(boot.recorded)
        return found
