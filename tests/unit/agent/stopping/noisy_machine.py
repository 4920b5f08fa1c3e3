"""A fake machine whose workloads give seeded numbers, and the report of what it measured."""

import math
import random

from kmatrix.agent.stopping.sums import Sums
from kmatrix.formats.encoding import codec
from kmatrix.formats.plan import Analysis
from kmatrix.formats.records import Measured
from kmatrix.formats.workloads import Metric, Result, Workload
from kmatrix.report.analysis import analyse, decides
from kmatrix.report.read.inputs import load
from tests.unit.fake_machine import FakeMachine, make_plan


class NoisyMachine(FakeMachine):
    """`effects` are by variant. A boot's numbers depend on its round and cell, and not on how it came about.

    Set `alter`, which is given the round and each result, to change what a workload yields.
    """

    def __init__(self, folder, effects, rounds=30, *, seed=0, noise=0.02, workloads=("w",), **changes):
        changes = {"until": "settled", "analysis": Analysis(baseline="a"), "cells": list(effects)} | changes
        specs = tuple(Workload(name, 1) for name in workloads)
        super().__init__(folder, make_plan(rounds=rounds, workloads=specs, **changes), size=16 << 20)
        self.effects, self.seed, self.noise = effects, seed, noise
        self.alter = lambda number, result: result

    def open_journal(self, descriptor):
        self.journal = super().open_journal(descriptor)
        return self.journal

    @property
    def round(self):
        return self.journal._entry(self.loaded.offset)[0].record().round

    def measure(self, plan, workload, disk):
        self.fault("measure")
        self.random = random.Random(f"{self.seed} {self.round} {self.cell.name} {workload.name}")

        def slowed():
            return self.effects[self.running] * math.exp(self.random.gauss(0, self.noise))

        metrics = (
            Metric("time", "ms", "lower", (round(100 * slowed(), 3),)),
            Metric("rate", "ops/s", "higher", (round(5000 / slowed(), 2), round(5000 / slowed(), 2))),
        )
        return Measured(self.alter(self.round, Result(workload.name, metrics)))

    def boots(self):
        """How many of each variant finished."""
        variants = [each.cell.variant for each in self.history().recorded_boots if each.status != "failed"]
        return {variant: variants.count(variant) for variant in self.effects}

    def agents_verdicts(self):
        history = self.history()
        names = [cell.name for cell in history.plan.cells]
        found = codec.decode(Sums, history.review.sums.encode()).verdicts(history.plan).items()
        return {
            (q.cpu.split(" [")[0], q.figure, names[q.cell], names[q.baseline]): v
            for q, v in found
            if not q.part
        }

    def reports_verdicts(self):
        results = analyse(load([self.path]))
        return {
            (
                answer.measure.cpu,
                str(answer.measure.metric or answer.measure.workload),
                str(answer.question.cell),
                str(answer.question.baseline),
            ): answer.verdict
            for answer in (*results.pairs, *results.differences)
            if decides(results.samples, answer.measure)
        }
