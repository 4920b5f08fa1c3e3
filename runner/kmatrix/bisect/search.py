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

from kmatrix.bisect.evidence import Batch, CommitPair, Difference, Purpose, difference
from kmatrix.bisect.midpoints import midpoints, usable_ends

PairVerdict = Literal["slower", "same", "unclear", "undecided"]
CulpritKind = Literal["commit", "merge", "untestable", "spread"]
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
    pair: CommitPair
    difference: Difference
    kind: CulpritKind


@dataclass(frozen=True)
class Conclusion:
    """`verdict` and `total` are of the two ends. `unexplained` is whether the culprits fall short of that."""

    verdict: PairVerdict
    total: Difference
    culprits: tuple[Culprit, ...] = ()
    unexplained: bool = False


class NextBatch(NamedTuple):
    """`suspects` is the number of commits in the ranges that it splits."""

    batch: Batch
    suspects: int


def silent(batches: Sequence[Batch]) -> set[str]:
    """The commits that gave no figure in most of their sweeps, as when they do not boot."""
    score: collections.Counter[str] = collections.Counter()
    for batch in batches:
        score.update({commit: 1 if commit in batch.values else -1 for commit in batch.commits})
    return {commit for commit, count in score.items() if count < 0}


def next_step(
    graph: Graph, ends: CommitPair, batches: Sequence[Batch], unbuilt: Collection[str], rules: Rules
) -> NextBatch | Conclusion:
    search = _Search(graph, batches, {*unbuilt, *silent(batches)} - set(ends), rules)
    answer = _Stretch(search, ends).answer(rules.margin)
    if not (search.asked or search.splits):
        return answer
    step = search.step()
    # Beside a commit that is known to boot, one that does not cannot be taken for a fault of the machine.
    if batches and not any(commit in batch.values for batch in batches for commit in step.batch.commits):
        search.asked.append((Purpose("compare", ends, ends[:1]), 0))
        return search.step()
    return step


@dataclass
class _Search:
    """What all stretches of history share. `asked` and `splits` gather their wishes, each with its rounds."""

    graph: Graph
    batches: Sequence[Batch]
    broken: set[str]
    rules: Rules
    asked: list[tuple[Purpose, int]] = field(default_factory=list)
    splits: list[tuple[CommitPair, Sequence[str], int]] = field(default_factory=list)

    @property
    def most_rounds(self) -> int:
        return PATIENCE * max(self.rules.rounds, _USUAL_ROUNDS)

    def step(self) -> NextBatch:
        purposes = [purpose for purpose, _ in self.asked]
        for ends, span, _ in self.splits:
            chosen = midpoints(span, self.broken, max(1, self.rules.fresh // len(self.splits)))
            purposes.append(Purpose("compare", ends, (span[0], *chosen, span[-1])))
        # What is unclear can ride along for as long as there is something to split.
        wanted = max(wish[-1] for wish in self.splits or self.asked)
        rounds = max(self.rules.rounds, min(wanted, self.most_rounds // 2))
        return NextBatch(Batch(tuple(purposes), rounds), sum(len(span) - 1 for _, span, _ in self.splits))


class _Stretch:
    """The search along one path: from good to bad, or through a branch that was merged."""

    def __init__(self, search: _Search, ends: CommitPair) -> None:
        self.search, self.ends, self.margin = search, ends, search.rules.margin
        self.path = search.graph.path(*ends)
        own = [(at, p) for at, batch in enumerate(search.batches) for p in batch.purposes if p.ends == ends]
        repeats = [at for at, purpose in own if purpose.kind == "repeat"]
        self.repeated = bool(repeats)
        self.batches = search.batches[max(repeats, default=0) :]
        tested = {commit for _, purpose in own for commit in purpose.commits} - search.broken
        self.places = {commit: place for place, commit in enumerate(self.path) if commit in tested}

    def answer(self, least: float) -> Conclusion:
        """`least` is the slowdown from end to end that has to be ruled out. Void if it asks for more."""
        total = difference(self.batches, self.ends, self.margin)
        verdict = self._verdict(total, least)
        # A wrong step here would end the search, so it takes two sweeps.
        if verdict == "same" and total.sweeps < 2 and total.spent < self.search.most_rounds:
            verdict = "unclear"
        if verdict != "slower":
            if verdict == "unclear":
                self._ask("compare", self.ends, total.spent)
            return Conclusion(verdict, total)
        # Smaller steps are followed where they show, but ruling them out would take too many boots.
        least = max(self.margin, min(total.effect / 2, total.noise))
        wishes = self._wishes()
        steps: dict[CommitPair, Difference] = {}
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
        return Conclusion(verdict, total, tuple(culprits), _falls_short(total, parts, least))

    def _wishes(self) -> int:
        return len(self.search.asked) + len(self.search.splits)

    def _ask(
        self, kind: Literal["compare", "confirm", "repeat"], commits: Sequence[str], rounds: int
    ) -> None:
        self.search.asked.append((Purpose(kind, self.ends, tuple(commits)), rounds))

    def _verdict(self, found: Difference, least: float) -> PairVerdict:
        if found.contested and found.spent < self.search.most_rounds:
            return "unclear"
        if found.exceeds(self.margin):
            return "slower"
        if found.stays_below(least):
            return "same"
        return "unclear" if found.spent < self.search.most_rounds else "undecided"

    def _span(self, pair: CommitPair) -> Sequence[str]:
        return self.path[self.places[pair[0]] : self.places[pair[1]] + 1]

    def _examine(self, pair: CommitPair, least: float) -> Difference | None:
        """The slowdown between two adjacent tested commits, once it is confirmed and cannot be narrowed."""
        found, span = difference(self.batches, pair, self.margin), self._span(pair)
        verdict = self._verdict(found, least)
        if verdict == "unclear":
            self._ask("compare", pair, found.spent)
        elif verdict == "slower" and midpoints(span, self.search.broken, 1):
            self.search.splits.append((self.ends, span, _rounds_for(found)))
        elif verdict == "slower":
            return self._confirmed(pair, found, least)
        return None

    def _confirmed(self, pair: CommitPair, found: Difference, least: float) -> Difference | None:
        """The boots that singled a pair out flatter it, so they do not count here."""
        purpose = Purpose("confirm", self.ends, pair)
        fresh = difference([batch for batch in self.batches if purpose in batch.purposes], pair, self.margin)
        contested = fresh.sweeps == 1 and not fresh.agrees_with(found, self.margin)
        verdict = self._verdict(replace(fresh, contested=contested), least)
        if verdict == "unclear":
            self._ask("confirm", pair, fresh.spent or _rounds_for(found))
        return fresh if verdict == "slower" else None

    def _blame(self, pair: CommitPair, step: Difference, least: float) -> list[Culprit]:
        """What the branches that were merged within a step account for, and else the step's own commits."""
        graph, span = self.search.graph, self._span(pair)
        branches = [branch for link in itertools.pairwise(span) for branch in graph.branches(*link)]
        found: list[Culprit] = []
        suspects = set(span[1:])
        for base, tip in branches:
            cleared: Sequence[str] = ()
            if base and (ends := usable_ends(graph.path(base, tip), self.search.broken)):
                answer = _Stretch(self.search, ends).answer(max(least, step.effect / 2))
                found += answer.culprits
                if answer.verdict == "same" or answer.culprits:
                    cleared = graph.between(*ends)
            suspects |= set(graph.between(pair[0], tip)).difference(cleared)
        if sum(culprit.difference.effect for culprit in found) > step.effect / 2:
            return found
        commits = tuple(commit for commit in graph.between(*pair) if commit in suspects)
        kind: CulpritKind = "untestable" if len(commits) > 1 else "merge" if branches else "commit"
        return [*found, Culprit(commits, pair, step, kind)]

    def _spread(self, steps: Collection[CommitPair], least: float) -> list[Culprit]:
        """The shortest runs of tested commits that are slower as a whole, though none of their pairs is."""
        tested, culprits = list(self.places), []
        taken = {first for first, _ in steps}
        for width in range(2, len(tested)):
            for start in range(len(tested) - width):
                pair, inside = (tested[start], tested[start + width]), tested[start : start + width]
                if taken.intersection(inside):
                    continue
                if (found := difference(self.batches, pair, self.margin)).exceeds(self.margin):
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
