"""Units as programs print them: which are of one kind, and how to get from one to another."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

_TIME, _SIZE = "picosecond", "bit"
_TIMES = {
    name: picoseconds
    for picoseconds, names in {
        1: "ps psec picosecond",
        10**3: "ns nsec nanosecond nanos",
        10**6: "us usec microsecond micros",
        10**9: "ms msec millisecond millis",
        10**12: "s sec second",
        60 * 10**12: "m min minute",
        3600 * 10**12: "h hr hour",
        86400 * 10**12: "d day",
    }.items()
    for name in names.split()
}
_PREFIXES = "kmgtp"
_SIZES = re.compile(r"(?:([kKmMgGtTP])(i?))?(B|b|[Bb]ytes?|[Bb]its?)")
# Things that programs count in thousands and millions, and shorter names for some.
_COUNTS = re.compile(
    r"([kKMGT]) ?(op|operation|req|request|flop|io|msg|message|packet|item|cycle|event|hash|hashe|instruction"
    r"|iteration|key|line|lookup|node|pixel|pix|px|ray|record|row|sample|token|transaction|j|w|1)?"
)
_SYNONYMS = {"operation": "op", "request": "req", "message": "msg", "#": "1", "": "1"}
# Rates that are written without a slash.
_RATES = {
    "bps": "bit/s",
    "flops": "flop/s",
    "fps": "frame/s",
    "hz": "1/s",
    "iops": "io/s",
    "mips": "million instruction/s",
    "pps": "packet/s",
    "qps": "queries/s",
    "rps": "req/s",
    "tpm": "transaction/min",
    "tps": "transaction/s",
}

# What each unit of time stands for on a clock that moves on by a nanosecond for each instruction.
_COUNTED = {
    "ns": "instructions",
    "us": "thousand instructions",
    "ms": "million instructions",
    "s": "billion instructions",
}


class _Unit(NamedTuple):
    """`scale` of `what`, for each `divisor` of `per`. Whole numbers keep a conversion exact."""

    scale: int
    what: str
    divisor: int = 1
    per: str = ""


def plain(unit: str) -> str:
    """With u for the micro sign and for the Greek letter."""
    return unit.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")


def _part(text: str) -> _Unit:
    if size := _SIZES.fullmatch(text):
        prefix, binary, name = size.groups()
        scale = (1024 if binary else 1000) ** (_PREFIXES.index(prefix.lower()) + 1 if prefix else 0)
        # Mb is bits. Programs that print kb or mb mean bytes.
        bits = name.lower().startswith("bit") or (name == "b" and not (prefix or "").islower())
        return _Unit(scale if bits else 8 * scale, _SIZE)
    word = text.lower()
    if word in (steps := list(_COUNTED.values())):
        return _Unit(1000 ** steps.index(word), "instruction")
    singular = word.removesuffix("s")
    if text != "M" and (time := _TIMES.get(word) or (len(singular) > 1 and _TIMES.get(singular))):
        return _Unit(time, _TIME)
    if count := _COUNTS.fullmatch(text[:1] + singular[1:]):
        thing = count[2] or ""
        return _Unit(1000 ** (_PREFIXES.index(count[1].lower()) + 1), _SYNONYMS.get(thing, thing))
    return _Unit(1, _SYNONYMS.get(singular, singular))


def _sides(unit: str) -> list[str]:
    """What stands above the line, and what below if there is one."""
    text = plain(unit).strip()
    if text.endswith("Bps"):
        text = text.removesuffix("ps") + "/s"
    elif text.lower() in _RATES:
        text = _RATES[text.lower()]
    elif text[:1] in "kKMGT" and text[1:].lower() in _RATES:
        text = text[0] + _RATES[text[1:].lower()]
    return re.split(r" */ *|[ _-]per[ _-]|^per[ _-]", text, maxsplit=1)


@functools.lru_cache(maxsize=4096)
def _parse(unit: str) -> _Unit:
    top, *below = _sides(unit)
    what = _part(top)
    if not below:
        return what
    per = _part(below[0])
    return _Unit(what.scale, what.what, per.scale, per.what)


def factor(unit: str, to: str) -> float | None:
    """What a value in `unit` is multiplied by to be in `to`. None unless both are of one kind."""
    have, want = _parse(unit), _parse(to)
    if (have.what, have.per) != (want.what, want.per):
        return None
    return have.scale * want.divisor / (have.divisor * want.scale)


def prefix_factor(prefix: str, unit: str) -> float | None:
    """What a value with a lone k, M, G or T after it is multiplied by to be in `unit`. It counts in steps of
    1024 if the unit does."""
    what = re.split("/| per ", unit)[0].strip()
    parsed, size = _parse(what), _SIZES.fullmatch(what)
    if parsed.what == _TIME:
        return None
    steps = _PREFIXES.index(prefix.lower()) + 1
    in_bytes = parsed.what == _SIZE and not re.search(r"[Bb]it|[KMGT]i?b$|bps$", what)
    return float((1024 if size and size[2] else 1000) ** steps * (8 if in_bytes else 1) / parsed.scale)


def multiple(count: str) -> int:
    """A million for Mops, and 1 for ops."""
    return _parse(count).scale


def is_rate(unit: str) -> bool:
    parsed = _parse(unit)
    return parsed.per == _TIME and parsed.what != _TIME


def is_time(unit: str) -> bool:
    return _parse(unit).what == _TIME


@functools.lru_cache(maxsize=4096)
def as_counted(unit: str) -> tuple[str, float]:
    """What a unit means where the clock counts instructions, and what its values are multiplied by."""
    sides, scale = _sides(unit), 1.0
    times = [place for place, side in enumerate(sides) if _part(side).what == _TIME]
    for place in times:
        picoseconds = _part(sides[place]).scale
        nearest = max(
            (name for name in _COUNTED if _TIMES[name] <= picoseconds), key=_TIMES.__getitem__, default="ns"
        )
        sides[place] = _COUNTED[nearest]
        scale *= (picoseconds / _TIMES[nearest]) ** (-1 if place else 1)
    return "/".join(side or "1" for side in sides) if times else unit, scale


@functools.lru_cache(maxsize=4096)
def as_timed(unit: str) -> str:
    """The unit that `as_counted` made this one from."""
    times = {count: time for time, count in _COUNTED.items()}
    return "/".join(times.get(side.lower(), side) for side in _sides(unit))


def is_size(unit: str) -> bool:
    return _parse(unit).what == _SIZE


def mean(values: Sequence[float], unit: str) -> float:
    """Of rates, that of the time which they stand for, so that a stall weighs as it does in seconds."""
    if is_rate(unit) and min(values) > 0:
        return 1 / sum(1 / value / len(values) for value in values)
    return sum(value / len(values) for value in values)
