"""Everything that should make a reader trust the figures less."""

from collections.abc import Iterator

from kmatrix.formats.comparisons import is_default_control
from kmatrix.formats.text import units
from kmatrix.formats.text.words import counted
from kmatrix.report.answers import Results, grouped
from kmatrix.report.measures import resolution
from kmatrix.report.narrowing import with_partners
from kmatrix.report.profiles.show import disagreements, failures
from kmatrix.report.public import BUSY_UNITS, DOUBTFUL_NOTES
from kmatrix.report.samples import SampledBoot, Samples
from kmatrix.report.sections import figures
from kmatrix.report.sections.other_causes import other_causes
from kmatrix.report.sections.parts import overlaps
from kmatrix.report.wording import listed, named_boots
from kmatrix.stats import verdicts
from kmatrix.stats.estimates import Estimator, ratio

_ESTIMATOR_NOTES: dict[Estimator, str] = {
    "single": "single figures prove nothing: with too few boots there is no spread, and no interval, for",
    "confounded": "the cells ran on different hosts, whose difference cannot be told from theirs, in",
    "host": "the cells share too few rounds, so drift over time does not cancel in",
}


def warnings(results: Results) -> list[str]:
    samples = results.samples
    found = [
        *_sources(samples),
        *_losses(samples),
        *_parameters(results),
        *_workloads(samples),
        *_notes(samples),
        *failures(samples),
        *disagreements(results),
        *_busy_units(samples),
    ]
    found += [*_statistics(results), *_values(results), *_control_cells(results), *_control_metrics(results)]
    return list(dict.fromkeys([*found, *_hosts(results), *overlaps(results), *other_causes(results)]))


def _parameters(results: Results) -> Iterator[str]:
    cells: dict[str, list[object]] = {}
    for cell, parameters in results.samples.unknown_parameters.items():
        cells.setdefault(listed(parameters, len(parameters)), []).append(cell)
    for names, own in cells.items():
        yield (
            f"the kernel did not know {names} in {listed(own)}. Check the spelling: an unknown parameter "
            "does nothing unless a program reads it. These boots count"
        )


def _sources(samples: Samples) -> Iterator[str]:
    if samples.clock == "instructions":
        yield (
            "instructions were counted in a virtual machine, which says nothing about caches, several CPUs "
            "or time on real hardware. Waiting, as for a disk or a timer, counts as an instruction for each "
            "nanosecond, and does not repeat"
        )
    elif any(boot.recorded and boot.recorded.facts and boot.recorded.facts.virtual for boot in samples.boots):
        yield "measured in a virtual machine: these figures say nothing about real hardware"
    if imported := sum(boot.recorded is None for boot in samples.boots):
        yield f"{counted(imported, 'boot')} from a CSV, not verified: nothing shows what was active"
    if any(history.plan.quick for history in samples.histories):
        yield "the workloads ran at their quick sizes, which are meant for rehearsal"
    for history in samples.histories:
        host = history.recorded_boots[0].host if history.recorded_boots else history.position.progress.host
        named = len(samples.histories) > 1 and host
        yield from (f"{host}: {text}" if named else text for text in history.remarks())
    assigned = {history.position.progress.host for history in samples.histories}
    if absent := [host for h in samples.histories for host in h.plan.hosts if host not in assigned]:
        yield f"the matrix names hosts whose results are not here: {listed(absent)}"
    yield from samples.remarks


def _losses(samples: Samples) -> Iterator[str]:
    for status in ("unverified", "failed"):
        if lost := [boot.cell for boot in samples.boots if not boot.counted and boot.status == status]:
            yield f"{counted(len(lost), f'{status} boot')} of {listed(lost)}, not counted"


def _workloads(samples: Samples) -> Iterator[str]:
    failed: dict[str, list[SampledBoot]] = {}
    throttled: list[SampledBoot] = []
    storage: dict[str, set[str]] = {}
    for boot in samples.boots:
        parts = boot.recorded.measured if boot.recorded and boot.counted else ()
        if any(part.sensors.get("throttle_events", 0) > 0 for part in parts):
            throttled.append(boot)
        for result in (part.result for part in parts):
            if result.error:
                failed.setdefault(result.workload, []).append(boot)
                continue
            if "storage" in result.notes:
                storage.setdefault(result.workload, set()).add(result.notes["storage"])
    for workload, boots in failed.items():
        cells = listed(boot.cell for boot in boots)
        yield f"the workload {workload} failed on {counted(len(boots), 'boot')} of {cells}, not counted there"
    if throttled:
        yield f"the CPU throttled during {_boots(throttled)}: cool it better, or turn turbo off"
    yield from samples.unlike_work
    for metric, boots in samples.unusable.items():
        yield f"{metric} is negative or out of range on {_boots(boots)}, and is not counted there"
    for workload, places in storage.items():
        if len(places) > 1:
            yield f"{workload} did not always run on the same storage: {'; '.join(sorted(places))}"


def _notes(samples: Samples) -> Iterator[str]:
    found: dict[tuple[str, str], list[str]] = {}
    for boot in samples.boots:
        for part in boot.recorded.measured if boot.recorded and boot.counted else ():
            for key in (key for key in DOUBTFUL_NOTES if key in part.result.notes):
                found.setdefault((part.result.workload, key), []).append(part.result.notes[key])
    for (workload, key), texts in found.items():
        yield f"{workload} noted on {counted(len(texts), 'boot')}, {key}: {listed(texts, 2)}"


def _busy_units(samples: Samples) -> Iterator[str]:
    """One that is busy whenever a workload runs is serving it, or at least weighs on every cell alike."""
    runs: dict[tuple[int, str], list[tuple[SampledBoot, set[str]]]] = {}
    for boot in samples.boots:
        parts = boot.recorded.measured if boot.recorded and boot.counted else ()
        for result in (part.result for part in parts if not part.result.error):
            busy = set(result.notes.get(BUSY_UNITS, "").split(", ")) - {""}
            runs.setdefault((boot.run, result.workload), []).append((boot, busy))
    for (_, workload), own in runs.items():
        always = set.intersection(*(busy for _, busy in own))
        if odd := [(boot, busy - always) for boot, busy in own if busy - always]:
            names = listed(sorted(unit for _, busy in odd for unit in busy))
            boots = _boots([boot for boot, _ in odd])
            yield f"busy units beside {workload} on only {boots}, which may have slowed it: {names}"


def _boots(boots: list[SampledBoot]) -> str:
    return f"{counted(len(boots), 'boot')} ({named_boots(boots)})"


def _statistics(results: Results) -> Iterator[str]:
    if results.lost_baseline:
        yield f"the baseline has no boot that counts, so {results.cells[0]} stands in for it"
    for cpu, (first, *_) in results.cells_on.items():
        if first != results.cells[0]:
            model = cpu or "an unknown CPU"
            yield f"{results.cells[0]} has no boot that counts on {model}, so {first} stands in for it there"
    known = {str(metric) for metric in results.samples.readings}
    if unknown := [name for name in results.analysis.primary if name not in known]:
        yield f"no samples of the primary metric {listed(unknown)}"
    compared = {cell for answer in results.judged for cell in answer.question.weights}
    paired = with_partners(results.samples.compare, results.cells)
    if len(paired) > 1 and (lone := [cell for cell in paired if cell not in compared]):
        yield f"no comparison for {listed(lone)}: no metric is shared with a baseline on one CPU model"
    yield from _gaps(results)
    for estimator, note in _ESTIMATOR_NOTES.items():
        if answers := [answer for answer in results.judged if answer.estimate.estimator == estimator]:
            names = (f"{answer.measure} of {answer.question.cell}" for answer in answers)
            yield f"{note} {counted(len(answers), 'comparison')} ({listed(names, 2)})"
    if trimmed := [
        f"{a.measure} of {a.question.cell} is {figures.short(whole.effect, a.measure, results)}"
        for a in results.comparisons
        if (whole := a.estimate.untrimmed)
    ]:
        yield (
            f"a few rounds lie far from the rest and were trimmed in {counted(len(trimmed), 'comparison')}. "
            f"They may be a rare cost: with them, {listed(trimmed, 2)}"
        )


def _values(results: Results) -> Iterator[str]:
    readings = results.samples.readings
    coarse = dict.fromkeys(
        a.measure.metric
        for a in results.judged
        if a.verdict != "same" and a.estimate.freedom and a.estimate.rounding > a.estimate.noise_width
        # Counted instructions hardly vary, and nobody needs their interval narrower still.
        if not a.found or a.estimate.rounding > results.analysis.margin / 10
    )
    if steps := [
        f"{metric} (steps of {f'{step:g} {units.plain(metric.unit)}'.strip()})"
        for metric in coarse
        if metric and (step := resolution(readings[metric].values, metric.timed_unit))
    ]:
        yield (
            f"the values of {listed(steps, 2)} vary less than their last digit, so that digit sets the "
            "interval. More digits or longer runs would narrow it, and more rounds would not"
        )
    for measure in (measure for measure in results.metrics if measure.zeros and measure.sign < 0):
        boots = [results.samples.boots[index] for index in measure.boots[measure.values == 0]]
        yield f"{measure} fell to zero on {_boots(boots)}, so it is compared by difference"


def _control_metrics(results: Results) -> Iterator[str]:
    """A control is worth a word where it is proven to differ, or differs more surely than anything else."""
    moved = []
    for answers in grouped(results.comparisons):
        top = max(answers, key=lambda answer: answer.strength)
        moved += [
            answer
            for answer in answers
            if results.only_shows_noise(answer.measure)
            and (answer.found or (answer is top and answer.size > results.analysis.margin))
        ]
    if moved:
        top = max(moved, key=lambda answer: answer.strength)
        # Of a matrix's own control, no more is known than that it is one.
        known = top.measure.metric and is_default_control(top.measure.metric.name)
        size = figures.short(top.estimate.effect, top.measure, results)
        nature = "never enters the kernel" if known else "is a control"
        yield (
            f"{top.measure} {nature}, yet it differs by {size} for "
            f"{top.question}: distrust other differences of that size as noise"
        )


def _gaps(results: Results) -> Iterator[str]:
    """A misspelt name, or a metric that one kernel lacks, would otherwise drop out unnoticed."""
    for cpu, present in results.cells_on.items():
        cells = {results.index.cell_codes[cell] for cell in present}
        if gaps := [m for m in results.metrics if m.cpu == cpu and len(m.table.rows) < len(cells)]:
            absent = (results.samples.cells[cell] for cell in sorted(cells - gaps[0].table.rows.keys()))
            others = f", and other gaps in {listed(gaps[1:], 2)}" if gaps[1:] else ""
            yield f"there are no samples of {gaps[0]} for {listed(absent, 2)}{others}"


def _control_cells(results: Results) -> Iterator[str]:
    if differing := [
        f"{a.measure} ({figures.short(a.estimate.effect, a.measure, results)})"
        for a in results.noise_floor
        if a.found
    ]:
        yield (
            f"the control differs from the baseline that it repeats in {listed(differing, 2)}: "
            "distrust findings of that size"
        )


def _hosts(results: Results) -> Iterator[str]:
    cpus = [cpu or "an unknown one" for cpu in results.cpus]
    if len(cpus) > 1:
        yield f"the boots ran on different CPU models, which are never pooled: {listed(cpus)}"
    names = results.index.host_names
    tests = []
    for metric, table in results.tables_of_all_hosts() if len(names) > 1 else ():
        for pair in results.compared:
            codes = results.index.codes(pair.weights)
            if codes.keys() <= table.rows.keys() and (test := table.disagreement(codes)):
                tests.append((metric, pair, *test))
    ps = verdicts.corrected([p for _, _, p, _ in tests])
    spreads = [
        (max(effects.values()) - min(effects.values()), metric, pair, effects)
        for (metric, pair, _, effects), p in zip(tests, ps, strict=True)
        if p <= verdicts.FALSE_DISCOVERY_RATE
    ]
    if found := [spread for spread in spreads if spread[0] > results.analysis.margin]:
        _, metric, pair, effects = max(found, key=lambda spread: spread[0])
        ends = sorted(effects, key=effects.__getitem__)
        sign = -1 if metric.better == "higher" else 1
        grown = {names[host]: ratio(sign * effects[host]) for host in (ends[0], ends[-1])}
        each = (f"{figures.notation(*grown.values())(by)} on {host}" for host, by in grown.items())
        yield (
            f"hosts disagree about the effect in {counted(len(found), 'comparison')}, most in {metric} of "
            f"{pair}: {listed(each)}"
        )
