"""How an answer is put: in the metric's own unit and direction, or as a difference where there are zeros."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kmatrix.formats.text import units
from kmatrix.report.answers import Answer, Results
from kmatrix.report.measures import Measure
from kmatrix.report.questions import Cost, Pair
from kmatrix.report.samples import CellName
from kmatrix.report.wording import figure, listed, percent, signed, times
from kmatrix.stats.estimates import Estimate, ratio

# From this ratio on, a rise is given as a factor. A fall is always a percentage.
_FACTOR_FROM = 2
# An interval that holds zero, and reaches beyond this factor on each side of its figure, rules out nothing
# that anyone had expected. Two rounds often give one.
_WIDEST = math.log(100)
_NOT_OF_SPEED = {"slower": "worse", "faster": "better"}


class _Words(NamedTuple):
    verb: str
    more: str
    less: str
    multiple: str


def _words(measure: Measure, results: Results) -> _Words:
    metric = results.typical_metric(measure)
    unit = units.plain(metric.unit) if metric else ""
    if metric and metric.is_time and metric.better == "lower":
        if metric.counts:
            return _Words("takes", "more instructions", "fewer instructions", "as many instructions")
        return _Words("takes", "longer", "less time", "as long")
    things = unit.partition("/")[0]
    countable = (metric and metric.is_rate) or units.is_size(unit) or things.endswith("s")
    if measure.metric and countable and things.replace(" ", "").isalpha() and not measure.metric.is_time:
        return _Words("gives", f"more {unit}", f"fewer {unit}", f"as many {unit}")
    return _Words("is", "higher", "lower", "as high")


def verdict(answer: Answer[object], results: Results) -> str:
    """More errors, or more memory, are not slower."""
    metric = results.typical_metric(answer.measure)
    of_speed = metric and (metric.is_time or metric.is_rate)
    return answer.verdict if of_speed else _NOT_OF_SPEED.get(answer.verdict, answer.verdict)


def own_ratio(cost: float, measure: Measure, results: Results) -> float:
    """By what the values grew, from the logarithm of a slowdown."""
    metric = results.typical_metric(measure)
    return ratio(-cost if metric and metric.better == "higher" else cost)


def _ends(estimate: Estimate, measure: Measure, results: Results) -> list[float]:
    sides = (-1, 1) if estimate.freedom else ()
    return sorted(own_ratio(estimate.effect + side * estimate.half_width, measure, results) for side in sides)


def _too_wide(estimate: Estimate) -> bool:
    return bool(estimate.freedom) and estimate.half_width > max(_WIDEST, abs(estimate.effect))


def notation(*ratios: float) -> Callable[[float], str]:
    """The one for a row that holds these."""
    return times if max(ratios) >= _FACTOR_FROM else percent


def difference(answer: Answer[object]) -> float:
    """The cell's value less the baseline's, in the metric's unit."""
    return answer.measure.in_unit(answer.estimate.effect)


def difference_interval(answer: Answer[object]) -> list[float] | None:
    estimate = answer.estimate
    if not estimate.freedom:
        return None
    return sorted(answer.measure.in_unit(estimate.effect + side * estimate.half_width) for side in (-1, 1))


def columns(answer: Answer[object], results: Results, beside: Sequence[float] = ()) -> list[str]:
    """The ratios `beside` it, the change and its interval, all in one notation."""
    if answer.measure.zeros:
        ends = difference_interval(answer) or []
        return [signed(difference(answer)), " to ".join(map(signed, ends)) or "no interval"]
    ratios = [*beside, own_ratio(answer.estimate.effect, answer.measure, results)]
    style, ends = notation(*ratios), _ends(answer.estimate, answer.measure, results)
    if _too_wide(answer.estimate):
        return [*map(style, ratios), "too wide"]
    texts = _percentages(ends) if style is percent else map(style, ends)
    return [*map(style, ratios), " to ".join(texts) or "no interval"]


def _percentages(ends: Sequence[float]) -> list[str]:
    """With more digits where it takes them to show a width."""
    tries = ([percent(end, finer) for end in ends] for finer in range(5))
    return next((texts for texts in tries if len(set(texts)) > 1), list(map(percent, ends)))


def short(cost: float, measure: Measure, results: Results) -> str:
    """As in a table."""
    grown = own_ratio(cost, measure, results)
    return notation(grown)(grown)


def _share(grown: float) -> str:
    if 0.1 <= abs(grown - 1) < 0.2:
        return f"{abs(grown - 1):.0%}"
    return percent(grown).lstrip("+-").replace(".0%", "%")


def amount(cost: float, measure: Measure, results: Results) -> str:
    """As in "25% fewer requests/s"."""
    words, grown = _words(measure, results), own_ratio(cost, measure, results)
    if grown >= _FACTOR_FROM:
        return f"{figure(grown, 2)} times {words.multiple}"
    return f"{_share(grown)} {words.more if grown >= 1 else words.less}"


def change(answer: Answer[object], results: Results) -> str:
    """As in "takes 25% longer"."""
    verb = _words(answer.measure, results).verb
    return f"{verb} {amount(answer.estimate.effect, answer.measure, results)}"


def likely(answer: Answer[object], results: Results) -> str:
    """The interval, to follow the `change` and in its notation."""
    if not (ends := _ends(answer.estimate, answer.measure, results)):
        return "with no interval"
    if _too_wide(answer.estimate):
        return "with an interval too wide to give"
    grown = own_ratio(answer.estimate.effect, answer.measure, results)
    if grown >= _FACTOR_FROM:
        return f"likely {' to '.join(_apart(ends, 2))} times"
    if ends[0] < 1 < ends[1]:
        return f"likely {percent(ends[0])} to {percent(ends[1])}"
    ends = ends if grown >= 1 else ends[::-1]
    shares = list(map(_share, ends))
    shares = shares if shares[0] != shares[1] else [text[1:] for text in _percentages(ends)]
    return f"likely {' to '.join(shares)}"


def _apart(values: Sequence[float], digits: int) -> list[str]:
    """With more digits where it takes them to show a difference."""
    tries = ([figure(value, count) for value in values] for count in range(digits, digits + 3))
    return next((texts for texts in tries if len(set(texts)) > 1), [figure(v, digits) for v in values])


def effect(answer: Answer[Pair] | Answer[Cost], results: Results) -> str:
    """What to say of a metric, as in "gives 25% fewer requests/s (200 to 150), likely 22% to 28%"."""
    measure, values = answer.measure, results.values(answer)
    unit = units.plain(measure.metric.unit) if measure.metric else ""
    if measure.zeros:
        before, after = map(figure, values)
        size, ends = columns(answer, results)
        return f"goes from {before} to {f'{after} {unit}'.strip()}, a difference of {size} ({ends})"
    unit = "" if _words(measure, results).verb == "gives" else unit
    both = f"{' to '.join(_apart(values, 3))} {unit}".strip()
    text = f"{change(answer, results)} ({both}), {likely(answer, results)}"
    if whole := answer.estimate.untrimmed:
        return f"{text}, or {amount(whole.effect, measure, results)} with the outlying rounds"
    return text


def _whole(answer: Answer[object]) -> Estimate:
    """To rule something out takes all rounds, also trimmed ones."""
    return answer.estimate.untrimmed or answer.estimate


def doubt(answer: Answer[object]) -> tuple[bool, float]:
    """Sorts by the largest effect that is not ruled out."""
    estimate = _whole(answer)
    return not estimate.freedom, abs(estimate.effect) + (estimate.half_width if estimate.freedom else 0)


def ruled_out(answer: Answer[object], results: Results) -> str:
    """What an unclear answer does show of its metric."""
    estimate, measure = _whole(answer), answer.measure
    if not estimate.freedom or (_too_wide(estimate) and not measure.zeros):
        return "nothing is ruled out yet"
    if measure.zeros:
        return f"a difference outside {columns(answer, results)[1]} is ruled out"
    worst, best = estimate.effect + estimate.half_width, estimate.effect - estimate.half_width
    bounds = [worst] * (worst > 0) + [best] * (best < 0)
    return f"anything beyond {' or '.join(amount(b, measure, results) for b in bounds)} is ruled out"


def caveat(cells: Iterable[CellName], results: Results) -> str:
    """A sentence to stand beside any figure of these cells, or none."""
    unknown = results.samples.unknown_parameters
    if names := [f"{listed(unknown[cell])} in {cell}" for cell in cells if cell in unknown]:
        return f"The kernel did not know {listed(names)}."
    return ""
