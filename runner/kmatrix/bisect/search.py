"""The next sweep of a bisection, or its answer: a pure function of the history and of the sweeps so far.

Nothing is ever taken as good or bad. Each pair of adjacent tested commits is slower, no slower or unclear,
and is split, left alone or booted again for that. docs/bisect.md gives the method.
"""

import collections
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

from kmatrix.bisect.evidence import Difference, Pair, Question, Trial, difference
from kmatrix.bisect.midpoints import midpoints

Verdict = Literal["slower", "same", "unclear", "undecided"]
Kind = Literal["commit", "merge", "untestable", "spread"]
# A pair is given up after this many times the usual rounds of a sweep, and a sweep has half of that at most.
PATIENCE = 8
FEWEST_ROUNDS = 3
_USUAL_ROUNDS = 6
# A step that is this many standard errors high is seldom missed.
_AMPLE = 5


class Graph(Protocol):
    def path(self, start: str, end: str) -> Sequence[str]:
        """From one to the other, each the parent of the next. First parents are preferred."""

    def branches(self, parent: str, commit: str) -> Sequence[tuple[str | None, str]]:
        """For each other parent of a merge: where its branch left that of `parent`, and that other parent."""

    def between(self, start: str, end: str) -> Sequence[str]:
        """All that `end` has and `start` lacks, oldest first."""


class Rules(NamedTuple):
    """`margin` is the logarithm of a slowdown that does not matter. `fresh` is the new commits to a sweep."""

    rounds: int
    margin: float
    fresh: int


@dataclass(frozen=True)
class Culprit:
    """One of `commits` is the cause. `difference` is that of `pair`, from boots made only to confirm it."""

    commits: tuple[str, ...]
    pair: Pair
    difference: Difference
    kind: Kind


@dataclass(frozen=True)
class Answer:
    """`verdict` and `total` are of the two ends. `unexplained` is whether the culprits fall short of that."""

    verdict: Verdict
    total: Difference
    culprits: tuple[Culprit, ...] = ()
    unexplained: bool = False


class Step(NamedTuple):
    """`suspects` is the number of commits in the ranges that it splits."""

    trial: Trial
    suspects: int


def silent(trials: Sequence[Trial]) -> set[str]:
    """The commits that gave no figure in most of their sweeps, as when they do not boot."""
    score: collections.Counter[str] = collections.Counter()
    for trial in trials:
        score.update({commit: 1 if commit in trial.values else -1 for commit in trial.commits})
    return {commit for commit, count in score.items() if count < 0}


def next_step(
    graph: Graph, ends: Pair, trials: Sequence[Trial], unbuilt: Collection[str], rules: Rules
) -> Step | Answer:
    search = _Search(graph, trials, {*unbuilt, *silent(trials)} - set(ends), rules)
    answer = _Stretch(search, ends).answer(rules.margin)
    if not (search.asked or search.splits):
        return answer
    step = search.step()
    # Beside a commit that is known to boot, one that does not cannot be taken for a fault of the machine.
    if trials and not any(commit in trial.values for trial in trials for commit in step.trial.commits):
        search.asked.append((Question("compare", ends, ends[:1]), 0))
        return search.step()
    return step


@dataclass
class _Search:
    """What all stretches of history share. `asked` and `splits` gather their wishes, each with its rounds."""

    graph: Graph
    trials: Sequence[Trial]
    broken: set[str]
    rules: Rules
    asked: list[tuple[Question, int]] = field(default_factory=list)
    splits: list[tuple[Pair, Sequence[str], int]] = field(default_factory=list)

    @property
    def most_rounds(self) -> int:
        return PATIENCE * max(self.rules.rounds, _USUAL_ROUNDS)

    def step(self) -> Step:
        questions = [question for question, _ in self.asked]
        for ends, span, _ in self.splits:
            chosen = midpoints(span, self.broken, max(1, self.rules.fresh // len(self.splits)))
            questions.append(Question("compare", ends, (span[0], *chosen, span[-1])))
        # What is unclear can ride along for as long as there is something to split.
        wanted = max(wish[-1] for wish in self.splits or self.asked)
        rounds = max(self.rules.rounds, min(wanted, self.most_rounds // 2))
        return Step(Trial(tuple(questions), rounds), sum(len(span) - 1 for _, span, _ in self.splits))


class _Stretch:
    """The search along one path: from good to bad, or through a branch that was merged."""

    def __init__(self, search: _Search, ends: Pair) -> None:
        self.search, self.ends, self.margin = search, ends, search.rules.margin
        self.path = search.graph.path(*ends)
        own = [(at, q) for at, trial in enumerate(search.trials) for q in trial.questions if q.ends == ends]
        repeats = [at for at, question in own if question.kind == "repeat"]
        self.repeated = bool(repeats)
        self.trials = search.trials[max(repeats, default=0) :]
        tested = {commit for _, question in own for commit in question.commits} - search.broken
        self.places = {commit: place for place, commit in enumerate(self.path) if commit in tested}

    def answer(self, least: float) -> Answer:
        """`least` is the slowdown from end to end that has to be ruled out. Void if it asks for more."""
        total = difference(self.trials, self.ends, self.margin)
        verdict = self._verdict(total, least)
        # A wrong step here would end the search, so it takes two sweeps.
        if verdict == "same" and total.sweeps < 2 and total.spent < self.search.most_rounds:
            verdict = "unclear"
        if verdict != "slower":
            if verdict == "unclear":
                self._ask("compare", self.ends, total.spent)
            return Answer(verdict, total)
        # Smaller steps are followed where they show, but ruling them out would take too many boots.
        least = max(self.margin, min(total.effect / 2, total.noise))
        wishes = self._wishes()
        steps: dict[Pair, Difference] = {}
        for pair in itertools.pairwise(self.places):
            if confirmed := self._examine(pair, least):
                steps[pair] = confirmed
        culprits = [culprit for pair, step in steps.items() for culprit in self._blame(pair, step, least)]
        if self._wishes() == wishes and _falls_short(total, steps.values(), least):
            if not self.repeated:
                self._ask("repeat", tuple(self.places), _rounds_for(total))
            else:
                culprits += self._spread(steps, least)
        parts = [culprit.difference for culprit in culprits]
        return Answer(verdict, total, tuple(culprits), _falls_short(total, parts, least))

    def _wishes(self) -> int:
        return len(self.search.asked) + len(self.search.splits)

    def _ask(
        self, kind: Literal["compare", "confirm", "repeat"], commits: Sequence[str], rounds: int
    ) -> None:
        self.search.asked.append((Question(kind, self.ends, tuple(commits)), rounds))

    def _verdict(self, found: Difference, least: float) -> Verdict:
        if found.contested and found.spent < self.search.most_rounds:
            return "unclear"
        if found.exceeds(self.margin):
            return "slower"
        if found.stays_below(least):
            return "same"
        return "unclear" if found.spent < self.search.most_rounds else "undecided"

    def _span(self, pair: Pair) -> Sequence[str]:
        return self.path[self.places[pair[0]] : self.places[pair[1]] + 1]

    def _examine(self, pair: Pair, least: float) -> Difference | None:
        """The slowdown between two adjacent tested commits, once it is confirmed and cannot be narrowed."""
        found, span = difference(self.trials, pair, self.margin), self._span(pair)
        verdict = self._verdict(found, least)
        if verdict == "unclear":
            self._ask("compare", pair, found.spent)
        elif verdict == "slower" and midpoints(span, self.search.broken, 1):
            self.search.splits.append((self.ends, span, _rounds_for(found)))
        elif verdict == "slower":
            return self._confirmed(pair, found, least)
        return None

    def _confirmed(self, pair: Pair, found: Difference, least: float) -> Difference | None:
        """The boots that singled a pair out flatter it, so they do not count here."""
        question = Question("confirm", self.ends, pair)
        fresh = difference([trial for trial in self.trials if question in trial.questions], pair, self.margin)
        contested = fresh.sweeps == 1 and not fresh.agrees_with(found, self.margin)
        verdict = self._verdict(replace(fresh, contested=contested), least)
        if verdict == "unclear":
            self._ask("confirm", pair, fresh.spent or _rounds_for(found))
        return fresh if verdict == "slower" else None

    def _blame(self, pair: Pair, step: Difference, least: float) -> list[Culprit]:
        """What the branches that were merged within a step account for, and else the step's own commits."""
        graph, span = self.search.graph, self._span(pair)
        branches = [branch for link in itertools.pairwise(span) for branch in graph.branches(*link)]
        found: list[Culprit] = []
        suspects = set(span[1:])
        for base, tip in branches:
            usable = [c for c in (graph.path(base, tip) if base else ()) if c not in self.search.broken]
            cleared: Sequence[str] = ()
            if len(usable) > 1:
                branch = _Stretch(self.search, (usable[0], usable[-1]))
                answer = branch.answer(max(least, step.effect / 2))
                found += answer.culprits
                if answer.verdict == "same" or answer.culprits:
                    cleared = graph.between(usable[0], usable[-1])
            suspects |= set(graph.between(pair[0], tip)).difference(cleared)
        if sum(culprit.difference.effect for culprit in found) > step.effect / 2:
            return found
        commits = tuple(commit for commit in graph.between(*pair) if commit in suspects)
        kind: Kind = "untestable" if len(commits) > 1 else "merge" if branches else "commit"
        return [*found, Culprit(commits, pair, step, kind)]

    def _spread(self, steps: Collection[Pair], least: float) -> list[Culprit]:
        """The shortest runs of tested commits that are slower as a whole, though none of their pairs is."""
        tested, culprits = list(self.places), []
        taken = {first for first, _ in steps}
        for width in range(2, len(tested)):
            for start in range(len(tested) - width):
                pair, inside = (tested[start], tested[start + width]), tested[start : start + width]
                if taken.intersection(inside):
                    continue
                if (found := difference(self.trials, pair, self.margin)).exceeds(self.margin):
                    wishes = self._wishes()
                    if step := self._confirmed(pair, found, least):
                        culprits.append(
                            Culprit(tuple(self.search.graph.between(*pair)), pair, step, "spread")
                        )
                    if step or self._wishes() > wishes:
                        taken.update(inside)
        return culprits


def _rounds_for(found: Difference) -> int:
    """Enough to see a step of that size again."""
    return math.ceil((_AMPLE * found.noise / found.effect) ** 2)


def _falls_short(total: Difference, parts: Collection[Difference], least: float) -> bool:
    missing = total.effect - sum(part.effect for part in parts)
    error = math.hypot(*(each.estimate.error for each in (total, *parts)))
    return not parts or missing > max(least, 2 * error)
