"""How each record moves a sweep on, and which boot comes next."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from kmatrix.formats.plan import BOOT_LIMIT, Plan, round_order
from kmatrix.formats.records import (
    LAUNCHER,
    Assigned,
    Attempt,
    Ended,
    Extended,
    Profiled,
    Progress,
    Record,
    Requeued,
    Reviewed,
    Started,
    Stopped,
)
from kmatrix.formats.splits import full_first
from kmatrix.formats.text import words

LOSSES_TO_SET_ASIDE = 5
LOSSES_TO_GIVE_UP = 10
# In seconds. Beyond this, the time around a boot was no reset, but a machine that was switched off.
LONGEST_RESET = 900


def fits(plan: Plan, record: Record) -> bool:
    """Whether the numbers in `record` are possible in a sweep of `plan`."""
    cells = len(plan.cells)
    match record:
        case Plan(rounds=rounds) | Extended(rounds=rounds):
            return 0 < rounds * cells <= BOOT_LIMIT
        case Attempt(progress=progress):
            named = (record.cell, *progress.set_aside, *progress.skipped, *progress.resting)
            return (
                fits(plan, Extended(progress.rounds))
                and 0 <= record.round < progress.rounds
                and 0 <= progress.reviewed <= progress.rounds
                and all(
                    bits and not bits.strip("0123456789abcdef") for bits in (progress.done, progress.spared)
                )
                and all(0 <= cell < cells for cell in named)
                and all(0 <= boot < progress.rounds * cells for boot in progress.given_up)
            )
        case Ended(skipped=skipped) if skipped:
            return all(0 <= cell < cells for cell in skipped)
        case Reviewed():
            return fits(plan, Extended(record.rounds)) and all(0 <= cell < cells for cell in record.resting)
    return True


@dataclass(frozen=True)
class Position:
    """Where a sweep stands. `pending` is the attempt that has no outcome yet."""

    plan: Plan
    progress: Progress
    pending: Attempt | None = None

    @classmethod
    def start(cls, plan: Plan) -> "Position":
        return cls(plan, Progress(plan.rounds))

    @property
    def total(self) -> int:
        """The boots of the sweep, without those that are skipped or not needed."""
        return self.progress.rounds * len(self.plan.cells) - self._unfinished()[1].bit_count()

    @property
    def finished(self) -> int:
        return int(self.progress.done, 16).bit_count()

    @property
    def remaining(self) -> int:
        """The boots that are still to be tried."""
        return self._unfinished()[0].bit_count()

    @property
    def seconds_used(self) -> float:
        """With resets and lost boots, and without the time in which the sweep did not run."""
        return self.progress.spent + self.progress.between + self.progress.lost

    @property
    def seconds_left(self) -> float | None:
        """At most, if the sweep may end itself. None while no boot has finished."""
        if not self.finished:
            return None if self.remaining else 0.0
        each = (self.progress.spent + self.progress.between) / self.finished
        if not self.budget:
            return each * self.remaining
        this_round = self._unfinished()[0] & self._in_rounds(
            range(len(self.plan.cells)), 0, self.progress.reviewed + 1
        )
        return min(each * self.remaining, max(self.budget - self.seconds_used, each * this_round.bit_count()))

    @property
    def until_settled(self) -> bool:
        return bool(self.plan.until) and "settled" not in self.progress.lifted

    @property
    def budget(self) -> int:
        return 0 if "budget" in self.progress.lifted else self.plan.budget

    @property
    def last_round(self) -> int:
        """How many rounds the sweep has: fewer than were planned, if it has ended itself."""
        return self.progress.reviewed if self.progress.ended_by else self.progress.rounds

    @property
    def ending(self) -> str:
        """How the sweep ended itself before its last round, to follow "it". Empty unless it has."""
        progress = self.progress
        if self.last_round == progress.rounds or self.next_boot():
            return ""
        when = f"stopped after {progress.reviewed} of at most {progress.rounds} rounds"
        if progress.ended_by == "budget":
            return f"{when}, as another would have gone over its budget of {words.duration(self.plan.budget)}"
        but = ", but for the cells that were set aside" if progress.set_aside else ""
        return f"{when}, as all was settled{but}"

    def to_review(self) -> int:
        """The number of whole rounds, if the agent has yet to decide what follows them. Otherwise 0."""
        if not (self.plan.until or self.plan.budget):
            return 0
        progress, boot = self.progress, self.next_boot()
        whole = boot[0] if boot else max(progress.reviewed, progress.round + 1)
        return whole if whole > progress.reviewed or not (boot or progress.review_at) else 0

    def _in_rounds(self, chosen: Iterable[int], first: int, end: int) -> int:
        """The bit set of those cells' boots in those rounds."""
        cells = len(self.plan.cells)
        one_cell = ((1 << max(0, end - first) * cells) - 1) // ((1 << cells) - 1) << first * cells
        return sum(one_cell << cell for cell in set(chosen))

    def _unfinished(self) -> tuple[int, int]:
        """The bit sets of the boots that are still to be tried, and of those that are left out."""
        progress, cells = self.progress, len(self.plan.cells)
        tried = int(progress.done, 16) | sum(1 << boot for boot in progress.given_up)
        settled = tried | self._in_rounds(progress.set_aside, 0, progress.rounds)
        # What an earlier round has left was skipped then, though this machine may have a use for it.
        skipped = self._in_rounds(progress.skipped, 0, progress.rounds) | (1 << progress.round * cells) - 1
        resting = range(cells) if progress.ended_by else progress.resting
        needless = int(progress.spared, 16) | self._in_rounds(resting, progress.reviewed, progress.rounds)
        skipped = (skipped & ~settled) | (needless & ~tried)
        return ((1 << progress.rounds * cells) - 1) & ~settled & ~skipped, skipped

    @property
    def hopeless(self) -> bool:
        """Whether round 1 is over, more is to come, and no workload has worked in any boot."""
        return 0 < self.finished == self.progress.fruitless and (self.next_boot() or (0, 0))[0] > 0

    def order(self, number: int) -> list[int]:
        """The cells of one round on this host, the skipped ones among them."""
        plan, host = self.plan, self.progress.host
        order = round_order(
            plan.seed, number, len(plan.cells), plan.hosts.index(host) if host in plan.hosts else 0
        )
        return order if number else full_first(plan, order)

    def next_boot(self) -> tuple[int, int] | None:
        """The round and cell to boot next, or None when the sweep is complete."""
        if not (left := self._unfinished()[0]):
            return None
        cells = len(self.plan.cells)
        number = ((left & -left).bit_length() - 1) // cells
        return number, next(cell for cell in self.order(number) if left >> number * cells + cell & 1)

    def after(self, record: Record) -> "Position":
        progress, pending = self.progress, self.pending
        match record:
            case Attempt():
                attempts = record.progress.attempts + 1
                progress = replace(record.progress, round=record.round, attempts=attempts, idle_starts=0)
                between = round(progress.between + _since(progress.clock, record.time), 1)
                progress, pending = replace(progress, between=between, clock=record.time), record
            case Ended() if pending and record.token in ("", pending.token):
                progress, pending = self._ended(pending, record), None
            case Profiled() if progress.clock:
                between = round(progress.between + max(0.0, record.time - progress.clock), 1)
                progress = replace(progress, between=between, clock=record.time)
            case Started():
                progress = replace(progress, idle_starts=progress.idle_starts + 1)
            case Stopped():
                # Whoever starts a hopeless sweep again may have mended the cause, as by adding memory.
                fruitless = 0 if self.hopeless else progress.fruitless
                clock = progress.clock if record.reset else 0.0
                progress = replace(progress, idle_starts=0, fruitless=fruitless, clock=clock)
            case Reviewed():
                progress = self._reviewed(record)
            case Extended():
                progress = self._extended(record.rounds)
            case Requeued():
                progress = replace(progress, round=0, given_up=(), set_aside=(), retries=0, losses=0)
                # Boots will now come in for rounds that the sums have closed.
                progress = replace(progress, review_at=0, clock=0.0)
            case Assigned():
                progress = replace(progress, host=record.host)
        return Position(self.plan, progress, pending)

    def _reviewed(self, review: Reviewed) -> Progress:
        progress = self.progress
        spared = int(progress.spared, 16) | self._in_rounds(
            progress.resting, progress.reviewed, review.rounds
        )
        return replace(
            progress,
            reviewed=review.rounds,
            review_at=review.at,
            review_used=round(self.seconds_used, 1),
            resting=review.resting,
            spared=f"{spared:x}",
            ended_by=review.ended_by,
        )

    def _extended(self, rounds: int) -> Progress:
        """Whoever adds rounds to a sweep that is over wants them to run, so what ended it ends it no more."""
        progress = replace(self.progress, rounds=rounds, clock=0.0)
        if self.next_boot() and not progress.ended_by:
            return progress
        lifted = ("budget", "settled") if progress.ended_by == "settled" else ("budget",)
        resting = () if progress.ended_by == "settled" else progress.resting
        return replace(
            progress, ended_by="", resting=resting, lifted=tuple(sorted({*progress.lifted, *lifted}))
        )

    def _ended(self, attempt: Attempt, outcome: Ended) -> Progress:
        progress, cells = self.progress, len(self.plan.cells)
        if outcome.status == "failed":
            lost = _since(progress.clock, outcome.time, progress.spent / max(self.finished, 1))
            progress = replace(progress, lost=round(progress.lost + lost, 1))
        progress = replace(progress, clock=outcome.time)
        boot, done = attempt.round * cells + attempt.cell, int(progress.done, 16)
        settled = replace(progress, retries=0, losses=0)
        if outcome.skipped is not None:
            settled = replace(settled, skipped=outcome.skipped)
        if outcome.status != "failed":
            spent = progress.spent + max(0.0, outcome.time - attempt.time)
            fruitless = progress.fruitless + outcome.fruitless
            return replace(settled, done=f"{done | 1 << boot:x}", spent=round(spent, 1), fruitless=fruitless)
        if outcome.blameless:
            return progress
        # After a jump from another cell, the outgoing kernel is as likely to be at fault.
        losses = progress.losses + (attempt.source == LAUNCHER)
        ever_finished = any(done >> (number * cells + attempt.cell) & 1 for number in range(progress.rounds))
        if outcome.final or (losses >= LOSSES_TO_SET_ASIDE and not ever_finished):
            return replace(settled, set_aside=(*progress.set_aside, attempt.cell))
        if losses >= LOSSES_TO_GIVE_UP:
            return replace(settled, given_up=(*progress.given_up, boot))
        return replace(progress, retries=progress.retries + 1, losses=losses)


def _since(clock: float, now: float, usual: float = 0.0) -> float:
    """The seconds for which the sweep has run since `clock`, where a `usual` time was to be expected."""
    gap = max(0.0, now - clock) if clock else 0.0
    return gap if gap <= usual + LONGEST_RESET else usual
