"""Which plots a report has, and saving them."""

import contextlib
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from kmatrix.report import charts
from kmatrix.report.analysis import Results
from kmatrix.report.measures import Measure
from kmatrix.report.samples import Floats, Metric
from kmatrix.report.tables import cost_name

MOST_METRICS = 12
_MOST_CELLS = 32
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
            (folder / f"{name}.svg").write_text(plot.svg(), encoding="utf-8")
            plot.figure.savefig(folder / f"{name}.png")


def drawn(results: Results, everything: bool) -> list[Measure]:
    """The primary metrics and the strongest effects, and the workloads' means."""
    strength = {a.measure: a.strength for a in sorted(results.comparisons, key=lambda a: a.strength)}
    ranked = sorted(
        results.measures, key=lambda m: (results.is_primary(m), strength.get(m, ())), reverse=True
    )
    most = None if everything else MOST_METRICS
    chosen = {*[m for m in ranked if m.metric][:most], *[m for m in ranked if not m.metric][:most]}
    return [measure for measure in results.measures if measure in chosen]


def plots(results: Results, everything: bool) -> Iterator[Plot]:
    """Call it within `drawing`."""
    measures = drawn(results, everything)
    yield from _costs(results, set(measures))
    yield from _comparisons(results, set(measures))
    for measure in measures:
        if measure.metric:
            yield from _metric(results, measure, measure.metric)


def _pages(series: charts.Series) -> Iterator[charts.Series]:
    """No more series at a time than there are colours to tell apart."""
    items, most = list(series.items()), len(charts.COLOURS)
    return (dict(items[start : start + most]) for start in range(0, len(items), most))


def _costs(results: Results, measures: set[Measure]) -> Iterator[Plot]:
    figures: dict[str, charts.Series] = {}
    for answer in results.costs:
        if answer.measure in measures:
            series = figures.setdefault(
                f"Kernel {answer.question.kernel}{results.on_cpu(answer.measure)}", {}
            )
            series.setdefault(cost_name(answer.question), {})[str(answer.measure)] = answer
    for title, series in figures.items():
        yield from (
            Plot("costs", title, charts.forest(page, results.analysis.margin)) for page in _pages(series)
        )


def _comparisons(results: Results, measures: set[Measure]) -> Iterator[Plot]:
    figures: dict[tuple[str, str], charts.Series] = {}
    for answer in results.pairs:
        pair, cpu = answer.question, results.on_cpu(answer.measure)
        if answer.measure not in measures:
            continue
        if pair.same_kernel:
            key, name = (f"Against {pair.baseline}{cpu}", pair.baseline.variant), pair.cell.variant
        else:
            key = f"Against the kernel {pair.baseline.kernel}{cpu}", pair.baseline.kernel
            name = str(pair.cell if pair.cell.variant == pair.baseline.variant else pair)
        figures.setdefault(key, {}).setdefault(name, {})[str(answer.measure)] = answer
    for (title, baseline), series in figures.items():
        for page in _pages(series):
            yield Plot("forest", title, charts.forest(page, results.analysis.margin))
            yield Plot("bars", title, charts.bars(page, baseline))


def _places(results: Results, boots: Sequence[int]) -> tuple[Floats, str]:
    """A CSV does not say in which order a round's boots ran."""
    chosen = [results.samples.boots[index] for index in boots]
    visits = [boot.visit for boot in chosen if boot.visit]
    if len(visits) == len(chosen) and len(results.samples.histories) == 1:
        return np.array([visit.attempt.progress.attempts + 1.0 for visit in visits]), "boot"
    return np.array([float(boot.round) for boot in chosen]), "round"


def _metric(results: Results, measure: Measure, metric: Metric) -> Iterator[Plot]:
    samples, readings = results.samples, results.samples.readings[metric]
    places, order = _places(results, measure.boots.tolist())
    title, unit = f"{metric}{results.on_cpu(measure)}", f"{metric.unit} ({metric.better} is better)".strip()
    cells = list(measure.table.rows.items())
    for start in range(0, len(cells), _MOST_CELLS):
        traces, lines = [], {}
        for cell, rows in cells[start : start + _MOST_CELLS]:
            name, boots = str(samples.cells[cell]), measure.boots[rows]
            own = readings.values[np.isin(readings.boots, boots)]
            traces.append(charts.Trace(name, np.exp(measure.logs[rows]), places[rows], own))
            visits = (samples.boots[boot].visit for boot in boots[:_MOST_LINES_A_CELL])
            lines[name] = [
                np.array(taken.series)
                for visit in filter(None, visits)
                for part in visit.measured
                for taken in part.result.metrics
                if (part.result.workload, taken.metric) == metric[:2] and taken.series
            ]
        yield Plot("boots", title, charts.boots(traces, unit, order))
        if any(lines.values()):
            yield Plot("epochs", title, charts.epochs(lines, unit))
