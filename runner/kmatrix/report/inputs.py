"""Takes journals and CSVs together. The same boot given twice counts once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kmatrix.formats.history import History, Visit
from kmatrix.host.errors import BadInput
from kmatrix.report.csv_reader import read_csv
from kmatrix.report.samples import Boot, Cell, Metric, Readings, Samples, usable
from kmatrix.sweep.results import NoJournal, load_history

MOST_CELLS = MOST_HOSTS = 2000


def load(paths: Sequence[Path]) -> Samples:
    histories, tables = [], []
    for source in sources(paths):
        try:
            histories.append(load_history(source))
        except NoJournal:
            if not (source.is_fifo() or source.is_file()):
                raise
            tables.append((source, read_csv(source)))
    samples = from_histories(histories)
    for source, table in tables:
        samples = _joined(samples, table, source) if samples.cells else table
    for count, most, things in (
        (len(samples.cells), MOST_CELLS, "cells"),
        (len({boot.host for boot in samples.boots}), MOST_HOSTS, "hosts"),
    ):
        if count > most:
            raise BadInput(f"the input has {count} {things}, and a report takes {most} at most")
    return samples


def sources(paths: Sequence[Path]) -> list[Path]:
    return [source for path in paths for source in _tables_in(path) or [path]]


def _tables_in(path: Path) -> list[Path]:
    """A folder stands for its journal, or failing that for its CSVs."""
    if not path.is_dir() or any(path.glob("*.bin")) or any(path.glob("*.img")):
        return []
    return sorted(file for file in path.iterdir() if file.suffix.lower() == ".csv")


def from_histories(given: Sequence[History]) -> Samples:
    histories = _distinct(given)
    cells = dict.fromkeys(Cell(cell.kernel, cell.variant) for h in histories for cell in h.plan.cells)
    samples = Samples(cells=list(cells), histories=histories)
    if histories:
        samples.analysis = histories[0].plan.analysis
    if any(history.plan.analysis != samples.analysis for history in histories):
        samples.remarks.append("the sweeps differ in baseline, margin or the like; the first one's are used")
    # A copy made in mid-boot holds an attempt whose outcome only a later copy has.
    visits = [visit for history in histories for visit in history.visits]
    fullest = {visit.attempt.token: visit for visit in sorted(visits, key=lambda v: v.ended is not None)}
    cpus = _cpu_names(visits)
    last_round: Counter[str] = Counter()
    for history in histories:
        fresh = [fullest.pop(v.attempt.token) for v in history.visits if v.attempt.token in fullest]
        # Round 1 of a second sweep on one host is another time, and so another block.
        before = last_round.copy()
        for visit in fresh:
            number = before[visit.host] + visit.attempt.round + 1
            last_round[visit.host] = max(last_round[visit.host], number)
            cell = Cell(visit.cell.kernel, visit.cell.variant)
            samples.boots.append(Boot(visit.host, number, cell, cpus.get(visit.attempt.token, ""), visit))
    _take_readings(samples)
    return samples


def _distinct(histories: Sequence[History]) -> list[History]:
    """Without those that are an earlier copy of another."""
    ranked = sorted(enumerate(histories), key=lambda item: -sum(1 + bool(v.ended) for v in item[1].visits))
    kept: dict[int, History] = {}
    seen: set[str] = set()
    for place, history in ranked:
        marks = {history.plan.id, *(visit.attempt.token for visit in history.visits)}
        if not marks <= seen or _names_new_host(history, kept.values()):
            kept[place] = history
            seen |= marks
    return [kept[place] for place in sorted(kept)]


def _names_new_host(history: History, others: Iterable[History]) -> bool:
    host = history.position.progress.host
    return bool(host) and all(other.position.progress.host != host for other in others)


def _cpu_names(visits: Sequence[Visit]) -> dict[str, str]:
    """By token. Clouds give one name to several generations, which the signature then tells apart."""
    models = {v.attempt.token: (v.facts.cpu_model, v.facts.cpu_signature) for v in visits if v.facts}
    uses = Counter(name for name, signature in set(models.values()) if signature)
    return {token: f"{name} [{sign}]" if uses[name] > 1 else name for token, (name, sign) in models.items()}


def _take_readings(samples: Samples) -> None:
    known: dict[tuple[str, str], Metric] = {}
    found: dict[Metric, list[Readings]] = {}
    skipped: dict[str, list[Boot]] = {}
    for index, boot in enumerate(samples.boots):
        results = [part.result for part in boot.visit.measured] if boot.visit and boot.counted else []
        for result, taken in ((r, metric) for r in results if not r.error for metric in r.metrics):
            metric = Metric(result.workload, taken.metric, taken.unit, taken.better)
            first, values = known.setdefault(metric[:2], metric), np.array(taken.values, dtype=np.float64)
            if first != metric:
                flaw = f"{metric} came in {metric.unit} ({metric.better} is better) instead of {first.unit}"
                skipped.setdefault(flaw, []).append(boot)
            elif not len(values) or not usable(values).all():
                skipped.setdefault(f"{metric} gave no value, or one not above zero,", []).append(boot)
            else:
                found.setdefault(metric, []).append(Readings(np.full(len(values), index), values))
    samples.readings = {metric: _together(parts) for metric, parts in found.items()}
    samples.remarks += [
        f"{flaw} on {len(boots)} of the boots, first {boots[0].cell} in round {boots[0].round}, and is not "
        "counted there"
        for flaw, boots in skipped.items()
    ]


def _together(parts: Sequence[Readings]) -> Readings:
    return Readings(np.concatenate([p.boots for p in parts]), np.concatenate([p.values for p in parts]))


def _joined(samples: Samples, table: Samples, source: Path) -> Samples:
    cpus = {boot.host: boot.cpu for boot in samples.boots if boot.cpu}
    places = {boot[:3]: index for index, boot in enumerate(samples.boots) if boot.counted}
    for index, boot in enumerate(samples.boots):
        # The export of a host's second sweep has that sweep's own round numbers.
        if boot.visit and boot.counted:
            places.setdefault((boot.host, boot.visit.attempt.round + 1, boot.cell), index)
    for boot in table.boots:
        if places.setdefault(boot[:3], len(samples.boots)) == len(samples.boots):
            samples.boots.append(boot._replace(cpu=boot.cpu or cpus.get(boot.host, "")))
    moved = np.array([places[boot[:3]] for boot in table.boots])
    proven = np.array([boot.visit is not None for boot in samples.boots])
    known = {metric[:2]: metric for metric in samples.readings}
    clashes: set[int] = set()
    for metric, (local, values) in table.readings.items():
        if (first := known.get(metric[:2], metric)) != metric:
            raise BadInput(
                f"{source}, line {table.lines[metric]}: {metric} has the unit {metric.unit!r} and is better "
                f"when {metric.better}, but {first.unit!r} and {first.better} in another input",
                "Give each metric in one unit.",
            )
        boots = moved[local]
        old = samples.readings.get(metric, Readings(boots[:0], values[:0]))
        unseen = ~np.isin(boots + 1j * values, old.boots + 1j * old.values)
        new = np.isin(boots, boots[unseen])
        clashes.update(np.unique(boots[new & (np.isin(boots, old.boots) | proven[boots])]).tolist())
        if (keep := new & ~proven[boots]).any():
            samples.readings[metric] = _together([old, Readings(boots[keep], values[keep])])
    if clashes:
        boot = samples.boots[min(clashes)]
        samples.remarks.append(
            f"{source} has other values for {len(clashes)} of the boots given before, such as {boot.cell} "
            f"on {boot.host} in round {boot.round}; "
            + ("the journal's are kept" if boot.visit else "they count as more samples of those boots")
            + ". If they are separate boots, give them rounds of their own"
        )
    cells = list(dict.fromkeys([*samples.cells, *table.cells]))
    return replace(samples, cells=cells, remarks=samples.remarks + table.remarks)
