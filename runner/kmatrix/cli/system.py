"""The command that sweeps the installed system."""

import argparse
import shlex
import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.agent.machines.installed.state import SystemOptions, needs_reset
from kmatrix.cli.command import Commands, command, count, percentage
from kmatrix.cli.launch import duration
from kmatrix.formats.text import words
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput

if TYPE_CHECKING:
    from kmatrix.targets.system.survey import SystemSurvey


def add_commands(commands: Commands) -> None:
    parser = command(commands, "system", "sweep this installed system, with its own services", _run)
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("matrix", type=Path, nargs="?", metavar="MATRIX", help="with installed kernels only")
    either.add_argument(
        "--cancel", action="store_true", help="end the sweep, and go back to the usual kernel"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="the folder for the results")
    parser.add_argument("--host", help="which of the matrix's hosts this machine is")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask before the first shutdown")
    parser.add_argument("--dry-run", action="store_true", help="only check, and tell what would happen")
    about = "start no boot that would end later than this from now, such as 8h or 1h30m"
    parser.add_argument("--deadline", type=duration, metavar="DURATION", help=about)
    about = "go on after a panic, a hang or a power cut at most N times (default: %(default)s)"
    parser.add_argument("--resume", type=count, default=SystemOptions.resumes, metavar="N", help=about)
    about = f"how long the usual kernel stays up before each of those (default: {SystemOptions.pause}s)"
    parser.add_argument(
        "--resume-after", type=duration, default=SystemOptions.pause, metavar="DURATION", help=about
    )
    about = f"how long the machine may take to become quiet (default: {SystemOptions.settle // 60}m)"
    parser.add_argument(
        "--settle", type=duration, default=SystemOptions.settle, metavar="DURATION", help=about
    )
    about = f"how much of one CPU a quiet machine may use (default: {SystemOptions.busy * 100:.0f})"
    parser.add_argument("--busy", type=share, default=SystemOptions.busy, metavar="PERCENT", help=about)
    about = "someone is there to unlock the encrypted disks at every boot"
    parser.add_argument("--attended", action="store_true", help=about)


def share(text: str) -> float:
    if not 1 <= (percent := percentage(text)) <= 100_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 1 to 100000")
    return percent / 100


def _run(options: argparse.Namespace) -> int:
    if options.cancel:
        return _cancel(options)
    if not options.output:
        raise BadInput("the results need a folder", "Add -o DIR.")
    from kmatrix.plan.load import load_matrix
    from kmatrix.targets.launch.system import HostSystem
    from kmatrix.targets.system.start import start_sweep

    deadline = options.deadline and time.time() + options.deadline
    found = start_sweep(
        HostSystem(),
        load_matrix(options.matrix),
        options.output,
        SystemOptions(
            options.resume, options.resume_after, options.settle, options.busy, deadline, options.attended
        ),
        host=options.host,
        confirmed=options.yes,
        dry_run=options.dry_run,
        show=show,
    )
    report = shlex.join(["kmatrix", "report", str(found.folder if found else options.output)])
    if not found:
        print(f"No boot is left to run. `{report}` tells the results.")
    elif not options.dry_run:
        say(f"The sweep has begun, and the machine is about to shut down. At any time, as root:\n  {report}")
        say("  kmatrix system --cancel")
    return 0


def _cancel(options: argparse.Namespace) -> int:
    from kmatrix.targets.launch.system import HostSystem
    from kmatrix.targets.system.ending import cancel

    if options.dry_run:
        raise BadInput("--cancel has no dry run")
    if not cancel(HostSystem()):
        say("No sweep is under way.")
    else:
        say(f"The sweep is cancelled.{' The machine reboots into its usual kernel.' * needs_reset()}")
    return 0


def show(found: "SystemSurvey") -> None:
    from kmatrix.cli.tables import columns

    boots = words.counted(found.position.remaining, "time")
    notice = (
        f"This machine will boot {boots}, and once more to end on its usual kernel. "
        "Every service stops and restarts at every boot. The machine stays on the network, with mitigations "
        "off wherever a variant switches them off."
    )
    print(textwrap.fill(notice, 80))
    print(columns([row for row in _rows(found).items() if row[1]], indent=2, wrap=True), flush=True)
    for warning in found.warnings():
        warn(warning)


def _rows(found: "SystemSurvey") -> dict[str, str]:
    position, options = found.position, found.options
    resumes = words.counted(options.resumes, "time")
    unnamed = "where a variant does not say otherwise"
    return {
        "kernels": ", ".join(found.releases),
        "done": f"{position.finished} of {position.total} boots" if found.earlier else "",
        "time": found.time_needed(),
        "deadline": time.strftime("%F %T %Z", time.localtime(options.deadline)) if options.deadline else "",
        "inherits": f"{' '.join(found.inherited)}, {unnamed}" if found.inherited else "",
        "unlock": "someone has to, at every boot" if found.locked else "",
        "watchdog": ", ".join(found.guard.names) or "none: a hung kernel stays hung until you reset it",
        "resets": f"lead to {found.running.release}, which resumes at most {resumes}",
        "results": str(found.folder),
    }
