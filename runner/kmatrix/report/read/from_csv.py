"""From the rows of a CSV to samples, strictly. The ways to spell them are all in spelling.py."""

import operator
from array import array
from dataclasses import replace
from pathlib import Path

import numpy as np

from kmatrix.formats.comparisons import is_default_control
from kmatrix.formats.counting import Clock
from kmatrix.formats.plan import MARGIN_LIMIT, Analysis
from kmatrix.formats.text import units
from kmatrix.host.errors import BadInput, suggest
from kmatrix.report.read import spelling
from kmatrix.report.read.runs import appended_runs
from kmatrix.report.read.spelling import COLUMNS
from kmatrix.report.samples import (
    CellName,
    MetricName,
    Readings,
    SampledBoot,
    Samples,
    converted,
    usable,
)
from kmatrix.stats.least_squares import Floats, Integers

_OPTIONAL = ("primary", "control_metric", "margin", "baseline", "sequential", "measure")
_FAULTS_SHOWN = 10


def read_csv(path: Path) -> Samples:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _SampleReader(spelling.Sheet(path, file)).read()
    except UnicodeDecodeError:
        raise BadInput(
            f"{path} holds no kmatrix journal, and is not UTF-8 text",
            "Give an image that `kmatrix build` made, or save the table as CSV UTF-8.",
        ) from None


class _SampleReader:
    """Each distinct spelling of a boot or a metric is checked once, so a row costs two look-ups."""

    def __init__(self, sheet: spelling.Sheet) -> None:
        self.sheet = sheet
        self.boots: dict[SampledBoot, int] = {}
        self.cells: dict[CellName, CellName] = {}
        self.places: dict[tuple[str, ...], tuple[str, CellName, str]] = {}
        self.spellings: dict[tuple[str, str], list[str]] = {}
        self.has_cpus = "cpu" in self.sheet.header
        self.cpus: dict[tuple[int, str, int, CellName], str] = {}
        self.run = 0
        self.metrics: dict[tuple[str, str], tuple[MetricName, int, int]] = {}
        # Each metric's code and a unit that it comes in.
        self.units: list[tuple[int, str]] = []
        self.analysis = Analysis()
        self.sequential = False
        self.clock: Clock | None = None

    def read(self) -> Samples:
        boot_columns = [name for name in (*COLUMNS[:4], "cpu") if name in self.sheet.header]
        metric_columns = [n for n in (*COLUMNS[4:8], *_OPTIONAL) if n in self.sheet.header]
        boot_of = operator.itemgetter(*map(self.sheet.header.index, boot_columns))
        metric_of = operator.itemgetter(*map(self.sheet.header.index, metric_columns))
        value_at = self.sheet.header.index("value")
        metric_codes: dict[tuple[str, ...], int] = {}
        boots, metrics, lines, texts = array("q"), array("q"), array("q"), list[str]()
        last, boot, new_table = None, 0, False
        for row in self.sheet.rows():
            metric = metric_codes.get(metric_of(row))
            if metric is None:
                if not "".join(row).strip():
                    continue
                if self.sheet.is_header(row):
                    new_table = bool(texts)
                    continue
                fields = dict(zip(metric_columns, map(spelling.name, metric_of(row)), strict=True))
                metric = metric_codes[metric_of(row)] = self._metric(fields)
            if (spelt := boot_of(row)) != last:
                # Joined files may be separate runs. A header amid one boot's rows only begins a page.
                self.run += new_table
                last, boot = spelt, self._boot(*spelt)
            new_table = False
            boots.append(boot)
            metrics.append(metric)
            lines.append(self.sheet.line)
            texts.append(row[value_at].strip())
        if not texts:
            raise BadInput(f"{self.sheet.path} has a header, but no samples")
        values = self._values(texts, lines)
        known = [metric for metric, _, _ in self.metrics.values()]
        for (code, unit), rows in zip(self.units, _groups(np.asarray(metrics)), strict=True):
            values[rows] = converted(values[rows], unit, known[code].unit)
        groups = _groups(np.array([code for code, _ in self.units])[metrics])
        parted = self._part_runs(np.asarray(boots), groups, lines)
        readings = {
            metric: Readings(parted[rows], values[rows]) for metric, rows in zip(known, groups, strict=True)
        }
        firsts = {metric: line for metric, _, line in self.metrics.values()}
        samples = Samples(
            list(self.boots), readings, list(self.cells), self.analysis, [], self.sheet.remarks, firsts
        )
        return replace(samples, sequential=self.sequential, clock=self.clock or "time")

    def _part_runs(self, boots: Integers, groups: list[Integers], lines: "array[int]") -> Integers:
        """Each row's boot, with runs that were appended without a header told apart where that is sure."""
        known = list(self.boots)
        rounds = np.array([boot.round for boot in known])[boots]
        restarts = np.cumsum(np.diff(rounds, prepend=rounds[0]) < 0)
        for rows in groups:
            _, first, boot = np.unique(boots[rows], return_index=True, return_inverse=True)
            if len(again := rows[restarts[rows] != restarts[rows[first]][boot]]):
                if parted := appended_runs([known[code] for code in boots.tolist()], groups):
                    self.boots = {}
                    return np.array([self.boots.setdefault(boot, len(self.boots)) for boot in parted])
                self.sheet.remarks.append(
                    f"{self.sheet.path}, line {lines[again[0]]}: round {rounds[again[0]]} of "
                    f"{known[boots[again[0]]].cell} comes again after later rounds, and counts as the same "
                    "boot. If a separate run begins there, repeat the header above it"
                )
                break
        return boots

    def _boot(self, host: str, number: str, kernel: str, variant: str, cpu: str = "") -> int:
        spelt = host, kernel, variant, cpu
        host, cell, cpu = self.places.get(spelt) or self.places.setdefault(spelt, self._place(*spelt))
        if (whole := spelling.whole_number(number)) is None:
            raise self.sheet.fault(
                f"the round {number!r:.40} is not a whole number", "Count rounds from 0 or 1."
            )
        boot = SampledBoot(host, whole, cell, cpu, None, self.run)
        if self.has_cpus and self.cpus.setdefault((self.run, host, boot.round, cell), cpu) != cpu:
            raise self.sheet.fault(f"an earlier row of this boot has another cpu than {cpu!r}")
        return self.boots.setdefault(boot, len(self.boots))

    def _place(self, *fields: str) -> tuple[str, CellName, str]:
        host, kernel, variant, cpu = map(spelling.name, fields)
        self._check_names(host=host, kernel=kernel, variant=variant)
        return host, self.cells.setdefault(CellName(kernel, variant), CellName(kernel, variant)), cpu

    def _check_names(self, **names: str) -> None:
        for column, name in names.items():
            if not name:
                raise self.sheet.fault(
                    f"{column} is empty", "Fill it in on every row, and remove notes and totals."
                )
            spellings = self.spellings.setdefault((column, name.casefold()), [])
            if name not in spellings and len(spellings) < 2:
                spellings.append(name)
                self.sheet.remarks += [
                    f"{self.sheet.path}, line {self.sheet.line}: the {column} {name} differs from {first} "
                    "only in letter case, and counts as another"
                    for first in spellings[:-1]
                ]

    def _metric(self, fields: dict[str, str]) -> int:
        self._check_names(workload=fields["workload"], metric=fields["metric"])
        if not (better := spelling.direction(given := fields["better"])):
            raise self.sheet.fault(f"better is {given!r:.40}", suggest(given, ("lower", "higher")))
        flag = fields.get("control_metric")
        control = spelling.is_yes(flag) if flag else is_default_control(fields["metric"])
        counts = self._clock(fields) == "instructions"
        metric = MetricName(fields["workload"], fields["metric"], fields["unit"], better, control, counts)
        first, code, line = self.metrics.setdefault(metric[:2], (metric, len(self.metrics), self.sheet.line))
        if not metric._replace(better=first.better).fits(first):
            problem = f"{metric} has the unit {metric.unit!r}, but {first.unit!r} on line {line}"
            raise self.sheet.fault(problem, "Only times, sizes and rates are converted. Give it in one unit.")
        if first.better != metric.better:
            raise self.sheet.fault(
                f"{metric} is better when {better}, but when {first.better} on line {line}"
            )
        self._choices(metric, fields)
        self.units.append((code, metric.unit))
        return len(self.units) - 1

    def _clock(self, fields: dict[str, str]) -> Clock:
        given, unit = fields.get("measure", ""), fields["unit"]
        # Any other word is let be, since a table may have had a column of this name for its own ends.
        clock: Clock = "instructions" if given.lower() == "instructions" else "time"
        if self.clock not in (None, clock):
            raise self.sheet.fault(
                f"this row measures {clock}, and those above it {self.clock}",
                "Counts cannot be compared with times. Give each kind a file of its own.",
            )
        if clock == "instructions" and (wanted := units.as_counted(unit)[0]) != unit:
            raise self.sheet.fault(
                f"this row measures instructions, but its unit is {unit!r}", f"Give it in {wanted!r}."
            )
        self.clock = clock
        return clock

    def _choices(self, metric: MetricName, fields: dict[str, str]) -> None:
        """The optional columns that carry what a matrix asked of the report."""
        if spelling.is_yes(fields.get("primary", "")):
            self.analysis = replace(self.analysis, primary=(*self.analysis.primary, str(metric)))
        self.sequential |= spelling.is_yes(fields.get("sequential", ""))
        if baseline := fields.get("baseline"):
            self.analysis = replace(self.analysis, baseline=baseline)
        if text := fields.get("margin"):
            margin = spelling.fraction(text)
            if not 0 <= margin < MARGIN_LIMIT:
                raise self.sheet.fault(
                    f"the margin {text!r:.40} is no fraction below 0.5", "Write 0.02 for 2%."
                )
            self.analysis = replace(self.analysis, margin=margin)

    def _values(self, texts: list[str], lines: "array[int]") -> Floats:
        values = self.sheet.numbers(texts, lines)
        bad = np.flatnonzero(~usable(values)).tolist()
        faults = [
            f"{self.sheet.path}, line {lines[row]}: the value {texts[row]!r:.40} {_flaw(values[row])}"
            for row in bad[:_FAULTS_SHOWN]
        ]
        if len(bad) > _FAULTS_SHOWN:
            faults.append(f"and {len(bad) - _FAULTS_SHOWN} more")
        if faults:
            raise BadInput("\n".join(faults), "A value has to be zero or more. Mend or remove these rows.")
        return values


def _groups(codes: Integers) -> list[Integers]:
    """The rows that have each code."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _flaw(value: float) -> str:
    if not np.isfinite(value):
        return "is not a finite number"
    return "is negative" if value < 0 else "is out of range"
