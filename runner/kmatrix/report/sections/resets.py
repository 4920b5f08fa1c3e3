"""How often a sweep could not jump straight from one cell to the next, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kmatrix.formats.records import LAUNCHER
from kmatrix.formats.text.words import counted
from kmatrix.report.sections.document import Block, Bullets, Paragraph
from kmatrix.results.history import History

_UNPLANNED = "a boot was lost, or the machine was started again"
_UNRECORDED = "this image did not record why"


def resets(histories: Sequence[History]) -> Counter[str]:
    """The passages through the firmware between a sweep's first boot and its last, by reason."""
    reasons: Counter[str] = Counter()
    for history in histories:
        unknown = _UNPLANNED if history.plan.early_console else _UNRECORDED
        for before, boot in zip(history.recorded_boots, history.recorded_boots[1:], strict=False):
            # A launcher that refuses one cell goes on to the next under the same start.
            if boot.attempt.source == LAUNCHER and (boot.reset or boot.attempt.start != before.attempt.start):
                reasons[boot.reset or unknown] += 1
    return reasons


def via_launcher(histories: Sequence[History]) -> Counter[str]:
    attempts = (boot.attempt for history in histories for boot in history.recorded_boots)
    return Counter(attempt.via_launcher for attempt in attempts if attempt.via_launcher)


def section(histories: Sequence[History]) -> Iterator[Block]:
    if not any(history.recorded_boots[1:] for history in histories):
        return
    if not (found := resets(histories)):
        yield Paragraph("Every boot was entered by kexec, with no reset through the firmware.")
    yield from _listed("The machine was reset through the firmware", found)
    yield from _listed("kexec went by way of the launcher", via_launcher(histories))


def _listed(what: str, reasons: Counter[str]) -> Iterator[Block]:
    if reasons:
        yield Paragraph(f"{what} {counted(reasons.total(), 'time')}:")
        yield Bullets([f"{counted(count, 'time')}: {reason}" for reason, count in reasons.most_common()])
