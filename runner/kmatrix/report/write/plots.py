"""Which plots a report has, and saving them."""

import contextlib
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from kmatrix.formats.text import units
from kmatrix.host import files
from kmatrix.report.answers import Answer, Results
from kmatrix.report.measures import Measure
from kmatrix.report.samples import CellName, MetricName, converted, first_name
from kmatrix.report.sections.figures import change
from kmatrix.report.sections.tables import cost_name
from kmatrix.report.write import charts
from kmatrix.stats.least_squares import Floats

MOST_METRICS = 12
MOST_CELLS = 64
_CELLS_A_PLOT = 32
_MOST_LINES_A_CELL = 12
_STYLE = {
    "text.parse_math": False,  # A name with two dollar signs is no formula.
    "svg.fonttype": "none",
    "svg.hashsalt": "kmatrix",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "legend.handlelength": 1.0,
    "legend.handletextpad": 0.4,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a9099",
    "savefig.dpi": 130,
}

Kind = Literal["costs", "forest", "bars", "boots", "epochs"]


class Plot(NamedTuple):
    kind: Kind
    title: str
    figure: Figure

    def svg(self) -> str:
        text = io.StringIO()
        self.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return text.getvalue()[text.getvalue().index("<svg") :]

    def png(self) -> bytes:
        picture = io.BytesIO()
        self.figure.savefig(picture, format="png")
        return picture.getvalue()


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """The same look whatever the user's matplotlibrc says. A glyph that the font lacks is no fault."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield


def save_plots(results: Results, folder: Path, everything: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    uses: Counter[str] = Counter()
    with drawing():
        for plot in plots(results, everything):
            name = "-".join([plot.kind, *re.findall(r"[a-z0-9_.]+", plot.title.lower())])[:100]
            uses[name] += 1
            name += f"+{uses[name]}" if uses[name] > 1 else ""
            files.replace(folder / f"{name}.svg", [plot.svg().encode()])
            files.replace(folder / f"{name}.png", [plot.png()])


def drawn(results: Results, everything: bool) -> list[Measure]:
    """The primary metrics and the strongest effects, and the workloads' means that mix no kinds."""
    strength: dict[tuple[str, str], tuple[bool, float]] = {
        (a.measure.cpu, str(a.measure)): a.strength for a in sorted(results.judged, key=lambda a: a.strength)
    }
    ranked = sorted(
        results.metrics,
        key=lambda m: (
            results.is_primary(m),
            not results.only_shows_noise(m),
            strength.get((m.cpu, str(m)), ()),
        ),
        reverse=True,
    )
    most = None if everything else MOST_METRICS
    chosen = {(measure.cpu, measure.metric) for measure in ranked[:most]}
    metrics = [measure for measure in results.metrics if (measure.cpu, measure.metric) in chosen]
    return metrics + [m for m in results.measures if not (m.metric or results.is_mixed(m))][:most]


def _cells(results: Results, everything: bool) -> set[CellName]:
    """Those with the strongest effects, and their baselines."""
    if everything or len(results.cells) <= MOST_CELLS:
        return set(results.cells)
    chosen: set[CellName] = set()
    for answer in sorted(results.judged, key=lambda answer: answer.strength, reverse=True):
        if len(chosen.union(answer.question.weights)) <= MOST_CELLS:
            chosen.update(answer.question.weights)
    return chosen or set(results.cells[:MOST_CELLS])


def plots(results: Results, everything: bool) -> Iterator[Plot]:
    """Call it within `drawing`."""
    measures = drawn(results, everything)
    names = {(measure.cpu, str(measure)) for measure in measures}
    ratios = {measure for measure in results.measures if (measure.cpu, str(measure)) in names}
    yield from _costs(results, ratios)
    shown = _cells(results, everything)
    colours = charts.palette([cell for cell in results.cells if cell in shown])
    yield from _comparisons(results, ratios, colours)
    for measure in measures:
        if measure.metric:
            yield from _metric(results, measure, measure.metric, colours)


def _pages(series: charts.Series) -> Iterator[charts.Series]:
    """No more series at a time than there are colours to tell apart."""
    items, most = list(series.items()), len(charts.COLOURS)
    return (dict(items[start : start + most]) for start in range(0, len(items), most))


def _row(measure: Measure, results: Results) -> str:
    return f"{measure} (control)" if results.only_shows_noise(measure) else str(measure)


def _costs(results: Results, measures: set[Measure]) -> Iterator[Plot]:
    answers = [a for a in results.costs if a.measure in measures and a.question.kind != "interaction"]
    colours = charts.palette(list(dict.fromkeys(cost_name(answer.question) for answer in answers)))
    figures: dict[str, charts.Series] = {}
    for answer in answers:
        name = cost_name(answer.question)
        series = figures.setdefault(f"Kernel {answer.question.kernel}{results.on_cpu(answer.measure)}", {})
        series.setdefault(charts.Entry(name, colours[name]), {})[_row(answer.measure, results)] = answer
    for title, series in figures.items():
        yield from (
            Plot("costs", title, charts.forest(page, results.analysis.margin, "without it"))
            for page in _pages(series)
        )


def _comparisons(results: Results, measures: set[Measure], colours: Mapping[CellName, str]) -> Iterator[Plot]:
    figures: dict[tuple[str, charts.Entry], charts.Series] = {}
    for answer in results.pairs:
        pair, cpu = answer.question, results.on_cpu(answer.measure)
        if answer.measure not in measures or not pair.weights.keys() <= colours.keys():
            continue
        if pair.same_kernel:
            key = f"Against {pair.baseline}{cpu}", charts.Entry(pair.baseline.variant, colours[pair.baseline])
            name = pair.cell.variant
        else:
            # This baseline stands for any cell of that kernel, and so has the colour of none.
            key = (
                f"Against the kernel {pair.baseline.kernel}{cpu}",
                charts.Entry(pair.baseline.kernel, charts.GREY),
            )
            name = str(pair.cell if pair.cell.variant == pair.baseline.variant else pair)
        rows = figures.setdefault(key, {}).setdefault(charts.Entry(name, colours[pair.cell]), {})
        rows[_row(answer.measure, results)] = answer

    def in_words(answer: Answer[object]) -> str:
        told = change(answer, results)
        return told if answer.found else f"{told} ({answer.verdict})"

    for (title, baseline), series in figures.items():
        for page in _pages(series):
            yield Plot("forest", title, charts.forest(page, results.analysis.margin, baseline.name))
            yield Plot("bars", title, charts.bars(page, baseline, in_words))


def _places(results: Results, boots: Sequence[int]) -> tuple[Floats, str]:
    """A CSV does not say in which order a round's boots ran."""
    chosen = [results.samples.boots[index] for index in boots]
    recorded_boots = [boot.recorded for boot in chosen if boot.recorded]
    if len(recorded_boots) == len(chosen) and len(results.samples.histories) == 1:
        return np.array([recorded.attempt.progress.attempts + 1.0 for recorded in recorded_boots]), "boot"
    return np.array([float(boot.round) for boot in chosen]), "round"


def _metric(
    results: Results, measure: Measure, metric: MetricName, colours: Mapping[CellName, str]
) -> Iterator[Plot]:
    samples, readings = results.samples, results.samples.readings[metric]
    places, order = _places(results, measure.boots.tolist())
    title, unit = (
        f"{metric}{results.on_cpu(measure)}",
        f"{units.plain(metric.unit)} ({metric.better} is better)".strip(),
    )
    cells = [(cell, rows) for cell, rows in measure.table.rows.items() if samples.cells[cell] in colours]
    for start in range(0, len(cells), _CELLS_A_PLOT):
        traces, lines = [], {}
        for cell, rows in cells[start : start + _CELLS_A_PLOT]:
            entry = charts.Entry(str(samples.cells[cell]), colours[samples.cells[cell]])
            boots = measure.boots[rows]
            own = readings.values[np.isin(readings.boots, boots)]
            traces.append(charts.Trace(entry, measure.values[rows], places[rows], own))
            recorded_boots = (samples.boots[boot].recorded for boot in boots[:_MOST_LINES_A_CELL])
            lines[entry] = [
                converted(np.array(taken.series), taken.unit, metric.unit)
                for recorded in filter(None, recorded_boots)
                for part in recorded.measured
                for taken in part.result.metrics
                if taken.series and first_name(part.result.workload) == first_name(metric.workload)
                if taken.metric == first_name(metric.name)
            ]
        yield Plot("boots", title, charts.boots(traces, unit, order))
        if any(lines.values()):
            yield Plot("epochs", title, charts.epochs(lines, unit))
