"""From journals to boots and samples. The same boot given twice counts once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kmatrix.formats.comparisons import is_default_control, matching
from kmatrix.formats.counting import Clock
from kmatrix.formats.text.words import counted
from kmatrix.formats.workloads import Result
from kmatrix.report.read.clocks import on_clock, one_clock
from kmatrix.report.read.masking import Mask
from kmatrix.report.read.names import told_apart
from kmatrix.report.samples import (
    CellName,
    MetricName,
    Readings,
    SampledBoot,
    Samples,
    converted,
    first_name,
    numbered,
    together,
    usable,
)
from kmatrix.report.wording import named_boots
from kmatrix.results.history import History, RecordedBoot


def from_histories(given: Sequence[History], clock: Clock | None = None) -> Samples:
    """Without a `clock`, all their boots have to have run on the same."""
    clock = clock or one_clock({f"sweep {number}": each.clocks for number, each in enumerate(given, 1)}, None)
    given = on_clock(given, clock)
    histories, remarks = told_apart(_distinct(given))
    masks = [Mask(history.plan) for history in histories]
    unknown = {
        recorded.attempt.token: tuple(map(mask.parameter, parameters))
        for history, mask in zip(histories, masks, strict=True)
        for recorded in history.recorded_boots
        if recorded.cell.parameters and (parameters := recorded.unknown_parameters)
    }
    histories = [mask.history(history) for history, mask in zip(histories, masks, strict=True)]
    for mask in masks:
        remarks = list(map(mask.text, remarks))
    cells = dict.fromkeys(CellName(cell.kernel, cell.variant) for h in histories for cell in h.plan.cells)
    samples = Samples(cells=list(cells), histories=histories, remarks=remarks, clock=clock)
    samples.sequential = any(history.looked_at for history in given)
    if histories:
        samples.analysis = histories[0].plan.analysis
    if any(history.plan.analysis != samples.analysis for history in histories):
        samples.remarks.append("the sweeps differ in baseline, margin or the like; the first one's are used")
    # A copy made in mid-boot holds an attempt whose outcome only a later copy has.
    recorded_boots = [recorded for history in histories for recorded in history.recorded_boots]
    fullest = {recorded.attempt.token: recorded for recorded in sorted(recorded_boots, key=_fullness)}
    cpus = _cpu_names(recorded_boots)
    last_round: Counter[str] = Counter()
    for run, history in enumerate(histories):
        fresh = [
            fullest.pop(boot.attempt.token)
            for boot in history.recorded_boots
            if boot.attempt.token in fullest
        ]
        # Round 1 of a second sweep on one host is another time, and so another block.
        before = last_round.copy()
        for recorded in fresh:
            number, token = before[recorded.host] + recorded.attempt.round + 1, recorded.attempt.token
            last_round[recorded.host] = max(last_round[recorded.host], number)
            cell, cpu = CellName(recorded.cell.kernel, recorded.cell.variant), cpus.get(token, "")
            samples.boots.append(
                SampledBoot(recorded.host, number, cell, cpu, recorded, run, unknown.get(token, ()))
            )
    _take_readings(samples)
    primary = (name for choice in samples.analysis.primary for name in _matching(choice, samples))
    samples.analysis = replace(samples.analysis, primary=tuple(dict.fromkeys(primary)))
    return samples


def _matching(choice: str, samples: Samples) -> list[str]:
    """A plan holds a pattern where only a tool knows the names. If it matches none, it stays to be told."""
    names = {str(m): f"{first_name(m.workload)}/{m.name}" for m in samples.readings}
    chosen = set(matching(choice, names.values()))
    return [name for name, first in names.items() if first in chosen] or [choice]


def _fullness(recorded: RecordedBoot) -> tuple[bool, bool, int]:
    return (
        recorded.status != "failed",
        recorded.ended is not None,
        bool(recorded.arrived) + len(recorded.measured),
    )


def _distinct(histories: Sequence[History]) -> list[History]:
    """Without those that are an earlier or a more damaged copy of another."""
    in_hand = {h.position.pending.token for h in histories if h.running and h.position.pending}
    histories = [
        replace(
            h,
            recorded_boots=tuple(
                boot for boot in h.recorded_boots if boot.ended or boot.attempt.token not in in_hand
            ),
        )
        for h in histories
    ]

    def rank(place: int) -> tuple[int, bool]:
        history = histories[place]
        return sum(1 + sum(_fullness(boot)) for boot in history.recorded_boots), history.running

    kept: dict[int, History] = {}
    best: dict[str, tuple[bool, bool, int]] = {}
    for place in sorted(range(len(histories)), key=rank, reverse=True):
        history = histories[place]
        marks = {history.plan.id: (False, False, 0)} | {
            boot.attempt.token: _fullness(boot) for boot in history.recorded_boots
        }
        adds = {mark: fullness for mark, fullness in marks.items() if fullness > best.get(mark, ())}
        if adds or _names_new_host(history, kept.values()):
            kept[place] = history
            best |= adds
    return [kept[place] for place in sorted(kept)]


def _names_new_host(history: History, others: Iterable[History]) -> bool:
    host = history.position.progress.host
    return bool(host) and all(other.position.progress.host != host for other in others)


def _cpu_names(recorded_boots: Sequence[RecordedBoot]) -> dict[str, str]:
    """By token. Clouds give one name to several generations, which the signature then tells apart."""
    models = {
        boot.attempt.token: (boot.facts.cpu_model, boot.facts.cpu_signature)
        for boot in recorded_boots
        if boot.facts
    }
    uses = Counter(name for name, signature in set(models.values()) if signature)
    return {token: f"{name} [{sign}]" if uses[name] > 1 else name for token, (name, sign) in models.items()}


def _like_work(samples: Samples) -> Iterator[tuple[int, str, Result]]:
    """Each result that counts, with its boot and the name under which all did the same work.

    A digest may depend on the CPU model, and those are never compared anyway.
    """
    results = [
        (index, boot, part.result)
        for index, boot in enumerate(samples.boots)
        if boot.recorded and boot.counted
        for part in boot.recorded.measured
        if not part.result.error
    ]
    outputs: dict[tuple[str, str], dict[str, list[SampledBoot]]] = {}
    for _, boot, result in results:
        outputs.setdefault((boot.cpu, result.workload), {}).setdefault(result.digest, []).append(boot)
    taken = {workload for _, workload in outputs}
    rank = {cell: place for place, cell in enumerate(samples.cells)}
    names = {}
    for (cpu, workload), boots in outputs.items():
        usual, *others = sorted(boots, key=lambda d: (-len(boots[d]), min(rank[b.cell] for b in boots[d])))
        names[cpu, workload, usual] = workload
        if not others:
            continue
        # A boot that is alone with its digest has nothing to be compared with.
        for digest in (digest for digest in others if len(boots[digest]) > 1):
            free = (numbered(first_name(workload), number) for number in range(2, len(taken) + 3))
            names[cpu, workload, digest] = name = next(name for name in free if name not in taken)
            taken.add(name)
            samples.unlike_work.append(_unlike(workload, boots[digest], boots[usual], f"listed as {name}"))
        if lone := [boots[digest][0] for digest in others if len(boots[digest]) == 1]:
            samples.unlike_work.append(_unlike(workload, lone, boots[usual], "left out"))
    for index, boot, result in results:
        if (boot.cpu, result.workload, result.digest) in names:
            yield index, names[boot.cpu, result.workload, result.digest], result


def _unlike(workload: str, odd: Sequence[SampledBoot], usual: Sequence[SampledBoot], fate: str) -> str:
    others = named_boots(usual) if len({boot.cell for boot in usual}) == 1 else f"{len(usual)} other boots"
    return (
        f"{workload} did different work on {counted(len(odd), 'boot')} ({named_boots(odd)}): the digest of "
        f"its output is not that of {others}. Such boots are not compared with the rest, and are {fate}"
    )


def _take_readings(samples: Samples) -> None:
    known: dict[tuple[str, str], list[MetricName]] = {}
    found: dict[MetricName, list[Readings]] = {}
    flags = {
        (run, spec.name, name): declared.control
        for run, history in enumerate(samples.histories)
        for spec in history.plan.workloads
        for name, declared in spec.metrics.items()
    }
    for index, workload, result in _like_work(samples):
        for taken in result.metrics:
            flag = flags.get((samples.boots[index].run, result.workload, taken.metric), taken.control)
            control = is_default_control(taken.metric) if flag is None else flag
            given = MetricName(
                workload, taken.metric, taken.unit, taken.better, control, samples.clock == "instructions"
            )
            meanings = known.setdefault(given[:2], [])
            metric = next((meaning for meaning in meanings if given.fits(meaning)), None)
            if not metric:
                metric = given._replace(name=numbered(given.name, len(meanings) + 1))
                samples.remarks += [
                    f"{metric} stands for {given} in {given.unit!r} ({given.better} is better), which "
                    f"{samples.boots[index].cell} gave in round {samples.boots[index].round}. It is neither "
                    f"pooled nor compared with that in {first.unit!r} ({first.better} is better)"
                    for first in meanings[:1]
                ]
                meanings.append(metric)
            values = converted(np.array(taken.values, dtype=np.float64), given.unit, metric.unit)
            if len(values) and usable(values).all():
                found.setdefault(metric, []).append(Readings(np.full(len(values), index), values))
            else:
                samples.unusable.setdefault(metric, []).append(samples.boots[index])
    samples.readings = {metric: together(parts) for metric, parts in found.items()}
