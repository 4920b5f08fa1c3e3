"""Whole bisections of made-up costs, with no compiler and no machine."""

import math
import random
from dataclasses import dataclass, field, replace

from kmatrix.bisect.search import Conclusion, Rules, next_step


class Line:
    """A history with no merges. Its commits are called "0", "1" and so on."""

    def path(self, start, end):
        return list(map(str, range(int(start), int(end) + 1)))

    def branches(self, parent, commit):
        return []

    def between(self, start, end):
        return self.path(start, end)[1:]


def steps(slowdowns):
    """The cost of each commit of a line, from the factors by which some commits raise it."""
    return lambda commit: math.prod(factor for at, factor in slowdowns.items() if at <= int(commit))


@dataclass
class Simulation:
    """`lie` may change a commit's cost in a sweep, given the sweep's number. Each sweep and round drifts."""

    cost: object
    noise: float = 0.02
    seed: int = 0
    rounds: int = 6
    fresh: int = 1
    unbuildable: frozenset = frozenset()
    unbootable: frozenset = frozenset()
    lie: object = lambda number, commit, cost: cost
    built: set = field(default_factory=set)
    batches: list = field(default_factory=list)

    def run(self, good, bad, graph=None):
        self.random, rules = random.Random(self.seed), Rules(self.rounds, math.log(1.01), self.fresh)
        while True:
            unbuilt = self.built & self.unbuildable
            step = next_step(graph or Line(), (str(good), str(bad)), self.batches, unbuilt, rules)
            if isinstance(step, Conclusion):
                return step
            assert len(self.batches) < 200 and unbuilt.isdisjoint(step.batch.commits)
            self.built.update(step.batch.commits)
            if self.unbuildable.isdisjoint(step.batch.commits):
                self.batches.append(self.swept(step.batch))

    def swept(self, batch):
        level = self.random.uniform(50, 200)
        drift = [level * self.random.uniform(0.9, 1.1) for _ in range(batch.rounds)]
        values = {}
        for commit in (commit for commit in batch.commits if commit not in self.unbootable):
            cost = self.lie(len(self.batches), commit, self.cost(commit))
            boots = (cost * each * self.random.lognormvariate(0, self.noise) for each in drift)
            values[commit] = {str(number): value for number, value in enumerate(boots)}
        return replace(batch, values=values)

    @property
    def boots(self):
        return sum(batch.rounds * len(batch.commits) for batch in self.batches)


def named(answer):
    return [list(culprit.commits) for culprit in answer.culprits]
