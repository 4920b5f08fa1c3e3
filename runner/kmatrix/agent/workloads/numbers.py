"""The number that a pattern points at, read whole and in the metric's unit."""

import functools
import re

from kmatrix.formats.text import units

_GROUPING = ",'_\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_UNGROUPED = str.maketrans("\N{MINUS SIGN}", "-", _GROUPING)
_SIGN = "[-+\N{MINUS SIGN}]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
# All that could be one number, and what really is one. A dash after a word is no sign.
_RUN = rf"(?:(?<![^\s:=(\[,;\"]){_SIGN})?(?:(?<![\w.])\.)?\d+(?:[.{_GROUPING}]\d+)*{_EXPONENT}"
_NUMBER = rf"{_SIGN}?(?:[1-9]\d{{0,2}}(?:[{_GROUPING}]\d{{3}})+|\d*)(?:\.\d+)?{_EXPONENT}"
# With plain spaces. Among further numbers that do not fit, these are columns.
_SPACED = r"(?<![\w.])(?<!\d[ ,:/])(?<!\w-)[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?(?![ .,]?\d)"
# As `time` and others print them: 1m2.5s, 1 h 5 min and 1:02.50.
_DURATION = (
    r"(?<![\d.:])(?:(?:(\d+) ?(?:h|hours?),? ?)?(\d+) ?(?:m|mins?|minutes?)"
    r"(?:,? ?(\d+(?:\.\d+)?) ?(?:s|secs?|seconds?)|(?(1)|(?!)))(?!\w)"
    r"|(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)(?![\d:]|\.\d| ?[mun]s\b))"
)
# A unit follows the number, perhaps after its error, after others as in ping's `1/2/3 ms`, or in brackets.
# Or it is in the label, as in fio's `lat (usec): min=1, avg=2`.
_LETTERS = r"[^\W\d_]+"
_WORD = rf"{_LETTERS}(?:(?:/| per ){_LETTERS})?"
_UNIT = rf"(?: *(?:±|\+/?-) *[\d.]+|(?:/[\d.]+)+)?([ \t]*[\[(]?)((?:[kKMG] (?={_LETTERS}/))?{_WORD})"
_UNIT_IN_LABEL = rf"[\[(]({_WORD})[\])] *(?:$|[:=](?! *[\d.]+[ ,;].*[^\W\d] *[:=]))"
# After a space, these can also be the heading of the next figure.
_DOUBTFUL = ("m", "min", "h", "d", "b", "K", "M", "G", "T", "k")
_MULTIPLES = {"thousand": "k", "million": "M", "billion": "G"}
# Not on import, since every hop would pay for them.
_compiled = functools.cache(re.compile)


class Unclear(Exception):
    """The text has no one meaning. The message goes after the metric's name."""


def prepare() -> None:
    """Spares the first `read` its work, which would be done while a workload is being timed."""
    for pattern in (_RUN, _NUMBER, _SPACED, _DURATION, _UNIT, _UNIT_IN_LABEL):
        _compiled(pattern)


def read(found: re.Match[str], unit: str) -> tuple[float, str]:
    """The value in `unit`, and the time or size that was printed, if `unit` is neither.

    The number is the group `value`, else the first. Its unit is the other group, else what the line says.
    """
    names = found.re.groupindex
    value = names.get("value", 2 if names.get("unit") == 1 else 1)
    line, (start, end) = found.string, found.span(value)
    if units.factor("s", unit) and (clock := _around(_compiled(_DURATION), line, start, end)):
        hours, minutes, seconds = (float(clock[n] or clock[n + 3] or 0) for n in (1, 2, 3))
        return convert(3600 * hours + 60 * minutes + seconds, "s", unit), ""
    number, stop = _whole(found, start, end)
    if found.re.groups > 1:
        printed, told = (found[3 - value] or "").strip(), True
    elif stop < end and (printed := line[stop:end].strip(" .")):
        told = True
    else:
        printed, told = _unit_after(line, stop), False
        if not (units.is_time(printed) or units.is_size(printed) or _scale(printed or "?", unit)):
            labels = _compiled(_UNIT_IN_LABEL).findall(line, max(start - 200, 0), start)
            printed = labels[-1] if labels and units.factor(labels[-1], unit) else printed
    if not printed and line[stop : stop + 1] == "B" and units.is_size(unit):
        printed = "B"
    if (scale := _scale(printed, unit)) is not None:
        return number * scale, ""
    if not told and (scale := _scale_by_another_name(printed, unit)):
        return number * scale, ""
    if told or units.factor("/".join(reversed(_halves(printed))), unit):
        raise Unclear(f"is in {unit}, and {line.strip()[:80]!r} gives it in {printed[:32]}")
    return number, printed if units.is_time(printed) or units.is_size(printed) else ""


def convert(value: float, printed: str, unit: str) -> float:
    if (scale := units.factor(printed, unit)) is None:
        raise Unclear(f"is in {unit}, and then comes in {printed[:32]}, which is another kind of unit")
    return value * scale


def _unit_after(line: str, stop: int) -> str:
    if not (after := _compiled(_UNIT).match(line, stop)):
        return ""
    least = after[2] == "min" and re.search(r"(?i)max|avg|mean|median", line)
    heading = least or re.match(r"[ \t:=]*[-\d]", line[after.end() :])
    return "" if after[1] and after[2] in _DOUBTFUL and heading else after[2]


def _around(pattern: re.Pattern[str], line: str, start: int, end: int) -> re.Match[str] | None:
    near = pattern.finditer(line, max(start - 100, 0), end + 100)
    return next((match for match in near if match.start() < end and match.end() > start), None)


def _whole(found: re.Match[str], start: int, end: int) -> tuple[float, int]:
    """The number that the capture is a part of, and where it ends."""
    line = found.string
    if spaced := _around(_compiled(_SPACED), line, start, end):
        if " " in line[max(start, spaced.start()) : min(end, spaced.end())].strip():
            line = line[: spaced.start()] + spaced[0].replace(" ", "'") + line[spaced.end() :]
        elif _spaces_may_group(found, spaced, start):
            raise Unclear(
                f"is in {spaced[0][:40]!r}, which may be one number or several. For one, put the space "
                "into the pattern's group. For several, put the others into the pattern"
            )
    run = _around(_compiled(_RUN), line, start, end)
    if not run or line[start : run.start()].strip(" +-."):
        raise Unclear(f"is {line[start:end][:40]!r}, which is not a number")
    first, last = run.span()
    first = start if line[start:first] == "-" else first
    if "," in run[0] and "," not in line[start:end] and _commas_divide(found, run):
        first = max(first, line.rfind(",", first, start) + 1)
        last = comma if (comma := line.find(",", end, last)) > 0 else last
    if line[:first].endswith("_"):  # a part of a name, such as read_4_250
        first = max(first, line.rfind("_", first, start) + 1)
        last = mark if (mark := line.find("_", end, last)) > 0 else last
    if not _compiled(_NUMBER).fullmatch(text := line[first:last]):
        advice = ". If the comma divides two values, put it into the pattern" if "," in text else ""
        raise Unclear(f"is {text[:40]!r}, which is not a number{advice}")
    return float(text.translate(_UNGROUPED)), last


def _commas_divide(found: re.Match[str], run: re.Match[str]) -> bool:
    """Whether the commas among these digits are those of a CSV row."""
    line = found.string
    joined = line[: run.start()] + run[0].replace(",", "") + line[run.end() :]
    two_fractions = re.search(r"\.(\d{1,2}|\d{4,}),|,\d+\.\d+,|\..*,.*\.", run[0])
    return bool(line[: run.start()].endswith(",") or two_fractions or not found.re.search(joined))


def _spaces_may_group(found: re.Match[str], spaced: re.Match[str], start: int) -> bool:
    """Single spaces mostly divide values, as in `run 1 250 ms`. That is in doubt after a label, before a
    zero, and where the first part is captured and a unit follows the last."""
    before, after = found.string[: spaced.start()], found.string[spaced.end() :]
    labelled, has_unit = before.rstrip(" \t+-").endswith((":", "=")), after.lstrip()[:1].isalpha()
    in_doubt = labelled or " 0" in spaced[0] or (has_unit and start <= spaced.start())
    return in_doubt and bool(found.re.search(before + spaced[0].replace(" ", "") + after))


def _halves(unit: str) -> tuple[str, str]:
    """What is counted, and for each what."""
    what, _, per = unit.replace(" per ", "/").partition("/")
    return what.strip(), per.strip()


def _scale(printed: str, unit: str) -> float | None:
    """A program may print less than the whole unit, as MB for MB/s or k for thousands of anything, or more,
    as ns/op for ns."""
    if not printed:
        return 1
    if scale := units.factor(printed, unit):
        return scale
    (what, per), (wanted, wanted_per) = _halves(printed), _halves(unit)
    if per and not wanted_per and units.is_time(per):
        return None
    divisor = units.factor(per, wanted_per) if per and wanted_per else 1
    scale = units.factor(what, wanted) or _prefix_scale(_MULTIPLES.get(what, what), wanted)
    return scale / divisor if scale and divisor else None


def _prefix_scale(what: str, wanted: str) -> float | None:
    """Of a lone prefix, or of units that differ by one, as Kpixels and Mpixels do."""
    if what in ("Ki", "Mi", "Gi", "Ti"):
        return units.factor(f"{what}B", wanted)
    if what in ("k", "K", "M", "G", "T"):
        return units.prefix_factor(what, wanted)
    for prefix, name in _readings(what):
        for wanted_prefix, wanted_name in _readings(wanted):
            if units.factor(name, wanted_name) == 1:
                return units.factor(prefix, wanted_prefix)
    return None


def _readings(what: str) -> list[tuple[str, str]]:
    """As a prefix and a name."""
    return [("", what), *re.findall(r"^([kKMGT]) ?(.+)", what)]


def _scale_by_another_name(printed: str, unit: str) -> float | None:
    """What a program calls ops, its user may call requests, as in ops/ms or ns/op."""
    (what, per), (wanted, wanted_per) = _halves(printed), _halves(unit)
    if not (per and wanted_per):
        return None
    if _are_counts(what, wanted) and (scale := units.factor(wanted_per, per)):
        return scale * units.multiple(what) / units.multiple(wanted)
    return units.factor(what, wanted) if _are_counts(per, wanted_per) else None


def _are_counts(*names: str) -> bool:
    return not any(units.is_time(name) or units.is_size(name) for name in names)
