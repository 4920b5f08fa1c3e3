"""The `report` command."""

import argparse
from dataclasses import replace
from pathlib import Path

from kmatrix.cli.command import Commands, command
from kmatrix.host.console import warn

_FORMATS = {".txt": "text", ".json": "json", ".csv": "csv", ".md": "markdown", ".html": "html"}
_ENDINGS = _FORMATS | {".markdown": "markdown", ".htm": "html"}


def add_commands(commands: Commands) -> None:
    parser = command(
        commands, "report", "say what each kernel and mitigation costs, and how sure that is", _run
    )
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="an image, a device, a collected folder or a CSV",
    )
    parser.add_argument(
        "--format", choices=list(_FORMATS.values()), help="default: by FILE's ending, or text"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--baseline", metavar="[KERNEL/]VARIANT", help="with KERNEL/, every cell is compared with that one"
    )
    parser.add_argument(
        "--margin",
        type=margin,
        metavar="PERCENT",
        help="what counts as the same (default: the matrix's, or 1)",
    )
    parser.add_argument("--all", action="store_true", help="list and draw every metric")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="also save each plot there, as SVG and PNG")
    parser.add_argument(
        "--fail-above",
        type=percentage,
        metavar="PERCENT",
        help="exit 1 on a proven slowdown of more than this",
    )


def percentage(text: str) -> float:
    value = float(text.removesuffix("%"))
    if not 0 <= value < 1e9:
        raise ValueError(text)
    return value


def margin(text: str) -> float:
    from kmatrix.formats.plan import MARGIN_LIMIT

    if (value := percentage(text) / 100) >= MARGIN_LIMIT:
        raise argparse.ArgumentTypeError(f"{text} is too wide: it has to be below {MARGIN_LIMIT:.0%}")
    if 0 < value < 0.001 and not text.endswith("%"):
        warn(f"--margin {text} means {text}%, not the fraction that it is in a matrix")
    return value


def _run(options: argparse.Namespace) -> int:
    from kmatrix.report import analysis, gate, inputs, write

    output: Path | None = None if options.output == Path("-") else options.output
    if output:
        write.check_destination(output, options.inputs)
    if options.plots:
        write.check_folder(options.plots)
    samples = inputs.load(options.inputs)
    if options.baseline:
        samples.analysis = replace(samples.analysis, baseline=options.baseline)
    if options.margin is not None:
        samples.analysis = replace(samples.analysis, margin=options.margin)
    results = analysis.Results(samples)
    form = options.format or _ENDINGS.get(output.suffix.lower() if output else "", "text")
    write.write_report(results, form, output, options.all)
    if options.plots:
        from kmatrix.report.plots import save_plots

        save_plots(results, options.plots, options.all)
    if options.fail_above is not None:
        gate.check_slowdowns(results, options.fail_above)
    return 0


def print_report(image: Path) -> None:
    from kmatrix.report import analysis, inputs, write

    write.write_report(analysis.Results(inputs.load([image])), "text", None, everything=False)
