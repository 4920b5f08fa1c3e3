"""After each round: whether the sweep goes on, and with which cells."""

import contextlib
from dataclasses import replace

from kmatrix.agent.stopping.boots import counted_boots
from kmatrix.agent.stopping.sums import Question, Sums
from kmatrix.formats.encoding import codec
from kmatrix.formats.journal import Journal
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Reviewed

# A round is begun only if it would fit the budget with this much to spare.
_SLACK = 1.1


def review(journal: Journal, position: Position, rounds: int) -> Reviewed:
    """Of the first `rounds` rounds, which are whole. It reads the journal and writes nothing."""
    decision = Reviewed(rounds, journal.end)
    if position.until_settled:
        decision = _settled(decision, position, _sums(journal, position))
    if not decision.ended_by and _over_budget(position, decision):
        return replace(decision, ended_by="budget")
    return decision


def in_words(decision: Reviewed, position: Position) -> str:
    """For the console. Empty where there is nothing to tell."""
    if not (asked := decision.settled + decision.unsettled):
        return ""
    text = f"after round {decision.rounds}, comparisons settled: {decision.settled} of {asked}"
    if decision.resting and not decision.ended_by:
        names = [position.plan.cells[cell].name for cell in decision.resting]
        text += f". The next round leaves out {', '.join(names[:5])}{' and more' * bool(names[5:])}"
    return text


def _sums(journal: Journal, position: Position) -> Sums:
    """From the last review's and the boots since. Only where that cannot be done are all rounds read."""
    plan, start = position.plan, position.progress.review_at
    entry = next(journal.since(start), None) if start else None
    if entry and entry.offset == start and isinstance(last := entry.record(plan), Reviewed):
        with contextlib.suppress(ValueError):
            sums, boots = codec.decode(Sums, last.sums.encode()), counted_boots(journal, start)
            if all(boot.round >= last.rounds for boot in boots) and sums.add(plan, boots):
                return sums
    sums = Sums()
    sums.add(plan, counted_boots(journal, 0))
    return sums


def _settled(decision: Reviewed, position: Position, sums: Sums) -> Reviewed:
    """No verdict is kept from an earlier round, so the last ones are just those that the report gives."""
    plan, progress, cpu = position.plan, position.progress, sums.cpu
    decision = replace(decision, sums=codec.encode(sums).decode())
    if not cpu:
        return decision
    bootable = set(range(len(plan.cells))) - {*progress.set_aside, *progress.skipped}
    controls = {at for at, cell in enumerate(plan.cells) if cell.variant == plan.analysis.control}
    verdicts = sums.verdicts(plan)
    # What has no samples yet may get some: the cell was unverified or lost, or the workload failed.
    figures = {figure.name: figure.zeros for figure in sums.seen.figures(plan, cpu)}
    figures |= dict.fromkeys(sums.seen.lacking(plan, cpu), ())
    for part, pairs in zip((False, True), sums.seen.pairs(plan, cpu, bootable), strict=True):
        for name, zeros in figures.items():
            for pair in (pair for pair in pairs if not part or set(pair).isdisjoint(zeros)):
                verdicts.setdefault(Question(cpu, name, *pair, part), "unclear")
    # The control differs from the baseline in nothing, and to prove that can take any number of rounds.
    asked = [one for one in verdicts if one.cpu == cpu and controls.isdisjoint((one.cell, one.baseline))]
    # Where all its partners were set aside, the last cell has no reason to go on alone.
    if not asked and not (progress.set_aside and len(bootable - controls) < 2):
        return decision
    unsettled = [(one.cell, one.baseline) for one in asked if verdicts[one] == "unclear"]
    needed = {cell for pair in unsettled if bootable.issuperset(pair) for cell in pair}
    repeated = plan.analysis.baseline.rpartition("/")[2] or plan.cells[0].variant
    kernels = {plan.cells[at].kernel for at in needed if plan.cells[at].variant == repeated}
    needed |= {at for at in controls if plan.cells[at].kernel in kernels}
    return replace(
        decision,
        ended_by="" if needed else "settled",
        resting=tuple(sorted(bootable - needed)),
        settled=len(asked) - len(unsettled),
        unsettled=len(unsettled),
    )


def _over_budget(position: Position, decision: Reviewed) -> bool:
    """The cells that are left may be the slow ones, so fewer of them are not taken to need less time."""
    progress, cells = position.progress, len(position.plan.cells)
    if not position.budget or decision.rounds >= progress.rounds:
        return False
    coming = cells - len({*decision.resting, *progress.set_aside, *progress.skipped})
    latest = (int(progress.done, 16) >> (decision.rounds - 1) * cells).bit_count()
    like_the_last = (position.seconds_used - progress.review_used) * max(1.0, coming / max(latest, 1))
    like_all = position.seconds_used / max(position.finished, 1) * coming
    return position.seconds_used + _SLACK * max(like_the_last, like_all) > position.budget
