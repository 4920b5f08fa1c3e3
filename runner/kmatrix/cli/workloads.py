"""`kmatrix try` and `kmatrix workloads`."""

import argparse
import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli.command import Commands, command
from kmatrix.host.console import printable, size
from kmatrix.host.errors import Failure

if TYPE_CHECKING:
    from kmatrix.formats.workloads import Result


def add_commands(commands: Commands) -> None:
    trial = command(commands, "try", "run a workload on the present kernel, changing no setting", _try)
    trial.add_argument(
        "workload", metavar="WORKLOAD", help="a built-in name, a folder, or a name in --matrix"
    )
    trial.add_argument("--quick", action="store_true", help="use the rehearsal sizes")
    trial.add_argument("--json", action="store_true", help="print every sample, as JSON")
    trial.add_argument("--matrix", type=Path, help="take the workload as this matrix file sets it")
    trial.add_argument("--metrics", metavar="NAME,...", help="measure only these; * and ? match")
    trial.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a parameter, or a key such as storage",
    )
    listing = command(commands, "workloads", "list the built-in workloads, or describe one", _list)
    listing.add_argument("workload", metavar="WORKLOAD", nargs="?", help="a built-in name or a folder")


def _try(options: argparse.Namespace) -> int:
    from kmatrix.plan.single import single_workload
    from kmatrix.targets.local.trial import try_workload

    spec = single_workload(
        options.workload, options.quick, options.matrix, tuple(options.set), options.metrics
    )
    result = try_workload(spec)
    if result.error:
        raise Failure(f"{spec.name} failed: {result.error}", result.output)
    if options.json:
        metrics = [
            {"metric": m.metric, "unit": m.unit, "better": m.better, "values": m.values, "series": m.series}
            for m in result.metrics
        ]
        print(json.dumps({"metrics": metrics, "digest": result.digest, "notes": result.notes}))
    else:
        print(printable(_table(result)))
    return 0


def _table(result: "Result") -> str:
    from kmatrix.formats import units

    width = max(len("metric"), *(len(metric.metric) for metric in result.metrics))
    lines = [f"{'metric':{width}} {'mean':>10} {'min':>10} {'max':>10} {'samples':>7}  unit"]
    for metric in result.metrics:
        figures = (units.mean(metric.values, metric.unit), min(metric.values), max(metric.values))
        shown = " ".join(f"{x:10.0f}" if 1e4 <= x < 1e8 else f"{x:10.4g}" for x in figures)
        lines.append(f"{metric.metric:{width}} {shown} {len(metric.values):7}  {metric.unit}")
    notes = result.notes | ({"digest": result.digest} if result.digest else {})
    return "\n".join([*lines, "", *(f"{key}: {text}" for key, text in notes.items())])


def _list(options: argparse.Namespace) -> int:
    from kmatrix.plan.single import single_workload
    from kmatrix.plan.workloads import built_in

    if not options.workload:
        for name in built_in():
            summary = single_workload(name, False).table.description
            print(textwrap.fill(summary, 80, initial_indent=f"{name:14}", subsequent_indent=" " * 14))
        return 0
    full, quick = single_workload(options.workload, False), single_workload(options.workload, True)
    lines = [f"{full.name}: {full.table.description}", "", "Metrics"]
    lines += [f"  {name:24}{m.unit}, {m.better} is better" for name, m in full.workload.metrics.items()]
    rows = [(f"  {k}", v, quick.workload.parameters[k]) for k, v in full.workload.parameters.items()]
    rows += [("Memory, files included", size(full.workload.memory), size(quick.workload.memory))]
    rows += [("Files", size(full.space), size(quick.space))]
    lines += ["", *(f"{a:26}{b:14}{c}" for a, b, c in [("Parameters", "full", "quick"), *rows])]
    if packages := full.table.debian + full.table.python:
        lines += ["", textwrap.fill(f"Pack: {', '.join(packages)}", 80, break_on_hyphens=False)]
    print(printable("\n".join(lines)))
    return 0
