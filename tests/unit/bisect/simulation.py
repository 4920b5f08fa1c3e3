"""Whole bisections of made-up costs, with no compiler and no machine."""

import math
import random
from dataclasses import dataclass, field, replace

from kmatrix.bisect.search import Answer, Rules, next_step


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
    trials: list = field(default_factory=list)

    def run(self, good, bad, graph=None):
        self.random, rules = random.Random(self.seed), Rules(self.rounds, math.log(1.01), self.fresh)
        while True:
            unbuilt = self.built & self.unbuildable
            step = next_step(graph or Line(), (str(good), str(bad)), self.trials, unbuilt, rules)
            if isinstance(step, Answer):
                return step
            assert len(self.trials) < 200 and unbuilt.isdisjoint(step.trial.commits)
            self.built.update(step.trial.commits)
            if self.unbuildable.isdisjoint(step.trial.commits):
                self.trials.append(self.swept(step.trial))

    def swept(self, trial):
        level = self.random.uniform(50, 200)
        drift = [level * self.random.uniform(0.9, 1.1) for _ in range(trial.rounds)]
        values = {}
        for commit in (commit for commit in trial.commits if commit not in self.unbootable):
            cost = self.lie(len(self.trials), commit, self.cost(commit))
            boots = (cost * each * self.random.lognormvariate(0, self.noise) for each in drift)
            values[commit] = {str(number): value for number, value in enumerate(boots)}
        return replace(trial, values=values)

    @property
    def boots(self):
        return sum(trial.rounds * len(trial.commits) for trial in self.trials)


def named(answer):
    return [list(culprit.commits) for culprit in answer.culprits]
