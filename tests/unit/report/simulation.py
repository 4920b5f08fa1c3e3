"""Sweeps with known effects. `python -m tests.unit.report.simulation` prints the manual's figures."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from kmatrix.report.analysis import analyse
from kmatrix.report.gate import decide
from kmatrix.report.samples import CellName, MetricName, Readings, SampledBoot, Samples


@dataclass(frozen=True)
class World:
    """`noise` is per boot and metric, and `shared` the part of its variance that all metrics share."""

    cells: int = 2
    rounds: int = 10
    metrics: int = 10
    hosts: int = 1
    noise: float = 0.02
    shared: float = 0.0
    drift: float = 0.0
    outliers: float = 0.0
    missing: float = 0.0
    latin: bool = False
    last_cell_noise: float = 1.0
    baseline_noise: float = 1.0

    def samples(self, rng, effect=1.0):
        """`effect` slows the first metric of the last cell."""
        cells = [CellName("k", f"v{number}") for number in range(self.cells)]
        places = [
            (host, number, cell)
            for host in range(self.hosts)
            for number in range(self.rounds)
            for cell in ([(host + number) % self.cells] if self.latin else range(self.cells))
        ]
        host, number, cell = np.array(places)[rng.random(len(places)) >= self.missing].T
        boots = len(cell)
        noise = math.sqrt(self.shared) * rng.normal(size=boots)
        noise = self.noise * (noise + math.sqrt(1 - self.shared) * rng.normal(size=(self.metrics, boots)))
        logs = noise * np.where(cell == self.cells - 1, self.last_cell_noise, 1)
        logs *= np.where(cell == 0, self.baseline_noise, 1)
        logs += rng.normal(0, 0.1, self.hosts)[host]
        logs += np.cumsum(rng.normal(self.drift, self.drift, self.rounds))[number]
        logs += (rng.random(boots) < self.outliers) * np.log(rng.uniform(1.2, 2, boots))
        logs[0] += (cell == self.cells - 1) * math.log(effect)
        readings = {
            MetricName("w", f"m{metric}", "ns", "lower"): Readings(np.arange(boots), 100 * np.exp(row))
            for metric, row in enumerate(logs)
        }
        made = [
            SampledBoot(f"h{h}", n, cells[c]) for h, n, c in zip(host, number.tolist(), cell, strict=True)
        ]
        return Samples(made, readings, cells)

    def reports(self, count, effect=1.0):
        rng = np.random.default_rng(2018)
        return (analyse(self.samples(rng, effect)) for _ in range(count))

    def without_effect(self, count):
        """The share of reports with any finding, and the share of intervals that hold the truth."""
        alarms, covered = [], []
        for results in self.reports(count):
            alarms.append(any(a.found for a in (*results.pairs, *results.costs, *results.changes)))
            intervals = filter(None, (answer.estimate.interval for answer in results.comparisons))
            covered += [low <= 1 <= high for low, high in intervals]
        return np.mean(alarms), np.mean(covered)

    def power(self, count, effect=1.06):
        planted = f"v{self.cells - 1}", "w/m0"
        return np.mean(
            [
                any(
                    answer.verdict == "slower"
                    and (answer.question.cell.variant, str(answer.measure)) == planted
                    for answer in results.comparisons
                )
                for results in self.reports(count, effect)
            ]
        )


PLAIN = World()
WORLDS = {
    "boot noise alone": PLAIN,
    "drift of 2% a round, noise shared among metrics": replace(PLAIN, drift=0.02, shared=0.7),
    "5% of boots 1.2 to 2 times slower": replace(PLAIN, outliers=0.05),
    "3 unlike hosts, 4 rounds, drift, outliers, 15% of boots missing": replace(
        PLAIN, hosts=3, rounds=4, drift=0.02, outliers=0.05, missing=0.15
    ),
    "Latin square of 3 cells and 3 hosts, 9 rounds, drift": replace(
        PLAIN, cells=3, hosts=3, rounds=9, metrics=5, latin=True, drift=0.02
    ),
    "6 rounds": replace(PLAIN, rounds=6),
    "4 cells, 3 rounds": replace(PLAIN, cells=4, rounds=3, metrics=4),
    "4 cells, one 5 times as noisy": replace(PLAIN, cells=4, metrics=4, last_cell_noise=5),
}
# Too few rounds for any one metric to show that a cell is noisy.
WORST = {
    "4 cells, 3 rounds, one 5 times as noisy": replace(
        PLAIN, cells=4, rounds=3, metrics=4, last_cell_noise=5
    ),
    "the same, where that one is the baseline": replace(
        PLAIN, cells=4, rounds=3, metrics=4, baseline_noise=5
    ),
}

if __name__ == "__main__":
    for name, world in (WORLDS | WORST).items():
        alarms, coverage = world.without_effect(1000)
        print(f"| {name} | {alarms:.1%} | {coverage:.1%} | {world.power(200):.0%} |", flush=True)
    for rounds in (3, 10):
        sweeps = World(rounds=rounds, noise=0.1).reports(300, effect=1.3)
        print(f"The gate, {rounds} rounds: {dict(Counter(decide(results, 5).outcome for results in sweeps))}")
