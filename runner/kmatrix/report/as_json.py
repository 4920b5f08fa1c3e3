"""The report for scripts. Keys are only ever added."""

import json
from collections.abc import Iterable
from typing import TextIO

from kmatrix.report.analysis import Answer, Results
from kmatrix.report.cautions import warnings
from kmatrix.report.circumstances import vulnerable
from kmatrix.report.findings import findings
from kmatrix.report.questions import Change, Pair
from kmatrix.report.samples import Boot, Samples

FORMAT = 1

Entry = dict[str, object]


def write_json(results: Results, file: TextIO) -> None:
    """One entry a line, written as it is made, so that a million boots need no more memory."""
    samples = results.samples
    lists: dict[str, Iterable[object]] = {
        "findings": findings(results),
        "warnings": warnings(results),
        "boots": (_boot(boot, samples) for boot in samples.boots),
        "comparisons": (_comparison(answer, results) for answer in results.comparisons),
        "summaries": (
            _pair(a.question) | _judged(a, results) | {"metric": None, "metrics": a.measure.size}
            for a in results.pairs
            if a.measure.whole
        ),
        "costs": (
            {"kind": a.question.kind, "name": a.question.name, "kernel": a.question.kernel}
            | _judged(a, results)
            for a in results.costs
        ),
        "changes": (_change(answer, results) for answer in results.changes),
        "hosts": (
            {"host": a.question.host, "baseline_host": a.question.baseline} | _judged(a, results)
            for a in results.hosts
        ),
        "images": (
            {
                "id": plan.id,
                "kmatrix": plan.kmatrix,
                "seed": plan.seed,
                "rootfs": plan.rootfs,
                "matrix": plan.matrix,
            }
            for plan in {history.plan.id: history.plan for history in samples.histories}.values()
        ),
    }
    complete = all(history.complete for history in samples.histories)
    file.write(json.dumps({"format": FORMAT, "complete": complete, "margin": results.analysis.margin})[:-1])
    for key, entries in lists.items():
        file.write(f',\n "{key}": [')
        file.writelines(f"{',' * bool(place)}\n  {json.dumps(entry)}" for place, entry in enumerate(entries))
        file.write("]")
    file.write("}\n")


def _boot(boot: Boot, samples: Samples) -> Entry:
    visit = boot.visit
    facts = visit.facts if visit else None
    entry: Entry = {
        "host": boot.host,
        "round": boot.round,
        "kernel": boot.cell.kernel,
        "variant": boot.cell.variant,
        "release": facts.release if facts else visit.cell.info.release if visit else "",
        "cmdline": facts.cmdline if facts else visit.cell.boot.cmdline if visit else "",
        "status": boot.status,
        "active": {name: state.status == "on" for name, state in visit.states.items()} if visit else {},
        "counted": boot.counted,
        "cpu": boot.cpu,
    }
    if visit:
        entry |= {
            "reason": visit.reason,
            "parameters": visit.cell.parameters,
            "origin": visit.cell.info.origin,
            "states": {name: vars(state) for name, state in visit.states.items()},
            "vulnerable": vulnerable(visit, samples),
            "facts": vars(facts) if facts else None,
            "workloads": [
                {
                    "workload": part.result.workload,
                    "error": part.result.error,
                    "output": part.result.output if part.result.error else "",
                    "digest": part.result.digest,
                    "notes": part.result.notes,
                    "sensors": part.sensors,
                }
                for part in visit.measured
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


def _judged(answer: Answer[object], results: Results) -> Entry:
    return {
        "workload": answer.measure.workload,
        "metric": answer.measure.metric.name if answer.measure.metric else None,
        "slowdown": answer.estimate.slowdown,
        "interval": answer.estimate.interval,
        "verdict": answer.verdict,
        "method": answer.estimate.method,
    } | ({"cpu": answer.measure.cpu} if len(results.cpus) > 1 else {})


def _comparison(answer: Answer[Pair], results: Results) -> Entry:
    pair, measure = answer.question, answer.measure
    assert measure.metric
    return (
        _pair(pair)
        | _judged(answer, results)
        | {
            "more_rounds": answer.more_rounds,
            "unit": measure.metric.unit,
            "better": measure.metric.better,
            "value": results.value(pair.cell, measure),
            "baseline_value": results.value(pair.baseline, measure),
            "boots": results.count(pair.cell, measure),
            "baseline_boots": results.count(pair.baseline, measure),
            "primary": results.is_primary(measure),
        }
    )


def _change(answer: Answer[Change], results: Results) -> Entry:
    after, before = answer.question.after, answer.question.before
    return {
        "kind": after.kind,
        "name": after.name,
        "kernel": after.kernel,
        "baseline_kernel": before.kernel,
        "cost": results.estimate(after.weights, answer.measure).slowdown,
        "baseline_cost": results.estimate(before.weights, answer.measure).slowdown,
    } | _judged(answer, results)
