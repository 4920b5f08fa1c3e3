"""The flags of the gate, which `report` and `smoke` share, and its last words."""

import argparse
import re
from typing import TYPE_CHECKING

from kmatrix.cli.command import flush_results
from kmatrix.host.console import say
from kmatrix.host.errors import BadInput

if TYPE_CHECKING:
    from kmatrix.report.answers import GateResult


def add_gate_options(parser: argparse.ArgumentParser) -> None:
    about = "with KERNEL/, every cell is compared with that one"
    parser.add_argument("--baseline", metavar="[KERNEL/]VARIANT", help=about)
    about = "only kernels in the same variant, or only variants of the same kernel"
    parser.add_argument("--compare", choices=("kernels", "variants"), help=about)
    about = "only these metrics, as in 'syscall/read_*'; may be repeated"
    parser.add_argument("--metrics", action="append", default=[], metavar="PATTERN", help=about)
    about = "exit 1 on a proven slowdown of more than this, and end with pass, fail or cannot tell"
    parser.add_argument("--fail-above", type=percentage, metavar="PERCENT", help=about)
    about = "with --fail-above, also exit 1 unless each interval ends below the limit"
    parser.add_argument("--fail-unclear", action="store_true", help=about)


def percentage(text: str) -> float:
    value = float(text.removesuffix("%"))
    if not 0 <= value < 1e9:
        raise ValueError(text)
    return value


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
