"""How quickly commands start, and how the report grows with its input."""

import sys

from kmatrix.host.files import resource
from tests.bench.figures import Figure, cost, median_cpu
from tests.system.harness import KMATRIX
from tests.unit.report import made_up

ROUNDS, METRICS = 400, 80


def start(folder):
    python = median_cpu(15, sys.executable, "-c", "")
    for arguments in (["--help"], ["plan", resource("examples/smoke.toml")]):
        seconds = median_cpu(15, KMATRIX, *arguments)
        yield Figure(f"`{arguments[0]}`", seconds, "starting Python", python, unit="CPU s")


def report(folder):
    costs = {f"metric{number}": 100 + number for number in range(METRICS)}
    found = {"a journal": [], "a CSV file": []}
    for rounds in (ROUNDS, 10 * ROUNDS):
        journal = made_up.sweep(folder / f"{rounds}.bin", costs=lambda cell: costs, rounds=rounds)
        table = journal.with_suffix(".csv")
        cost(KMATRIX, "report", journal, "--format", "csv", "-o", table)
        for runs, path in zip(found.values(), (journal, table), strict=True):
            runs.append(cost(KMATRIX, "report", path))
    samples = table.read_bytes().count(b"\n") - 1
    for name, (small, large) in found.items():
        what = f"`report` on {name} of {samples:,} samples"
        yield Figure(what, large.cpu, "a tenth of them", small.cpu, 12, unit="CPU s")
        yield Figure("its memory", large.memory, "a tenth of them", small.memory, 12, unit="MB")
