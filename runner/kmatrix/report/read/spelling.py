"""All that is tolerated in a CSV as people and spreadsheets write it: titles, separators, case, numbers."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from kmatrix.formats.text.words import counted
from kmatrix.formats.workloads import Better
from kmatrix.host.errors import BadInput
from kmatrix.stats.least_squares import Floats

COLUMNS = ("host", "round", "kernel", "variant", "workload", "metric", "unit", "better", "value")
# A spreadsheet runs a cell that starts with one of these. An apostrophe in front keeps it text.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")

_HEADER_WITHIN = 100
_LONGEST_LINE = 1 << 16
_ROUND = re.compile(r"\s*([0-9]{1,18})(?:[.,]00?)?\s*")
_YES = ("yes", "true", "1")
_DIRECTIONS: dict[str, Better] = {"lower": "lower", "higher": "higher"}
_HEADER_HINT = f"A samples CSV has the columns {','.join(COLUMNS)}."
# Spaces and apostrophes only ever group digits.
_GROUPED = re.compile(r"[+-]?\d{1,3}(?:[ '\u00a0\u202f\u2019]\d{3})+(?:[.,]\d*)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMS = {
    mark: re.compile(rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{2,3}})*[{other}]\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


class Sheet:
    """The rows below a file's header, all as wide as it is. `line` is that of the row in hand."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self.path, self.file = path, file
        self.header_line, self.separator, self.header = self._find_header()
        self.line = self.header_line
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

    def rows(self) -> Iterator[list[str]]:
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

    def is_header(self, row: Sequence[str]) -> bool:
        return [field.strip().lstrip("\ufeff").lower() for field in row] == self.header

    def numbers(self, texts: Sequence[str], lines: Sequence[int]) -> Floats:
        """A whole column, since one value may not show its decimal mark. NaN where there is no number."""
        usual = "," if self.separator == ";" else "."
        values = _plain_numbers(texts, usual)
        if values is None:
            try:
                mark, guessed = _decimal_mark(texts, usual)
            except _Ambiguous as doubt:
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
            values = np.array([_number(text, mark) for text in texts])
        return values


def name(field: str) -> str:
    field = unicodedata.normalize("NFC", field.strip())
    return field[1:] if field.startswith("'") and field[1:].startswith(FORMULA_STARTS) else field


def whole_number(field: str) -> int | None:
    whole = _ROUND.fullmatch(field)
    return int(whole[1]) if whole else None


def fraction(field: str) -> float:
    return _number(field, "," if "," in field else ".")


def is_yes(field: str) -> bool:
    return field.lower() in _YES


def direction(field: str) -> Better | None:
    return _DIRECTIONS.get(field.lower())


class _Ambiguous(Exception):
    """The decimal mark cannot be told from the number at this place."""

    def __init__(self, place: int) -> None:
        self.place = place


def _fitting_marks(text: str) -> str:
    digits = text.lower().partition("e")[0]
    if _GROUPED.fullmatch(digits):
        return "".join(mark for mark in ".," if mark in digits) or ".,"
    return "".join(mark for mark, form in _FORMS.items() if form.fullmatch(digits))


def _plain_numbers(texts: Sequence[str], mark: str) -> Floats | None:
    """The quick way, for numbers that hold no other mark than this one."""
    joined = ";".join(texts)
    if ("." if mark == "," else ",") in joined:
        return None
    try:
        values = np.fromiter(map(float, joined.replace(mark, ".").split(";")), np.float64)
    except ValueError:
        return None
    return values if len(values) == len(texts) else None


def _decimal_mark(texts: Sequence[str], usual: str) -> tuple[str, int | None]:
    """A file's decimal mark: the one that its numbers prove, or else the `usual` one for its separator.

    If all of them are like 1.234 and that mark is not the usual one, either reading gives the same
    ratios. It is then taken for the decimal mark, and the place of one such number comes back with it.
    """
    proven, doubtful, bare = "", None, False
    for place, text in enumerate(texts):
        if "." not in text and "," not in text:
            bare = True
        elif _EITHER.fullmatch(text):
            doubtful = place if doubtful is None and usual not in text else doubtful
        elif len(marks := _fitting_marks(text)) == 1:
            if proven not in ("", marks):
                raise _Ambiguous(place)
            proven = marks
    if doubtful is None or proven:
        return proven or usual, None
    if bare or any(usual in text for text in texts):
        raise _Ambiguous(doubtful)
    return texts[doubtful][-4], doubtful


def _number(text: str, mark: str) -> float:
    """NaN where it is no number."""
    if not text.replace(mark, "", 1).isdigit() and mark in _fitting_marks(text):
        text = re.sub(rf"[^\w{mark}+-]", "", text)
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return float("nan")
