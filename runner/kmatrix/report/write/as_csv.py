"""Writes the samples that count, so that a report of the file gives the same comparisons."""

import csv
import io
from collections.abc import Iterator

import numpy as np

from kmatrix.formats.comparisons import is_default_control
from kmatrix.formats.plan import Analysis
from kmatrix.report.answers import Results
from kmatrix.report.read.spelling import COLUMNS, FORMULA_STARTS


def _text(name: str) -> str:
    return f"'{name}" if name.startswith(FORMULA_STARTS) else name


def csv_text(results: Results) -> Iterator[str]:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for rows in _rows(results):
        writer.writerows(rows)
        yield text.getvalue()
        text.seek(0)
        text.truncate()


def _rows(results: Results) -> Iterator[list[list[object]]]:
    """The baseline comes first. A column is added only where the comparisons would change without it."""
    samples, analysis = results.samples, results.analysis
    settings: dict[str, object] = {}
    if analysis.margin != Analysis().margin:
        settings["margin"] = analysis.margin
    if results.against_one:
        settings["baseline"] = _text(analysis.baseline)
    if samples.sequential:
        settings["sequential"] = "yes"
    if samples.clock != "time":
        settings["measure"] = samples.clock
    cpu = ["cpu"] if len(results.cpus) > 1 else []
    primary = ["primary"] if analysis.primary else []
    flagged = any(metric.control != is_default_control(metric.name) for metric in samples.readings)
    control = ["control_metric"] if flagged else []
    yield [[*COLUMNS, *cpu, *primary, *control, *settings]]
    if not samples.readings:
        return
    metrics, readings = list(samples.readings), samples.readings.values()
    boots = np.concatenate([reading.boots for reading in readings])
    values = np.concatenate([reading.values for reading in readings])
    codes = np.repeat(np.arange(len(metrics)), [len(reading.boots) for reading in readings])
    rank = np.zeros(len(samples.cells))
    rank[[results.index.cell_codes[cell] for cell in results.cells]] = range(len(results.cells))
    order = np.lexsort((boots, rank[results.index.cells[boots]]))
    changes = np.flatnonzero((np.diff(boots[order]) != 0) | (np.diff(codes[order]) != 0)) + 1
    for start, end in zip([0, *changes], [*changes, len(order)], strict=True):
        boot, metric = samples.boots[boots[order[start]]], metrics[codes[order[start]]]
        names = (
            boot.cell.kernel,
            boot.cell.variant,
            metric.workload,
            metric.name,
            metric.unit,
            metric.better,
        )
        before = [_text(boot.host), boot.round, *map(_text, names)]
        after = [_text(boot.cpu)] if cpu else []
        after += ["yes" if str(metric) in analysis.primary else "no"] if primary else []
        after += ["yes" if metric.control else "no"] if control else []
        yield [[*before, v, *after, *settings.values()] for v in values[order[start:end]].tolist()]
