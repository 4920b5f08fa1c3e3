"""Numbers as spreadsheets of any country write them."""

import re
from collections.abc import Sequence

import numpy as np

from kmatrix.report.samples import Floats

# Spaces and apostrophes only ever group digits.
_GROUPED = re.compile(r"[+-]?\d{1,3}(?:[ '\u00a0\u202f\u2019]\d{3})+(?:[.,]\d*)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMS = {
    mark: re.compile(rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{2,3}})*[{other}]\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


class Ambiguous(Exception):
    """The decimal mark cannot be told from the number at this place."""

    def __init__(self, place: int) -> None:
        self.place = place


def _fitting_marks(text: str) -> str:
    digits = text.lower().partition("e")[0]
    if _GROUPED.fullmatch(digits):
        return "".join(mark for mark in ".," if mark in digits) or ".,"
    return "".join(mark for mark, form in _FORMS.items() if form.fullmatch(digits))


def plain_numbers(texts: Sequence[str], mark: str) -> Floats | None:
    """The quick way, for numbers that hold no other mark than this one."""
    joined = ";".join(texts)
    if ("." if mark == "," else ",") in joined:
        return None
    try:
        values = np.fromiter(map(float, joined.replace(mark, ".").split(";")), np.float64)
    except ValueError:
        return None
    return values if len(values) == len(texts) else None


def decimal_mark(texts: Sequence[str], usual: str) -> tuple[str, int | None]:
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
                raise Ambiguous(place)
            proven = marks
    if doubtful is None or proven:
        return proven or usual, None
    if bare or any(usual in text for text in texts):
        raise Ambiguous(doubtful)
    return texts[doubtful][-4], doubtful


def number(text: str, mark: str) -> float:
    """NaN where it is no number."""
    if not text.replace(mark, "", 1).isdigit() and mark in _fitting_marks(text):
        text = re.sub(rf"[^\w{mark}+-]", "", text)
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return float("nan")
