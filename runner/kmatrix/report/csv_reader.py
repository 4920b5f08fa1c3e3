"""Reads a samples CSV, also as a spreadsheet saves it."""

import csv
import itertools
import operator
import re
import unicodedata
from array import array
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from kmatrix.formats.plan import MARGIN_LIMIT, Analysis
from kmatrix.host.errors import BadInput, suggest
from kmatrix.report import spelling
from kmatrix.report.appended import appended_runs
from kmatrix.report.samples import (
    Boot,
    CellName,
    Floats,
    Integers,
    Metric,
    Readings,
    Samples,
    converted,
    usable,
)
from kmatrix.report.wording import counted

COLUMNS = ("host", "round", "kernel", "variant", "workload", "metric", "unit", "better", "value")
# A spreadsheet runs a cell that starts with one of these. An apostrophe in front keeps it text.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")

_HEADER_WITHIN = 100
_LONGEST_LINE = 1 << 16
_FAULTS_SHOWN = 10
_ROUND = re.compile(r"\s*([0-9]{1,18})(?:[.,]00?)?\s*")
_YES = ("yes", "true", "1")
_HEADER_HINT = f"A samples CSV has the columns {','.join(COLUMNS)}."


def read_csv(path: Path) -> Samples:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _Reader(path, file).read()
    except UnicodeDecodeError:
        raise BadInput(
            f"{path} holds no kmatrix journal, and is not UTF-8 text",
            "Give an image that `kmatrix build` made, or save the table as CSV UTF-8.",
        ) from None


def _name(field: str) -> str:
    field = unicodedata.normalize("NFC", field.strip())
    return field[1:] if field.startswith("'") and field[1:].startswith(FORMULA_STARTS) else field


class _Reader:
    """Each distinct spelling of a boot or a metric is checked once, so a row costs two look-ups."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self.path, self.file = path, file
        self.header_line, self.separator, self.header = self._find_header()
        self.line = self.header_line
        self.boots: dict[Boot, int] = {}
        self.cells: dict[CellName, CellName] = {}
        self.places: dict[tuple[str, ...], tuple[str, CellName, str]] = {}
        self.spellings: dict[tuple[str, str], list[str]] = {}
        self.has_cpus = "cpu" in self.header
        self.cpus: dict[tuple[int, str, int, CellName], str] = {}
        self.run = 0
        self.metrics: dict[tuple[str, str], tuple[Metric, int, int]] = {}
        # Each metric's code and a unit that it comes in.
        self.units: list[tuple[int, str]] = []
        self.analysis = Analysis()
        self.remarks: list[str] = []

    def fault(self, problem: str, hint: str = "") -> BadInput:
        return BadInput(f"{self.path}, line {self.line}: {problem}", hint)

    def _lines(self) -> Iterator[str]:
        """An image or a device without a journal must not be read whole in search of a line's end."""
        while line := self.file.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise BadInput(f"{self.path} holds no kmatrix journal, and has too long a line for a CSV")
            yield line

    def _find_header(self) -> tuple[int, str, list[str]]:
        """The first line that names all columns, under whichever separator makes it so."""
        nearest: tuple[int, int, list[str]] = (0, 0, [])
        for number, line in enumerate(itertools.islice(self._lines(), _HEADER_WITHIN), 1):
            for separator in ",;\t|":
                fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                names = [field.strip().lower() for field in fields]
                if twice := [column for column in COLUMNS if names.count(column) > 1]:
                    raise BadInput(f"{self.path}, line {number}: the header names {twice[0]} twice")
                if set(COLUMNS) <= set(names):
                    return number, separator, names
                nearest = max(nearest, (len(set(COLUMNS) & set(names)), -number, names))
        count, number, names = nearest
        if count < 3:
            raise BadInput(
                f"{self.path} holds neither a kmatrix journal nor a header of samples", _HEADER_HINT
            )
        missing = [column for column in COLUMNS if column not in names]
        raise BadInput(f"{self.path}, line {-number}: the header lacks {', '.join(missing)}", _HEADER_HINT)

    def _rows(self) -> Iterator[list[str]]:
        rows = csv.reader(self._lines(), delimiter=self.separator, skipinitialspace=True)
        width, last = len(self.header), max(map(self.header.index, COLUMNS))
        while not self.header[width - 1]:
            width -= 1
        try:
            for row in rows:
                self.line = self.header_line + rows.line_num
                if len(row) == width and row[last]:
                    yield row
                elif "".join(row).strip():
                    if len(row) <= last or "".join(row[width:]).strip():
                        raise self.fault(
                            f"{counted(len(row), 'field')}, where the header has {width}",
                            f"Below the header, keep only samples, and quote any field that holds "
                            f"{self.separator!r}.",
                        )
                    yield row + [""] * (width - len(row))
        except csv.Error as error:
            raise self.fault(f"{error}", "Look for a quote that is never closed.") from None

    def read(self) -> Samples:
        boot_columns = [name for name in (*COLUMNS[:4], "cpu") if name in self.header]
        metric_columns = [n for n in (*COLUMNS[4:8], "primary", "margin", "baseline") if n in self.header]
        boot_of = operator.itemgetter(*map(self.header.index, boot_columns))
        metric_of = operator.itemgetter(*map(self.header.index, metric_columns))
        value_at = self.header.index("value")
        metric_codes: dict[tuple[str, ...], int] = {}
        boots, metrics, lines, texts = array("q"), array("q"), array("q"), list[str]()
        last, boot, new_table = None, 0, False
        for row in self._rows():
            metric = metric_codes.get(metric_of(row))
            if metric is None:
                if not "".join(row).strip():
                    continue
                if [field.strip().lstrip("\ufeff").lower() for field in row] == self.header:
                    new_table = bool(texts)
                    continue
                fields = dict(zip(metric_columns, map(_name, metric_of(row)), strict=True))
                metric = metric_codes[metric_of(row)] = self._metric(fields)
            if (spelt := boot_of(row)) != last:
                # Joined files may be separate runs. A header amid one boot's rows only begins a page.
                self.run += new_table
                last, boot = spelt, self._boot(*spelt)
            new_table = False
            boots.append(boot)
            metrics.append(metric)
            lines.append(self.line)
            texts.append(row[value_at].strip())
        if not texts:
            raise BadInput(f"{self.path} has a header, but no samples")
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
        return Samples(list(self.boots), readings, list(self.cells), self.analysis, [], self.remarks, firsts)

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
                self.remarks.append(
                    f"{self.path}, line {lines[again[0]]}: round {rounds[again[0]]} of "
                    f"{known[boots[again[0]]].cell} comes again after later rounds, and counts as the same "
                    "boot. If a separate run begins there, repeat the header above it"
                )
                break
        return boots

    def _boot(self, host: str, number: str, kernel: str, variant: str, cpu: str = "") -> int:
        spelt = host, kernel, variant, cpu
        host, cell, cpu = self.places.get(spelt) or self.places.setdefault(spelt, self._place(*spelt))
        if not (whole := _ROUND.fullmatch(number)):
            raise self.fault(f"the round {number!r:.40} is not a whole number", "Count rounds from 0 or 1.")
        boot = Boot(host, int(whole[1]), cell, cpu, None, self.run)
        if self.has_cpus and self.cpus.setdefault((self.run, host, boot.round, cell), cpu) != cpu:
            raise self.fault(f"an earlier row of this boot has another cpu than {cpu!r}")
        return self.boots.setdefault(boot, len(self.boots))

    def _place(self, *fields: str) -> tuple[str, CellName, str]:
        host, kernel, variant, cpu = map(_name, fields)
        self._check_names(host=host, kernel=kernel, variant=variant)
        return host, self.cells.setdefault(CellName(kernel, variant), CellName(kernel, variant)), cpu

    def _check_names(self, **names: str) -> None:
        for column, name in names.items():
            if not name:
                raise self.fault(
                    f"{column} is empty", "Fill it in on every row, and remove notes and totals."
                )
            spellings = self.spellings.setdefault((column, name.casefold()), [])
            if name not in spellings and len(spellings) < 2:
                spellings.append(name)
                self.remarks += [
                    f"{self.path}, line {self.line}: the {column} {name} differs from {first} only in "
                    "letter case, and counts as another"
                    for first in spellings[:-1]
                ]

    def _metric(self, fields: dict[str, str]) -> int:
        self._check_names(workload=fields["workload"], metric=fields["metric"])
        better = fields["better"].lower()
        if better not in ("lower", "higher"):
            raise self.fault(f"better is {fields['better']!r:.40}", suggest(better, ("lower", "higher")))
        metric = Metric(
            fields["workload"], fields["metric"], fields["unit"], "lower" if better == "lower" else "higher"
        )
        first, code, line = self.metrics.setdefault(metric[:2], (metric, len(self.metrics), self.line))
        if not metric._replace(better=first.better).fits(first):
            problem = f"{metric} has the unit {metric.unit!r}, but {first.unit!r} on line {line}"
            raise self.fault(problem, "Only times, sizes and rates are converted. Give it in one unit.")
        if first.better != metric.better:
            raise self.fault(f"{metric} is better when {better}, but when {first.better} on line {line}")
        self._choices(metric, fields)
        self.units.append((code, metric.unit))
        return len(self.units) - 1

    def _choices(self, metric: Metric, fields: dict[str, str]) -> None:
        """The optional columns that carry what a matrix asked of the report."""
        if fields.get("primary", "").lower() in _YES:
            self.analysis = replace(self.analysis, primary=(*self.analysis.primary, str(metric)))
        if baseline := fields.get("baseline"):
            self.analysis = replace(self.analysis, baseline=baseline)
        if text := fields.get("margin"):
            margin = spelling.number(text, "," if "," in text else ".")
            if not 0 <= margin < MARGIN_LIMIT:
                raise self.fault(f"the margin {text!r:.40} is no fraction below 0.5", "Write 0.02 for 2%.")
            self.analysis = replace(self.analysis, margin=margin)

    def _values(self, texts: list[str], lines: "array[int]") -> Floats:
        usual = "," if self.separator == ";" else "."
        values = spelling.plain_numbers(texts, usual)
        if values is None:
            try:
                mark, guessed = spelling.decimal_mark(texts, usual)
            except spelling.Ambiguous as doubt:
                self.line = lines[doubt.place]
                raise self.fault(
                    f"cannot tell the decimal mark of {texts[doubt.place]!r:.40} from the other values",
                    "Save the values with one decimal mark and no thousands separator.",
                ) from None
            if guessed is not None:
                self.remarks.append(
                    f"{self.path}, line {lines[guessed]}: {texts[guessed]} and its like were read as "
                    "decimals; if they are thousands, the ratios still hold"
                )
            values = np.array([spelling.number(text, mark) for text in texts])
        bad = np.flatnonzero(~usable(values)).tolist()
        faults = [
            f"{self.path}, line {lines[row]}: the value {texts[row]!r:.40} {_flaw(values[row])}"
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
