"""The report for scripts. Every key is spelt out here, and keys are only ever added."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from kmatrix.formats.mitigations import State
from kmatrix.formats.plan import Plan
from kmatrix.formats.records import Facts
from kmatrix.report.answers import Answer, Results
from kmatrix.report.profiles import show
from kmatrix.report.public import LEFT_OUT, PublicSamples
from kmatrix.report.questions import Change, Cost, Pair
from kmatrix.report.samples import SampledBoot, Samples
from kmatrix.report.sections import figures, resets, sweeps
from kmatrix.report.sections.active import vulnerable
from kmatrix.report.sections.decision.exposure import Exposures
from kmatrix.report.sections.findings import findings
from kmatrix.report.sections.warnings import warnings

FORMAT = 1

Entry = dict[str, object]


def json_text(results: Results) -> Iterator[str]:
    """One entry a line, given as it is made, so that a million boots need no more memory."""
    samples, exposures = results.samples, Exposures(results)
    hidden = isinstance(samples, PublicSamples)
    started, ended = sweeps.period(boot.recorded for boot in samples.boots) or (None, None)
    lists: dict[str, Iterable[object]] = {
        "findings": map(str, findings(results, exposures)),
        "warnings": warnings(results),
        "boots": (_boot(boot, samples) for boot in samples.boots),
        "comparisons": (_comparison(answer, results) for answer in results.comparisons),
        "differences": (_comparison(answer, results) for answer in results.differences),
        "summaries": (
            _pair(a.question) | _judged(a, results) | {"metric": None, "metrics": a.measure.size}
            for a in results.pairs
            if a.measure.whole
        ),
        "costs": (_cost(answer.question) | _judged(answer, results) for answer in results.costs),
        "skipped": (
            {"kernel": cell.kernel, "variant": cell.variant, "cpu": cpu}
            for cpu, cell in sorted(samples.skipped)
        ),
        "changes": (_change(answer, results) for answer in results.changes),
        "hosts": (
            {"host": a.question.host, "baseline_host": a.question.baseline} | _judged(a, results)
            for a in results.hosts
        ),
        "profiles": map(show.entry, show.compared(results)),
        "resets": _by_reason(resets.resets(samples.histories)),
        "via_launcher": _by_reason(resets.via_launcher(samples.histories)),
        "images": (
            _image(plan) | ({"seed": None} if hidden else {})
            for plan in {history.plan.id: history.plan for history in samples.histories}.values()
        ),
        "attacks": (
            {"mitigation": name, "attack": attack.name, "cves": attack.cves, "risk": attack.risk}
            for name in dict.fromkeys([*exposures.anywhere(), *exposures.everywhere()])
            for attack in [exposures.attack(name)]
        ),
        "left_out": LEFT_OUT if hidden else (),
    }
    head = {
        "format": FORMAT,
        "title": sweeps.title(samples),
        "started": started and started.isoformat(timespec="seconds"),
        "ended": ended and ended.isoformat(timespec="seconds"),
        "measure": samples.clock,
        "compare": samples.compare,
        "gate": results.gate and {"outcome": results.gate.outcome, "reason": results.gate.reason},
        "public": hidden,
        "complete": all(history.complete for history in samples.histories),
        "margin": results.analysis.margin,
        "sequential": samples.sequential,
        "running": any(history.running for history in samples.histories),
        "boots_left": sum(history.position.remaining for history in samples.histories),
    }
    yield json.dumps(head)[:-1]
    for key, entries in lists.items():
        yield f',\n "{key}": ['
        yield from (f"{',' * bool(place)}\n  {json.dumps(entry)}" for place, entry in enumerate(entries))
        yield "]"
    yield "}\n"


def _by_reason(counts: Counter[str]) -> list[Entry]:
    return [{"reason": reason, "count": count} for reason, count in counts.most_common()]


def _image(plan: Plan) -> Entry:
    return {
        "id": plan.id,
        "kmatrix": plan.kmatrix,
        "seed": plan.seed,
        "rootfs": plan.rootfs,
        "matrix": plan.matrix,
        "workloads": [
            {
                "workload": spec.name,
                "parameters": spec.parameters,
                "packages": spec.packages,
                "image": spec.image
                and {"source": spec.image.source, "digest": spec.image.digest, "id": spec.image.id},
            }
            for spec in plan.workloads
        ],
    }


def _state(state: State) -> Entry:
    return {
        "status": state.status,
        "mode": state.mode,
        "evidence": state.evidence,
        "vulnerable": state.vulnerable,
    }


def _facts(facts: Facts) -> Entry:
    return {
        "release": facts.release,
        "version": facts.version,
        "compiler": facts.compiler,
        "cmdline": facts.cmdline,
        "config_sha256": facts.config_sha256,
        "cpu_model": facts.cpu_model,
        "cpu_vendor": facts.cpu_vendor,
        "cpu_signature": facts.cpu_signature,
        "cpu_flags": facts.cpu_flags,
        "cpu_bugs": facts.cpu_bugs,
        "cpus_online": facts.cpus_online,
        "cpus_present": facts.cpus_present,
        "microcode": facts.microcode,
        "memory": facts.memory,
        "virtual": facts.virtual,
        "firmware": facts.firmware,
        "lockdown": facts.lockdown,
        "vulnerabilities": facts.vulnerabilities,
        "smt_control": facts.smt_control,
        "smt_active": facts.smt_active,
        "clocksource": facts.clocksource,
        "governor": facts.governor,
        "turbo": facts.turbo,
        "watchdog": facts.watchdog,
        "msrs": facts.msrs,
        "msrs_unread": facts.msrs_unread,
        "sysctls": facts.sysctls,
    }


def _boot(boot: SampledBoot, samples: Samples) -> Entry:
    recorded = boot.recorded
    facts = recorded.facts if recorded else None
    entry: Entry = {
        "host": boot.host,
        "round": boot.round,
        "kernel": boot.cell.kernel,
        "variant": boot.cell.variant,
        "release": facts.release if facts else recorded.cell.info.release if recorded else "",
        "cmdline": facts.cmdline if facts else recorded.cell.boot.cmdline if recorded else "",
        "status": boot.status,
        "active": {name: state.status == "on" for name, state in recorded.states.items()} if recorded else {},
        "counted": boot.counted,
        "cpu": boot.cpu,
    }
    if recorded:
        entry |= {
            "reason": recorded.reason,
            "parameters": recorded.cell.parameters,
            "unknown_parameters": boot.unknown,
            "origin": recorded.cell.info.origin,
            "states": {name: _state(state) for name, state in recorded.states.items()},
            "vulnerable": vulnerable(recorded, samples),
            "facts": _facts(facts) if facts else None,
            "workloads": [
                {
                    "workload": part.result.workload,
                    "error": part.result.error,
                    "output": part.result.output if part.result.error else "",
                    "digest": part.result.digest,
                    "notes": part.result.notes,
                    "sensors": part.sensors,
                }
                for part in recorded.measured
            ],
        }
    return entry


def _pair(pair: Pair) -> Entry:
    return {
        "kernel": pair.cell.kernel,
        "variant": pair.cell.variant,
        "baseline_kernel": pair.baseline.kernel,
        "baseline_variant": pair.baseline.variant,
    }


def _size(answer: Answer[object]) -> Entry:
    if answer.measure.zeros:
        return {"difference": figures.difference(answer), "interval": figures.difference_interval(answer)}
    entry: Entry = {"slowdown": answer.estimate.slowdown, "interval": answer.estimate.interval}
    if whole := answer.estimate.untrimmed:
        entry["untrimmed"] = {"slowdown": whole.slowdown, "interval": whole.interval}
    return entry


def _judged(answer: Answer[object], results: Results) -> Entry:
    return {
        "workload": answer.measure.workload,
        "metric": answer.measure.metric.name if answer.measure.metric else None,
        **_size(answer),
        "verdict": answer.verdict,
        "method": answer.estimate.estimator,
    } | ({"cpu": answer.measure.cpu} if len(results.cpus) > 1 else {})


def _comparison(answer: Answer[Pair], results: Results) -> Entry:
    pair, measure = answer.question, answer.measure
    assert measure.metric
    baseline_value, value = results.values(answer)
    return (
        _pair(pair)
        | _judged(answer, results)
        | {
            "more_rounds": answer.more_rounds,
            "unit": measure.metric.unit,
            "better": measure.metric.better,
            "value": value,
            "baseline_value": baseline_value,
            "boots": results.count(pair.cell, measure),
            "baseline_boots": results.count(pair.baseline, measure),
            "primary": results.is_primary(measure),
        }
    )


def _cost(cost: Cost) -> Entry:
    entry: Entry = {"kind": cost.kind, "name": cost.name, "kernel": cost.kernel}
    if cost.group:
        entry["group"] = cost.group
        entry["switched"] = [
            {"name": name, "mode": mode, "baseline_mode": before}
            for name, (mode, before) in cost.switched.items()
        ]
    return entry


def _change(answer: Answer[Change], results: Results) -> Entry:
    after, before = answer.question.after, answer.question.before
    baseline_cost, cost = results.both_costs(answer)
    return {
        "kind": after.kind,
        "name": after.name,
        "kernel": after.kernel,
        "baseline_kernel": before.kernel,
        "baseline_name": before.name,
        "cost": cost,
        "baseline_cost": baseline_cost,
    } | _judged(answer, results)
