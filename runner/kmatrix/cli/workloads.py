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
    trial.add_argument("--quick", action="store_true", help="use the small sizes, which are for a rehearsal")
    trial.add_argument("--json", action="store_true", help="print every sample, as JSON")
    trial.add_argument("--matrix", type=Path, help="take the workload as this matrix file sets it")
    trial.add_argument("--metrics", metavar="NAME,...", help="measure only these; * and ? match")
    trial.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="set a parameter, or a key such as storage; may be repeated",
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
        print(printable(_summary(result)))
    return 0


def _summary(result: "Result") -> str:
    from kmatrix.cli.tables import columns
    from kmatrix.formats.text import units

    rows = [("metric", "mean", "min", "max", "samples", "unit")]
    for metric in result.metrics:
        figures = (units.mean(metric.values, metric.unit), min(metric.values), max(metric.values))
        mean, least, most = (f"{x:.0f}" if 1e4 <= x < 1e8 else f"{x:.4g}" for x in figures)
        rows.append((metric.metric, mean, least, most, str(len(metric.values)), metric.unit))
    notes = result.notes | ({"digest": result.digest} if result.digest else {})
    return "\n".join(
        [columns(rows, right=range(1, 5)), "", *(f"{key}: {text}" for key, text in notes.items())]
    )


def _list(options: argparse.Namespace) -> int:
    from kmatrix.cli.tables import columns
    from kmatrix.plan.single import single_workload
    from kmatrix.plan.workloads import built_in

    if not options.workload:
        print(
            columns(
                [(name, single_workload(name, False).table.description) for name in built_in()], wrap=True
            )
        )
        return 0
    full, quick = single_workload(options.workload, False), single_workload(options.workload, True)
    metrics = [(f"  {name}", f"{m.unit}, {m.better} is better") for name, m in full.workload.metrics.items()]
    sizes = [
        ("Parameters", "full", "quick"),
        *((f"  {k}", v, quick.workload.parameters[k]) for k, v in full.workload.parameters.items()),
        ("Memory, files included", size(full.workload.memory), size(quick.workload.memory)),
        ("Files", size(full.space), size(quick.space)),
    ]
    parts = [f"{full.name}: {full.table.description}", columns([("Metrics", ""), *metrics]), columns(sizes)]
    if packages := full.table.debian + full.table.python:
        parts.append(textwrap.fill(f"Pack: {', '.join(packages)}", 80, break_on_hyphens=False))
    print(printable("\n\n".join(parts)))
    return 0
