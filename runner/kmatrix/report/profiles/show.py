"""Compared profiles in words, as tables and as JSON."""

import functools
from collections.abc import Iterator, Sequence

from kmatrix.formats.encoding.stacks import CYCLES, SAID
from kmatrix.formats.text.words import counted
from kmatrix.formats.workloads import WALL
from kmatrix.report.answers import Results
from kmatrix.report.profiles.boots import fault
from kmatrix.report.profiles.compare import Profile, Shift, profiles
from kmatrix.report.profiles.symbols import meaning
from kmatrix.report.public import PublicSamples
from kmatrix.report.samples import SampledBoot, Samples, first_name
from kmatrix.report.sections.document import Block, Grid, GridRow, Paragraph
from kmatrix.report.wording import listed, named_boots, percent, span

TITLE = "Where the time went"
# Of profiles and of rows in each: by default, on a page, and with --all.
_SHORT, _ON_A_PAGE, _ALL = (2, 5), (6, 12), (None, 25)
_NOT_RECORDED = "none is recorded. The machine may have stopped while it was taken"


@functools.lru_cache(maxsize=1)
def compared(results: Results) -> list[Profile]:
    return list(profiles(results))


def shown(results: Results, everything: bool, page: bool) -> list[Profile]:
    """Those with a function that clearly changed come first, and then the largest changes."""

    def rank(profile: Profile) -> tuple[bool, bool, float]:
        real = not any(map(results.samples.is_control_cell, (profile.cell, profile.baseline)))
        return real, any(shift.clear for shift in profile.symbols), abs(profile.kernel.change)

    chosen = sorted(compared(results), key=rank, reverse=True)[: _limits(everything, page)[0]]
    return [one for one in chosen if everything or page or one is chosen[0] or rank(one)[1]]


def _limits(everything: bool, page: bool) -> tuple[int | None, int]:
    return _ALL if everything else _ON_A_PAGE if page else _SHORT


def section(results: Results, everything: bool, page: bool) -> Iterator[Block]:
    samples = results.samples
    if isinstance(samples, PublicSamples):
        if any(spec.profile for history in samples.histories for spec in history.plan.workloads):
            yield Paragraph("Profiles are left out, since a function's name can tell of private code.")
        return
    if not (chosen := shown(results, everything, page)):
        if any(record.stacks for boot in samples.boots if boot.recorded for record in boot.recorded.profiles):
            yield Paragraph("No two cells have profiles to compare. `kmatrix collect` saves each boot's own.")
        return
    for profile in chosen:
        rows = [
            GridRow(_cells(shift), _verdict(shift))
            for shift in _largest(profile, _limits(everything, page)[1])
        ]
        note = " ".join([_totals(profile), _same_work(profile), *_legend(profile, len(rows))])
        header = ("function", "change", "95% interval", "")
        yield Grid(title(profile, results), header, rows, (1, 2), note)
    more = len(compared(results)) - len(chosen)
    yield Paragraph(
        f"A change is that of a function's own {_time(samples)} for the same work, as a part of all that the "
        f"baseline needs. {' '.join(dict.fromkeys(map(blind_spot, chosen)))}"
        + f" --all has {counted(more, 'more profile')}."
        * bool(more)
    )


def title(profile: Profile, results: Results) -> str:
    several = len(results.cpus) > 1
    return f"{profile.workload}: {profile.cell} against {profile.baseline}" + f" on {profile.cpu}" * several


def lines(profile: Profile, most: int = 5) -> list[str]:
    """The functions that changed most, and what to know of the figures, for a terminal."""
    rows = [_cells(shift) for shift in _largest(profile, most)]
    width = max((len(row[0]) for row in rows), default=0)
    table = [f"{name:{width}}  {change:>8}  ({interval})  {word}" for name, change, interval, word in rows]
    return [*table, *_legend(profile, most), _totals(profile), _same_work(profile), blind_spot(profile)]


def _largest(profile: Profile, most: int) -> list[Shift]:
    """In either direction, in the profile's own order."""
    chosen = sorted(profile.symbols, key=lambda shift: -abs(shift.change))[:most]
    return [shift for shift in profile.symbols if shift in chosen]


def share(fraction: float) -> str:
    return percent(1 + fraction)


def _verdict(shift: Shift) -> str:
    return ("slower" if shift.change > 0 else "faster") if shift.clear else "unclear"


def _cells(shift: Shift) -> tuple[str, str, str, str]:
    word = {"slower": "grew", "faster": "shrank", "unclear": "unclear"}[_verdict(shift)]
    return (
        shift.symbol,
        share(shift.change),
        " to ".join(map(share, shift.interval or ())) or "no interval",
        word,
    )


def _legend(profile: Profile, most: int) -> list[str]:
    names: dict[str, list[str]] = {}
    for shift in _largest(profile, most):
        if what := meaning(shift.symbol).what:
            names.setdefault(what, []).append(shift.symbol)
    return [f"{listed(own, 3)}: {what}." for what, own in names.items()]


def _totals(profile: Profile) -> str:
    kernel, user, elapsed = map(share, (profile.kernel.change, profile.user.change, profile.elapsed))
    text = f"In all: kernel {kernel}, user space {user}, elapsed time {elapsed}"
    text += "." if profile.timed is None else f" ({share(profile.timed)} in the timed pass)."
    if profile.idle and abs(profile.idle[1] - profile.idle[0]) >= 0.03:
        text += f" The CPUs were idle for {profile.idle[1]:.0%} of that, against {profile.idle[0]:.0%}."
    return text + " The two passes disagree, so do not trust the size of these figures." * profile.disagrees


def _time(samples: Samples) -> str:
    return "instructions" if samples.clock == "instructions" else "CPU time"


def _same_work(profile: Profile) -> str:
    boots = span([len(profile.boots), len(profile.baseline_boots)])
    return f"From {boots} boot{'s' * (boots != '1')} of each, scaled {scaling(profile)}."


def scaling(profile: Profile) -> str:
    """How the same work was had, to follow "scaled"."""
    parts = list(profile.weights)
    if profile.by == (WALL,):
        return "to one run of the command"
    if profile.by != (SAID,):
        return f"by {'the mean of ' * (len(profile.by) > 1)}{listed(profile.by, 2)}"
    if len(parts) > 1:
        return f"by the operations counted in each of {len(parts)} parts, which weigh the same"
    return "by the operations counted" + f" in {parts[0]}" * bool(parts[0])


def blind_spot(profile: Profile) -> str:
    if profile.event == CYCLES:
        cause = "The cycle counter does not see waiting, and can blame code shortly after the slow one."
    else:
        cause = (
            f"Sampling by {profile.event} cannot see code that runs with interrupts off, such as the "
            "kernel's entry and exit: its time goes to what runs next, or to user space."
        )
    return f"{cause} Inlined code counts for its caller, and a slower cache or TLB for whoever meets it."


def disagreements(results: Results) -> Iterator[str]:
    if told := [
        f"{share(one.elapsed)} against {share(one.timed)} for {one.workload} of {one.cell}"
        for one in compared(results)
        if one.disagrees and one.timed is not None
    ]:
        yield (
            f"the profiled pass disagrees with the timed pass of the same boots: {listed(told, 2)}. "
            "The timed figures stand, but the functions' figures do not add up to them"
        )


def failures(samples: Samples) -> list[str]:
    """Why profiles are missing of workloads whose figures count."""
    planned = any(spec.profile for history in samples.histories for spec in history.plan.workloads)
    if not planned or isinstance(samples, PublicSamples):
        return []
    missing: dict[tuple[str, str], list[SampledBoot]] = {}
    for boot in samples.boots:
        if boot.recorded and boot.counted:
            history = samples.histories[boot.run]
            wanted = {spec.name for spec in history.plan.workloads if spec.profile}
            faults = {record.workload: fault(record) for record in boot.recorded.profiles}
            unrecorded = (
                "" if history.running and boot.recorded is history.recorded_boots[-1] else _NOT_RECORDED
            )
            for result in (part.result for part in boot.recorded.measured):
                reason = faults.get(first_name(result.workload), unrecorded)
                if reason and result.workload in wanted and not result.error:
                    missing.setdefault((result.workload, reason), []).append(boot)
    told = [
        f"{workload} has no profile on {counted(len(boots), 'boot')} ({named_boots(boots)}), whose figures "
        f"still count: {reason}"
        for (workload, reason), boots in missing.items()
    ]
    return [*told[:5], f"profiles are missing for {len(told) - 5} more reasons"] if told[6:] else told


def entry(profile: Profile) -> dict[str, object]:
    def size(shift: Shift) -> dict[str, object]:
        return {
            "change": shift.change,
            "interval": shift.interval,
            "baseline": shift.baseline,
            "clear": shift.clear,
        }

    def symbols(shifts: Sequence[Shift]) -> list[dict[str, object]]:
        return [{"symbol": s.symbol} | size(s) | meaning(s.symbol)._asdict() for s in shifts]

    return {
        "kernel": profile.cell.kernel,
        "variant": profile.cell.variant,
        "baseline_kernel": profile.baseline.kernel,
        "baseline_variant": profile.baseline.variant,
        "workload": profile.workload,
        "cpu": profile.cpu,
        "event": profile.event,
        "scaled_by": profile.by,
        "parts": list(filter(None, profile.weights)),
        "boots": len(profile.boots),
        "baseline_boots": len(profile.baseline_boots),
        "busy": size(profile.busy),
        "in_kernel": size(profile.kernel),
        "in_user_space": size(profile.user),
        "elapsed": profile.elapsed,
        "timed": profile.timed,
        "disagrees": profile.disagrees,
        "idle": profile.idle and profile.idle[1],
        "baseline_idle": profile.idle and profile.idle[0],
        "unseen": blind_spot(profile),
        "symbols": symbols(profile.symbols),
    }
