"""`kmatrix report`, and the gate's flags and last words, which `smoke` shares."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli.command import Commands, command, flush_results, percentage
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput

if TYPE_CHECKING:
    from kmatrix.report.answers import GateResult

FORMATS = {".txt": "text", ".json": "json", ".csv": "csv", ".md": "markdown", ".html": "html"}
_ENDINGS = FORMATS | {".markdown": "markdown", ".htm": "html"}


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
    parser.add_argument("--format", choices=list(FORMATS.values()), help="default: by FILE's ending, or text")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="where to write it (default: standard output)"
    )
    parser.add_argument(
        "--margin",
        type=margin,
        metavar="PERCENT",
        help="the difference that counts as none (default: the matrix's, or 1)",
    )
    parser.add_argument(
        "--sequential",
        action="store_true",
        default=None,
        help="widen the intervals for results that were looked at before the last round "
        "(default: if the sweep could stop early, or was extended)",
    )
    parser.add_argument(
        "--no-sequential",
        action="store_false",
        dest="sequential",
        default=None,
        help="never widen them for that",
    )
    about = "which to report, of inputs that have both counts and times"
    parser.add_argument("--measure", choices=("instructions", "time"), help=about)
    parser.add_argument("--all", action="store_true", help="show every metric, what was active and the setup")
    parser.add_argument("--public", action="store_true", help="show only what is safe to post")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="also save each plot there, as SVG and PNG")
    add_gate_options(parser)


def margin(text: str) -> float:
    from kmatrix.formats.plan import MARGIN_LIMIT

    if (value := percentage(text) / 100) >= MARGIN_LIMIT:
        raise argparse.ArgumentTypeError(f"{text} is too wide: it has to be below {MARGIN_LIMIT:.0%}")
    if 0 < value < 0.001 and not text.endswith("%"):
        warn(f"--margin {text} means {text}%, not the fraction that it is in a matrix")
    return value


def _run(options: argparse.Namespace) -> int:
    from kmatrix.report.analysis import analyse
    from kmatrix.report.gate import with_gate
    from kmatrix.report.narrowing import narrowed
    from kmatrix.report.public import LEFT_OUT_IN_WORDS, public
    from kmatrix.report.read.inputs import load
    from kmatrix.report.write.output import check_destination, check_folder, write_report

    check_gate_options(options)
    output: Path | None = None if options.output == Path("-") else options.output
    form = options.format or _ENDINGS.get(output.suffix.lower() if output else "", "text")
    if output:
        check_destination(output, options.inputs)
    if options.plots:
        check_folder(options.plots)
    samples = load(options.inputs, options.baseline, options.margin, options.sequential, options.measure)
    samples = narrowed(samples, options.compare, options.metrics)
    results = analyse(public(samples) if options.public else samples)
    results = with_gate(results, options.fail_above, fail_unclear=options.fail_unclear)
    write_report(results, form, output, options.all)
    if options.public and form == "csv":
        say(LEFT_OUT_IN_WORDS)
    if options.plots:
        from kmatrix.report.write.plots import save_plots

        save_plots(results, options.plots, options.all)
    return announce(results.gate)


def add_gate_options(parser: argparse.ArgumentParser) -> None:
    about = "the variant to compare with on each kernel, or with KERNEL/ the one for all kernels"
    parser.add_argument("--baseline", metavar="[KERNEL/]VARIANT", help=about)
    about = "compare only kernels in the same variant, or only variants of the same kernel"
    parser.add_argument("--compare", choices=("kernels", "variants"), help=about)
    about = "only these metrics, as in 'syscall/read_*'; may be repeated"
    parser.add_argument("--metrics", action="append", default=[], metavar="PATTERN", help=about)
    about = "exit 1 on a proven slowdown of more than this, and end with pass, fail or cannot tell"
    parser.add_argument("--fail-above", type=percentage, metavar="PERCENT", help=about)
    about = "with --fail-above, also exit 1 unless each interval ends below the limit"
    parser.add_argument("--fail-unclear", action="store_true", help=about)


def check_gate_options(options: argparse.Namespace) -> None:
    if options.fail_unclear and options.fail_above is None:
        raise BadInput("--fail-unclear needs a limit", "Add --fail-above PERCENT.")


def announce(result: "GateResult | None") -> int:
    """Gives the exit status."""
    if not result:
        return 0
    # Where both streams go to one log, the report has to come first.
    flush_results()
    say("\n".join([*result.details, str(result)]))
    return int(result.stops)


def after_failure(options: argparse.Namespace, problem: str) -> None:
    """A script reads a gate's last line, also where the command did not get that far."""
    if getattr(options, "fail_above", None) is not None or getattr(options, "fail_unclear", False):
        first_sentence = re.split(r":?\n|\. (?=[A-Z])", problem)[0]
        say(f"cannot tell: {first_sentence}")
