"""A bisection's result, in words and as JSON."""

import itertools
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kmatrix.bisect.evidence import CommitPair, Difference
from kmatrix.bisect.repository import GitHistory, short
from kmatrix.bisect.search import PATIENCE, Conclusion, Culprit
from kmatrix.formats.text.words import counted
from kmatrix.report.profiles import show
from kmatrix.report.profiles.compare import Profile
from kmatrix.report.wording import figure, percent
from kmatrix.stats.estimates import ratio

_MOST_LISTED = 12
_WHY = {
    "commit": "",
    "merge": "No branch that it merges accounts for that: the cost comes from the merge itself, or from "
    "their changes together.",
    "untestable": "It cannot be narrowed further, since commits within it could not be tested.",
    "spread": "No single step within it is proven: the cost is spread over several, or the noise hides it.",
}
_DISTRUSTED = (
    "Its kernel has the same code as the one before it, so it cannot be the cause. Something else differs "
    "between their boots."
)


@dataclass(frozen=True)
class BisectResult:
    """`distrusted` were confirmed like `culprits`, but have the code of what came before them.

    `passed_over` gives the reason by commit. `profiles` are by the pair that was compared.
    """

    metric: str
    variant: str
    ends: CommitPair
    margin: float
    clock: str
    answer: Conclusion
    culprits: Sequence[Culprit]
    distrusted: Sequence[Culprit]
    passed_over: Mapping[str, str]
    builds: int
    boots: int
    sweeps: int
    profiles: Mapping[CommitPair, Profile] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        total = self.answer.total
        if self.answer.verdict == "same":
            return "faster" if total.estimate.excludes_zero and total.effect < -self.margin else "same"
        return "slower" if self.answer.verdict == "slower" else "unclear"

    @property
    def unexplained(self) -> float | None:
        """The slowdown that is left over, if it is more than noise."""
        if not (self.answer.unexplained or self.distrusted):
            return None
        return ratio(self.answer.total.effect - sum(each.difference.effect for each in self.culprits))


def as_json(outcome: BisectResult, repository: GitHistory) -> dict[str, object]:
    def size(found: Difference) -> dict[str, object]:
        before, after = found.levels
        estimate = found.estimate
        sizes = {"slowdown": estimate.slowdown, "interval": estimate.interval}
        return sizes | {"before": before, "after": after, "unit": found.unit, "rounds": estimate.rounds}

    def entry(culprit: Culprit) -> dict[str, object]:
        profile = outcome.profiles.get(culprit.pair)
        return {
            "commits": culprit.commits,
            **size(culprit.difference),
            "kind": culprit.kind,
            "subject": repository.subject(culprit.pair[1]),
            "against": culprit.pair[0],
            "profile": profile and show.entry(profile),
        }

    return {
        "culprits": list(map(entry, outcome.culprits)),
        "builds": outcome.builds,
        "boots": outcome.boots,
        "sweeps": outcome.sweeps,
        "metric": outcome.metric,
        "variant": outcome.variant,
        "measure": outcome.clock,
        "good": outcome.ends[0],
        "bad": outcome.ends[1],
        "verdict": outcome.verdict,
        "total": size(outcome.answer.total),
        "unexplained": outcome.unexplained,
        "distrusted": list(map(entry, outcome.distrusted)),
        "passed_over": [{"commit": c, "reason": reason} for c, reason in outcome.passed_over.items()],
        "profiles": list(map(show.entry, outcome.profiles.values())),
    }


def change(found: Difference) -> str:
    estimate = found.estimate
    if not (interval := estimate.interval):
        return f"{percent(estimate.slowdown)} (no interval)"
    # Counts are so steady that both ends would often round to the same figure.
    finer = next((more for more in (0, 1) if percent(interval[0], more) != percent(interval[1], more)), 2)
    return "{} ({} to {})".format(*(percent(each, finer) for each in (estimate.slowdown, *interval)))


def _sized(found: Difference) -> str:
    before, after = map(figure, found.levels)
    return f"{change(found)}, from {before} to {after} {found.unit}".rstrip()


def as_text(outcome: BisectResult, repository: GitHistory) -> str:
    good, bad = map(short, outcome.ends)
    parts = [[f"{outcome.metric}, {bad} (bad) against {good} (good):", f"  {_sized(outcome.answer.total)}"]]
    for title, culprits in (("Culprit", outcome.culprits), ("Distrusted", outcome.distrusted)):
        parts += [list(_culprit(title, culprit, outcome, repository)) for culprit in culprits]
    parts.append(_wrapped(_conclusion(outcome)))
    if passed := [textwrap.shorten(f"{short(c)} {why}", 200) for c, why in outcome.passed_over.items()]:
        parts.append(["Passed over:", *_first(passed, len(passed))])
    counts = [
        counted(outcome.builds, "build"),
        counted(outcome.boots, "boot"),
        counted(outcome.sweeps, "sweep"),
    ]
    closing = "It took {} and {}, in {}. A percentage is the change in cost, with its 95% interval."
    if outcome.clock == "instructions":
        closing += (
            " The costs are counts of instructions, which show what code adds and never what a CPU does."
        )
    parts.append(_wrapped(closing.format(*counts)))
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _culprit(title: str, culprit: Culprit, outcome: BisectResult, repository: GitHistory) -> Iterator[str]:
    commits, (before, last) = culprit.commits, map(short, culprit.pair)
    if len(commits) == 1:
        yield f"{title}: {last} {repository.subject(commits[0])}"
    else:
        yield f"{title}: among {len(commits)} commits of {before}..{last}"
        yield from _first((f"{short(c)} {repository.subject(c)}" for c in commits), len(commits))
    yield f"  {_sized(culprit.difference)}"
    rounds = counted(culprit.difference.estimate.rounds, "fresh round")
    against = f"Confirmed against {'its parent ' * (len(commits) == 1)}{before} in {rounds}."
    why = _DISTRUSTED if culprit in outcome.distrusted else _WHY[culprit.kind]
    yield from _wrapped(f"{against} {why}", "  ")
    if profile := outcome.profiles.get(culprit.pair):
        yield "\n  The kernel's functions that changed most:"
        for line in show.lines(profile):
            yield from _wrapped(line, "    ")


def _first(lines: Iterable[str], count: int) -> list[str]:
    more = [f"and {count - _MOST_LISTED} more"] if count > _MOST_LISTED else []
    return [f"    {line}" for line in (*itertools.islice(lines, _MOST_LISTED), *more)]


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def _conclusion(outcome: BisectResult) -> str:
    margin = percent(ratio(outcome.margin)).lstrip("+")
    if outcome.verdict == "faster":
        return "No culprit: bad is faster than good."
    if outcome.verdict == "same":
        return f"No culprit: bad is not slower than good by more than the matrix's margin of {margin}."
    if outcome.verdict == "unclear":
        rounds = outcome.answer.total.spent
        more = f"To go on, raise the matrix's `rounds` above {rounds // PATIENCE}, and run this again."
        return (
            f"No culprit: after {rounds} rounds, it is still unclear whether bad is slower than good. {more}"
        )
    if not outcome.culprits:
        return (
            "No culprit: bad is slower than good, but no commit or range of them was confirmed as the cause."
        )
    if outcome.unexplained:
        return f"That leaves {percent(outcome.unexplained)} which no commit was proven to cause."
    return ""
