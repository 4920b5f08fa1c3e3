"""The boots and workloads that do not count, and why."""

from collections import Counter
from collections.abc import Iterable, Iterator

from kmatrix.report.samples import CellName, SampledBoot, Samples
from kmatrix.report.sections.document import Block, Bullets, Log, Paragraph
from kmatrix.report.wording import listed

_LOSSES_SHOWN = 10
_SHORT_LOG = 5


def losses(samples: Samples, everything: bool, logs: bool) -> Iterator[Block]:
    """Boots that were lost in the same way come once, with the log of the last."""
    found: dict[tuple[CellName, str], list[tuple[SampledBoot, str]]] = {}
    for boot in samples.boots:
        if not boot.recorded:
            continue
        if not boot.counted:
            # Without a record of its last moments, the end of its log would pass for the cause.
            ended = boot.recorded.ended
            log = ended.log if ended and not logs else boot.recorded.log
            found.setdefault((boot.cell, f"{boot.status}: {boot.recorded.reason}"), []).append((boot, log))
        for part in boot.recorded.measured:
            if part.result.error:
                # The text shows only the end, where the kernel's log would push out the workload's words.
                problem = f"{part.result.workload} failed: {part.result.error}"
                found.setdefault((boot.cell, problem), []).append((boot, part.log + part.result.output))
    several = len({boot.host for boot in samples.boots}) > 1
    shown = list(found.items())[: None if everything else _LOSSES_SHOWN]
    for (cell, problem), cases in shown:
        rounds = dict.fromkeys(f"{b.round} on {b.host}" if several else b.round for b, _ in cases)
        times = f" ({len(cases)} times)" if len(cases) > 1 else ""
        caption = f"{cell}, round{'s' * (len(rounds) > 1)} {listed(rounds)}{times}, {problem}"
        log = next((log.strip() for _, log in reversed(cases) if log.strip()), "")
        if log and (logs or cases[0][0].status != "unverified"):
            yield Log(caption, log if logs else "\n".join(log.splitlines()[-_SHORT_LOG:]))
        else:
            yield Bullets([caption])
    if len(found) > len(shown):
        yield Paragraph(f"Use --all to list {len(found) - len(shown)} more.")


def never_counted(samples: Samples) -> Iterator[str]:
    """Workloads and cells without any result, which no figure would tell of."""
    errors: dict[str, dict[CellName, list[str]]] = {}
    reasons: dict[CellName, list[str]] = {}
    for boot in samples.boots:
        if boot.counted or (boot.recorded and boot.recorded.ended):
            lost = boot.recorded.reason or boot.status if boot.recorded and not boot.counted else ""
            reasons.setdefault(boot.cell, []).append(lost)
        for result in (part.result for part in boot.recorded.measured) if boot.recorded else ():
            if result.error or boot.counted:
                errors.setdefault(result.workload, {}).setdefault(boot.cell, []).append(result.error)
    for workload, cells in errors.items():
        if failed := [cell for cell in samples.cells if all(cells.get(cell, [""]))]:
            where = f" of {listed(failed)}" if len(failed) < len(cells) else ""
            why = _commonest(error for cell in failed for error in cells[cell])
            yield f"The workload {workload} failed on every boot{where}: {why}."
    if failed := [cell for cell in samples.cells if all(reasons.get(cell, [""]))]:
        why = _commonest(reason for cell in failed for reason in reasons[cell])
        yield f"No boot of {listed(failed)} counts: {why}."


def _commonest(reasons: Iterable[str]) -> str:
    return Counter(reasons).most_common(1)[0][0].partition("\n")[0].rstrip(".")
