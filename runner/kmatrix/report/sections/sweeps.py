"""When and where the sweeps ran, and what changed between two on one machine."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from kmatrix.formats.plan import Plan
from kmatrix.formats.text.words import counted
from kmatrix.mitigations.evidence import describe
from kmatrix.report.public import PublicSamples
from kmatrix.report.samples import Samples, first_name
from kmatrix.report.wording import assignments, distinct, listed
from kmatrix.results.history import RecordedBoot

Boots = Sequence[RecordedBoot]


def title(samples: Samples) -> str:
    return distinct(history.plan.title for history in samples.histories)


def period(boots: Iterable[RecordedBoot | None]) -> tuple[datetime, datetime] | None:
    """By the swept machine's clock. One that was never set, or is far off, gives no date."""
    records = (record for boot in boots if boot for record in (boot.attempt, boot.ended) if record)
    if times := [record.time for record in records if 1e9 < record.time < 1e11]:
        return datetime.fromtimestamp(min(times), UTC), datetime.fromtimestamp(max(times), UTC)
    return None


def _days(boots: Iterable[RecordedBoot | None]) -> str:
    return " to ".join(dict.fromkeys(f"{time:%Y-%m-%d}" for time in period(boots) or ()))


def overview(samples: Samples) -> str:
    count = Counter(boot.status if boot.recorded else "from a CSV, not verified" for boot in samples.boots)
    boots = ", ".join(f"{number} {'verified' if kind == 'ok' else kind}" for kind, number in count.items())
    rounds, hosts = {boot.round for boot in samples.boots}, {boot.host for boot in samples.boots}
    days = _days(boot.recorded for boot in samples.boots)
    text = f"Measured {days}: " if days else "Undated: " * bool(boots)
    text += f"{counted(len(samples.boots), 'boot')} in {counted(len(rounds), 'round')}"
    text += f" on {len(hosts)} hosts" if len(hosts) > 1 else ""
    text += f" ({boots})." if boots else "."
    if any(history.running for history in samples.histories):
        text += " The sweep is running."
    elif not all(history.complete for history in samples.histories):
        text += " The sweep is unfinished."
    text += " Intervals allow for repeated looks." * samples.sequential
    text += f" Only {samples.compare} are compared." * bool(samples.compare)
    text += " Only the metrics that were asked for are here." * bool(samples.chosen_workloads)
    if cpus := listed(boot.cpu for boot in samples.boots if boot.cpu):
        text += f" CPU: {cpus}."
    return text


def changes(samples: Samples) -> Iterator[str]:
    """A sentence for each sweep that followed another on its machine."""
    boots = [(boot.run, boot.recorded) for boot in samples.boots if boot.recorded and boot.counted]
    names = {(boot.attempt.start.machine, boot.attempt.progress.host) for _, boot in boots}
    # Cloned guests share an identity, and then their names tell them apart.
    uses = Counter(machine for machine, name in names if name)
    machines: dict[tuple[str, str], dict[int, list[RecordedBoot]]] = {}
    for run, boot in boots:
        identity = boot.attempt.start.machine
        machines.setdefault((identity, boot.host * (uses[identity] > 1)), {}).setdefault(run, []).append(boot)
    told: dict[str, list[str]] = {}
    for runs in machines.values():
        dated = {run: span for run, own in runs.items() if (span := period(own))}
        in_time = sorted(dated, key=dated.__getitem__) if len(dated) == len(runs) else list(runs)
        for before, after in itertools.pairwise(in_time):
            found = _differences(samples, (before, runs[before]), (after, runs[after]))
            days = [_days(runs[run]) for run in (before, after)]
            ends = [
                f"sweep {run + 1}{day and f' ({day})'}"
                for run, day in zip((before, after), days, strict=True)
            ]
            told.setdefault(f"from {ends[0]} to {ends[1]}: {found}", []).append(runs[after][0].host)
    for text, hosts in told.items():
        yield f"What changed{f' on {listed(hosts)}' * (len(machines) > 1)} {text}"


def _differences(samples: Samples, *sweeps: tuple[int, Boots]) -> str:
    (first, before), (second, after) = sweeps
    old, new = _kernels(before), _kernels(after)
    if len(old) == len(new) == 1:
        old, new = ({"": distinct(kernels.values())} for kernels in (old, new))
    kinds = {
        "kernel": _changed(old, new, absent="none"),
        "microcode": _changed({"": _microcode(before)}, {"": _microcode(after)}),
        "packages": _changed(_packages(samples, first), _packages(samples, second), absent="none"),
        "mitigations": _mitigations(before, after),
    }
    if settings := _changed(_settings(samples, first, before), _settings(samples, second, after)):
        kinds["settings of"] = settings
    if isinstance(samples, PublicSamples):
        del kinds["packages"]
    changed = "; ".join(f"{kind} {listed(ways)}" for kind, ways in kinds.items() if ways)
    same = listed(kind for kind, ways in kinds.items() if not ways)
    return f"{changed}.{same and f' Unchanged: {same}.'}" if changed else f"nothing in {same}."


def _changed(before: Mapping[str, str], after: Mapping[str, str], absent: str = "") -> list[str]:
    """What only one of them has counts where there is a word for its being `absent`."""
    ends = {name: (before.get(name, absent), after.get(name, absent)) for name in {**before, **after}}
    ends = {name: (old, new) for name, (old, new) in ends.items() if old and new and old != new}
    return [f"{name and f'{name} '}from {old} to {new}" for name, (old, new) in ends.items()]


def _kernels(boots: Boots) -> dict[str, str]:
    """A rebuild can keep its release, and then only the hash tells."""
    found: dict[str, dict[str, None]] = {}
    for cell in sorted({boot.cell.name: boot.cell for boot in boots}.values(), key=lambda cell: cell.name):
        build = f" (build {cell.info.image_sha256[:8]})" * bool(cell.info.image_sha256)
        found.setdefault(first_name(cell.kernel), {})[cell.info.release + build] = None
    return {name: listed(builds, 2) for name, builds in found.items()}


def _microcode(boots: Boots) -> str:
    return " or ".join(sorted({boot.facts.microcode for boot in boots if boot.facts} - {""}))


def _checksum(plan: Plan, key: str) -> str:
    """A plan has no more than that of an installed system's packages and boot parameters."""
    return f"checksum {plan.rootfs[key]}" if plan.installed and key in plan.rootfs else ""


def _settings(samples: Samples, run: int, boots: Boots) -> dict[str, str]:
    cells = (boot.cell for boot in sorted(boots, key=lambda boot: boot.cell.name))
    return {
        first_name(cell.variant): " ".join([*cell.parameters, assignments(cell.sysctls)]).strip() or "none"
        for cell in cells
    } | {"the system's own command line": _checksum(samples.histories[run].plan, "boot parameters")}


def _packages(samples: Samples, run: int) -> dict[str, str]:
    plan = samples.histories[run].plan
    found = {name: text[:40] for name, text in plan.rootfs.items() if name != "file"}
    if plan.installed:
        found = {"of the installed system": _checksum(plan, "packages")}
    for spec in plan.workloads:
        if spec.image:
            found[f"in {first_name(spec.name)}'s image"] = (spec.image.id or spec.image.digest)[:19]
    return found | {name: text for spec in plan.workloads for name, text in spec.packages.items()}


def _mitigations(before: Boots, after: Boots) -> list[str]:
    """In variants of one name, on the same kernel or, failing that, on each sweep's first."""
    old, new = (
        {(first_name(b.cell.kernel), first_name(b.cell.variant)): b for b in boots}
        for boots in (before, after)
    )
    if not old.keys() & new.keys():
        old, new = (
            {("", variant): boot for (_, variant), boot in sorted(each.items(), reverse=True)}
            for each in (old, new)
        )
    if not (shared := sorted(old.keys() & new.keys())):
        return ["cannot be compared, as no variant is in both"]
    ways: dict[str, list[str]] = {}
    for key in shared:
        then, now = ({n: describe(state) for n, state in each[key].states.items()} for each in (old, new))
        for way in _changed(then, now):
            ways.setdefault(way, []).append(key[1])
    return [way + f" in {listed(names, 2)}" * (len(names) < len(shared)) for way, names in ways.items()]
