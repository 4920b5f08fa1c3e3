"""Draws each kind of plot. What to draw is chosen in plots.py."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.textpath import text_to_path

from kmatrix.host.console import printable
from kmatrix.report.answers import Answer
from kmatrix.stats.least_squares import Floats

# In inches. It fits a phone at a size that can be read, and a wide screen shows two side by side.
_WIDTH = 4.6
_LINE, _SLOT = 0.19, 0.12
# Okabe and Ito's palette, which people with the common kinds of colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")
GREY = "#8a9099"
_PALEST = 0.55
_LONGEST_LABEL, _LONGEST_LINE = 54, 60
# An interval may run off the plot beyond this factor, so that it does not squeeze the others.
_FURTHEST = 10
_MOST_VECTOR_POINTS = 500
_MOST_LABELLED_BARS = 64
_CLEAR = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
# So that an interval shows on a dark bar.
_OUTLINED = [withStroke(linewidth=1.5, foreground="white")]

T = TypeVar("T")


class Entry(NamedTuple):
    """Of a legend."""

    name: str
    colour: str


# By series, then by row.
Series = dict[Entry, dict[str, Answer[object]]]


class Trace(NamedTuple):
    """One cell's boots in one metric: the value of each, its place in the sweep, and all their samples."""

    entry: Entry
    values: Floats
    places: Floats
    samples: Floats


def _label(name: str) -> str:
    text = printable(name).replace("\n", " ").replace("\t", " ")
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}...{text[-half:]}"


def palette(things: Sequence[T]) -> dict[T, str]:
    """Once the colours are used up they come again, each time paler, so neighbours differ in hue."""
    repeats, found = max(1, (len(things) - 1) // len(COLOURS)), {}
    for place, thing in enumerate(things):
        repeat, hue = divmod(place, len(COLOURS))
        white = _PALEST * repeat / repeats
        red, green, blue = (part + (1 - part) * white for part in to_rgb(COLOURS[hue]))
        found[thing] = to_hex((red, green, blue))
    return found


def _inches(labels: Iterable[str]) -> float:
    """The width of the longest."""
    measure, font = text_to_path.get_text_width_height_descent, FontProperties()
    return max(measure(_label(label), font, ismath=False)[0] for label in labels) / 72


def _figure(height: float, left: float, legend: Sequence[Entry] = (), lines_below: int = 1) -> Figure:
    """`height` and `left` are the inches for the axes and beside them. Fixed margins draw faster."""
    columns = max(1, int(_WIDTH / (_inches(name for name, _ in legend) + 0.5))) if legend else 1
    top, bottom = 0.25 + _LINE * math.ceil(len(legend) / columns), 0.35 + 0.15 * lines_below
    figure = Figure((_WIDTH, top + height + bottom))
    total = figure.get_figheight()
    figure.subplots_adjust((left + 0.2) / _WIDTH, bottom / total, 0.96, 1 - top / total)
    if legend:
        marks = [Line2D([], [], color=colour, marker="s", linestyle="") for _, colour in legend]
        box = figure.legend(marks, ["-"] * len(marks), loc="upper left", ncols=columns, frameon=False)
        # Set afterwards, since a legend drops labels that start with an underscore.
        for text, (name, _) in zip(box.get_texts(), legend, strict=True):
            text.set_text(_label(name))
    return figure


def _row_height(slots: int) -> float:
    return _LINE + _SLOT * (slots + 0.5)


def _place(row: int, slot: float, slots: int) -> float:
    """The middle of a slot, in inches from the top. A row's name has the line above its slots."""
    return row * _row_height(slots) + _LINE + _SLOT * (slot + 0.5)


def _rows(axes: Axes, names: Sequence[str], slots: int) -> None:
    height, across = _row_height(slots), axes.get_yaxis_transform()
    axes.set_yticks([])
    axes.set_ylim(len(names) * height, 0)
    for row, name in enumerate(names):
        ground = "white" if row % 2 else "#f3f5f7"
        axes.axhspan(row * height, (row + 1) * height, color=ground, zorder=0, linewidth=0)
        # On the figure, since a name may reach over the plot beside this one.
        box = _CLEAR | {"facecolor": ground}
        axes.figure.text(0.015, row * height + 0.145, _label(name), transform=across, bbox=box)


def _scale(axes: Axes, which: str, low: float, high: float, suffix: str = "", ticks: int = 5) -> None:
    """Logarithmic only where the range calls for it."""
    axis = axes.xaxis if which == "x" else axes.yaxis
    most = 100 if suffix else 10
    if high > 4 * low > 0:
        axes.set(**{f"{which}scale": "log"})
        marked = (1, 2, 5) if high < most * low else (1, 3) if high < 5 * most * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=marked, numticks=ticks + 3))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(ticker.MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda value, _: f"{value:.7g}{suffix}")
    axis.grid(color="#dde1e6", linewidth=0.6)


def _frame(series: Series, below: str, *baseline: Entry) -> tuple[Figure, Axes, list[str]]:
    rows = list(dict.fromkeys(row for answers in series.values() for row in answers))
    legend, lines = [*baseline, *series], textwrap.wrap(below, _LONGEST_LINE)
    figure = _figure(len(rows) * _row_height(len(legend)), 0, legend, len(lines))
    axes = figure.subplots()
    _rows(axes, rows, len(legend))
    axes.set_xlabel("\n".join(lines))
    axes.axvline(100, color="#30343a", linewidth=0.9)
    return figure, axes, rows


def _performance(answer: Answer[object]) -> float:
    """In percent of the baseline's, so that more is better for times and rates alike."""
    return 100 / answer.estimate.slowdown


def _ends(answer: Answer[object]) -> tuple[float, float]:
    least, most = answer.estimate.interval or (answer.estimate.slowdown, answer.estimate.slowdown)
    return 100 / most, 100 / least


def forest(series: Series, margin: float, baseline: str) -> Figure:
    below = "right is better, a line is the 95% interval, hollow is unclear"
    figure, axes, rows = _frame(series, f"performance, where 100% is {_label(baseline)}; {below}")
    axes.axvspan(100 / (1 + margin), 100 / (1 - margin), color="#dde1e6", linewidth=0)
    for slot, ((_, colour), answers) in enumerate(series.items()):
        ys = [_place(rows.index(row), slot, len(series)) for row in answers]
        lows, highs = zip(*map(_ends, answers.values()), strict=True)
        axes.hlines(ys, lows, highs, colors=[colour], linewidth=1.4)
        fills = [colour if answer.verdict != "unclear" else "white" for answer in answers.values()]
        points = [_performance(answer) for answer in answers.values()]
        axes.scatter(points, ys, s=26, facecolors=fills, edgecolors=[colour], zorder=3)
    every = [answer for answers in series.values() for answer in answers.values()]
    points, ends = [100.0, *map(_performance, every)], [100.0, *(end for a in every for end in _ends(a))]
    low, high = max(min(ends), min(points) / _FURTHEST), min(max(ends), max(points) * _FURTHEST)
    _scale(axes, "x", low, high, "%")
    if (low, high) != (min(ends), max(ends)):
        axes.set_xlim(low / 1.1, high * 1.1)
    return figure


def bars(series: Series, baseline: Entry, in_words: Callable[[Answer[object]], str]) -> Figure:
    below = f"performance, where 100% is {_label(baseline.name)}; a bigger bar is better"
    figure, axes, rows = _frame(series, below, baseline)
    labelled = len(rows) * len(series) <= _MOST_LABELLED_BARS
    slots = len(series) + 1
    axes.barh([_place(row, 0, slots) for row in range(len(rows))], 100, _SLOT, color=baseline.colour)
    longest = max(100, *(_performance(answer) for each in series.values() for answer in each.values()))
    for slot, ((_, colour), answers) in enumerate(series.items(), 1):
        ys = [_place(rows.index(row), slot, slots) for row in answers]
        axes.barh(ys, [_performance(answer) for answer in answers.values()], _SLOT, color=colour)
        lows, highs = zip(*map(_ends, answers.values()), strict=True)
        axes.hlines(ys, lows, highs, colors="#30343a", linewidth=0.7, path_effects=_OUTLINED)
        for y, high, answer in zip(ys, highs, answers.values(), strict=True) if labelled else ():
            place = min(max(high, 100), 1.1 * longest) + 0.02 * longest
            axes.text(
                place, y, _label(in_words(answer)), va="center", fontsize=7.5, clip_on=True, bbox=_CLEAR
            )
    axes.set_xlim(0, (2.3 if labelled else 1.25) * longest)
    _scale(axes, "x", 1, 1, "%")
    return figure


def boots(traces: Sequence[Trace], unit: str, order: str) -> Figure:
    """Each boot's value, the distribution of all samples, and the values in the order of the sweep."""
    top, gap, bottom = _row_height(1) * len(traces), 0.75, 1.0
    figure = _figure(top + gap + bottom, 0.35)
    grid = figure.add_gridspec(2, 2, height_ratios=[top, bottom], hspace=2 * gap / (top + bottom), wspace=0.2)
    points, spread, sweep = (figure.add_subplot(place) for place in (grid[0, 0], grid[0, 1], grid[1, :]))
    values = np.concatenate([trace.values for trace in traces])
    every = np.concatenate([trace.samples for trace in traces])
    spaced = np.geomspace if every.min() else np.linspace
    edges = spaced(every.min() * 0.9999, every.max() * 1.0001 or 1, 81)
    many = len(values) > _MOST_VECTOR_POINTS
    for row, trace in enumerate(traces):
        middle, colour = _place(row, 0, 1), trace.entry.colour
        ys = middle + np.linspace(-0.06, 0.08, len(trace.values) + 2)[1:-1]
        points.plot(trace.values, ys, "o", color=colour, markersize=4, alpha=0.8, rasterized=many)
        counts = np.histogram(trace.samples, edges)[0]
        floor = middle + 0.1
        spread.stairs(floor - 0.17 * counts / counts.max(), edges, baseline=floor, fill=True, color=colour)
        mean = np.exp(np.log(trace.values).mean()) if trace.values.all() else trace.values.mean()
        relative = trace.values / mean if mean else np.ones(len(trace.values))
        sweep.plot(trace.places, relative, "o", color=colour, markersize=4, alpha=0.8, rasterized=many)
    _rows(spread, [""] * len(traces), 1)
    _rows(points, [trace.entry.name for trace in traces], 1)
    _scale(points, "x", values.min(), values.max(), ticks=2)
    _scale(spread, "x", every.min(), every.max(), ticks=2)
    _scale(sweep, "y", 1, 1, "x")
    # Counts hardly vary, and a scale that fitted them would make much of nothing.
    low, high = sweep.get_ylim()
    sweep.set_ylim(min(low, 0.99), max(high, 1.01))
    sweep.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    points.set_xlabel(_label(unit), loc="left")
    points.set(title="Each boot")
    spread.set(title="All samples")
    sweep.set(title="Over the sweep, each boot against its cell's mean", xlabel=order)
    return figure


def epochs(series: Mapping[Entry, list[Floats]], unit: str) -> Figure:
    """A thin line for each boot."""
    figure = _figure(2.2, 0.7, list(series))
    axes = figure.subplots()
    for (_, colour), lines in series.items():
        for line in lines:
            axes.plot(np.arange(1, len(line) + 1), line, color=colour, linewidth=0.9, alpha=0.7)
    _scale(axes, "y", 1, 1)
    axes.set(xlabel="epoch", ylabel=_label(unit))
    return figure
