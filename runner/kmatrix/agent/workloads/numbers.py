"""The number that a pattern points at, read whole and in the metric's unit."""

import re

from kmatrix.formats import units

_GROUPING = ",'_\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_UNGROUPED = str.maketrans("\N{MINUS SIGN}", "-", _GROUPING)
_SIGN = "[-+\N{MINUS SIGN}]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
# All that could be one number, and what really is one. A dash after a word is no sign.
_RUN = re.compile(rf"(?:(?<![^\s:=(\[,;\"]){_SIGN})?(?:(?<![\w.])\.)?\d+(?:[.{_GROUPING}]\d+)*{_EXPONENT}")
_NUMBER = re.compile(rf"{_SIGN}?(?:[1-9]\d{{0,2}}(?:[{_GROUPING}]\d{{3}})+|\d*)(?:\.\d+)?{_EXPONENT}")
# As `time` prints them: 1m2.5s and 1:02.50.
_DURATION = re.compile(
    r"(?<![\d.:])(?:(?:(\d+)h ?)?(\d+)(?:min|m) ?(\d+(?:\.\d+)?) ?s"
    r"|(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?))(?![\d:])"
)
# A unit follows the number, perhaps after its error or in brackets. Or it is in the label, as in fio's
# `lat (usec): min=1, avg=2`.
_WORD = r"[^\W\d_]+(?:/[^\W\d_]+)?"
_UNIT = re.compile(rf"(?: *(?:±|\+/?-) *[\d.]+)?([ \t]*[\[(]?)({_WORD})")
_UNIT_IN_LABEL = re.compile(rf"[\[(]({_WORD})[\])] *(?:[:=]|$)")
# After a space, these are as likely the heading of the next figure.
_DOUBTFUL = ("m", "min", "h", "d", "b", "K", "M", "G", "T", "k")


class Unclear(Exception):
    """The text has no one meaning. The message goes after the metric's name."""


def read(found: re.Match[str], unit: str) -> tuple[float, str]:
    """The value in `unit`, and the time or size that was printed, if `unit` is neither.

    The number is the group `value`, else the first. Its unit is the other group, else what the line says.
    """
    names = found.re.groupindex
    value = names.get("value", 2 if names.get("unit") == 1 else 1)
    line, (start, end) = found.string, found.span(value)
    if units.factor("s", unit) and (clock := _around(_DURATION, line, start, end)):
        hours, minutes, seconds = (float(clock[n] or clock[n + 3] or 0) for n in (1, 2, 3))
        return convert(3600 * hours + 60 * minutes + seconds, "s", unit), ""
    number, stop = _whole(found, start, end)
    if found.re.groups > 1:
        printed, told = (found[3 - value] or "").strip(), True
    elif stop < end and (printed := line[stop:end].strip(" .")):
        told = True
    else:
        after = _UNIT.match(line, stop)
        printed, told = after[2] if after and not (after[1] and after[2] in _DOUBTFUL) else "", False
        if not (units.is_time(printed) or units.is_size(printed) or _scale(printed or "?", unit)):
            labels = _UNIT_IN_LABEL.findall(line, max(start - 200, 0), start)
            printed = labels[-1] if labels and units.factor(labels[-1], unit) else printed
    if not printed and line[stop : stop + 1] == "B" and units.is_size(unit):
        printed = "B"
    if (scale := _scale(printed, unit)) is not None:
        return number * scale, ""
    if told:
        raise Unclear(f"is in {unit}, and {line.strip()[:80]!r} gives it in {printed[:32]}")
    return number, printed if units.is_time(printed) or units.is_size(printed) else ""


def convert(value: float, printed: str, unit: str) -> float:
    if (scale := units.factor(printed, unit)) is None:
        raise Unclear(f"is in {unit}, and then comes in {printed[:32]}, which is another kind of unit")
    return value * scale


def _around(pattern: re.Pattern[str], line: str, start: int, end: int) -> re.Match[str] | None:
    near = pattern.finditer(line, max(start - 100, 0), end + 100)
    return next((match for match in near if match.start() < end and match.end() > start), None)


def _whole(found: re.Match[str], start: int, end: int) -> tuple[float, int]:
    """The number that the capture is a part of, and where it ends."""
    line = found.string
    run = _around(_RUN, line, start, end)
    if not run or line[start : run.start()].strip(" +-"):
        raise Unclear(f"is {line[start:end][:40]!r}, which is not a number")
    first, last = run.span()
    first = start if line[start:first] == "-" else first
    if "," in run[0] and "," not in line[start:end] and _commas_divide(found, run):
        first = max(first, line.rfind(",", first, start) + 1)
        last = comma if (comma := line.find(",", end, last)) > 0 else last
    if not _NUMBER.fullmatch(text := line[first:last]):
        advice = ". If the comma divides two values, put it into the pattern" if "," in text else ""
        raise Unclear(f"is {text[:40]!r}, which is not a number{advice}")
    return float(text.translate(_UNGROUPED)), last


def _commas_divide(found: re.Match[str], run: re.Match[str]) -> bool:
    """Whether the commas among these digits are those of a CSV row."""
    line = found.string
    joined = line[: run.start()] + run[0].replace(",", "") + line[run.end() :]
    two_fractions = re.search(r"\.(\d{1,2}|\d{4,}),|,\d+\.\d+,|\..*,.*\.", run[0])
    return bool(line[: run.start()].endswith(",") or two_fractions or not found.re.search(joined))


def _scale(printed: str, unit: str) -> float | None:
    """A program may print less than the whole unit: MB for MB/s, or k for thousands of anything."""
    if not printed:
        return 1
    if printed in ("k", "K", "M", "G", "T"):
        return units.prefix_factor(printed, unit)
    _, slash, per = unit.partition("/")
    return units.factor(printed, unit) or units.factor(printed + slash + per, unit)
