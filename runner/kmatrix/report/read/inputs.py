"""Takes journals and CSVs together. The same boot given twice counts once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kmatrix.formats.counting import Clock
from kmatrix.formats.journal import Partition
from kmatrix.host.errors import BadInput
from kmatrix.report.read.clocks import one_clock
from kmatrix.report.read.from_csv import read_csv
from kmatrix.report.read.from_journals import from_histories
from kmatrix.report.read.runs import Runs
from kmatrix.report.samples import Samples
from kmatrix.report.wording import listed
from kmatrix.results.copies import load_mended
from kmatrix.results.history import History
from kmatrix.results.opening import COLLECTED_JOURNAL, FLEET_HOSTS, NoJournal, open_source

MOST_CELLS = MOST_HOSTS = 2000


def load(
    paths: Sequence[Path],
    baseline: str | None = None,
    margin: float | None = None,
    sequential: bool | None = None,
    clock: Clock | None = None,
) -> Samples:
    """`baseline`, `margin` and `sequential` go before those that the inputs ask for. `clock` chooses
    between counts and times, where there are both."""
    histories, tables, unread = _read(paths)
    clocks = {str(source): history.clocks for source, history in histories.items()}
    clocks |= {str(source): {table.clock} for source, table in tables}
    chosen = one_clock(clocks, clock)
    tables = [(source, table) for source, table in tables if table.clock == chosen]
    samples = _with_tables(from_histories(list(histories.values()), chosen), tables)
    samples.unread_hosts = len(unread)
    samples.remarks += [f"the host {source.name} is left out: {error}" for source, error in unread.items()]
    if others := [name for name, own in clocks.items() if own - {chosen}]:
        samples.remarks.append(f"what did not measure {chosen} is left out of {listed(others)}")
    for count, most, things in (
        (len(samples.cells), MOST_CELLS, "cells"),
        (len({boot.host for boot in samples.boots}), MOST_HOSTS, "hosts"),
    ):
        if count > most:
            raise BadInput(f"the input has {count} {things}, and a report takes {most} at most")
    if baseline:
        samples.analysis = replace(samples.analysis, baseline=baseline)
    if margin is not None:
        samples.analysis = replace(samples.analysis, margin=margin)
    if sequential is None:
        sequential = samples.sequential or any(table.sequential for _, table in tables)
    samples.sequential = sequential
    return samples


def _read(
    paths: Sequence[Path],
) -> tuple[dict[Path, History], list[tuple[Path, Samples]], dict[Path, BadInput]]:
    """The journals, the CSVs, and the hosts of a fleet whose journals are ruined, which cost no other's."""
    hosts = {host for path in paths for host in _hosts_in(path)}.difference(paths)
    journals, tables, histories, unread = [], [], {}, {}
    for source in sources(paths):
        try:
            with open_source(source) as descriptor:
                Partition(descriptor)
            journals.append(source)
        except BadInput as error:
            if source in hosts:
                unread[source] = error
            elif isinstance(error, NoJournal) and (source.is_fifo() or source.is_file()):
                tables.append((source, read_csv(source)))
            else:
                raise
    for source in journals:
        try:
            histories[source] = load_mended(source, journals)
        except BadInput as error:
            if source not in hosts:
                raise
            unread[source] = error
    if unread and not histories:
        raise next(iter(unread.values()))
    return histories, tables, unread


def sources(paths: Sequence[Path]) -> list[Path]:
    return [source for path in paths for source in _hosts_in(path) or _tables_in(path) or [path]]


def _hosts_in(path: Path) -> list[Path]:
    """The folder of a fleet stands for those of its hosts."""
    return sorted(journal.parent for journal in path.glob(f"{FLEET_HOSTS}/*/{COLLECTED_JOURNAL}"))


def _tables_in(path: Path) -> list[Path]:
    """A folder stands for its journal, or failing that for its CSVs."""
    if not path.is_dir() or any(path.glob("*.bin")) or any(path.glob("*.img")):
        return []
    return sorted(file for file in path.iterdir() if file.suffix.lower() == ".csv")


def _with_tables(samples: Samples, tables: Sequence[tuple[Path, Samples]]) -> Samples:
    if not tables:
        return samples
    if not samples.histories:
        first = tables[0][1]
        if len(tables) == 1 and not first.boots[-1].run:
            return first
        samples.analysis, samples.cells = first.analysis, list(first.cells)
    runs = Runs(samples)
    for source, table in tables:
        runs.add(table, source)
    return runs.finish()
