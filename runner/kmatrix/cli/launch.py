"""The command that starts a sweep from a running system."""

import argparse
import re
import time
from pathlib import Path

from kmatrix.cli.command import Commands, command, positive
from kmatrix.host.console import say
from kmatrix.host.errors import BadInput
from kmatrix.targets.launch.limits import Limits

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,6}(?:\.\d+)?) *(min|[smhd]) *"
_LONGEST = 365 * 86400


def add_commands(commands: Commands) -> None:
    parser = command(commands, "launch", "shut this machine down into a sweep, and come back", _launch)
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("image", type=Path, nargs="?", metavar="IMAGE", help="a file or a spare partition")
    either.add_argument("--cancel", action="store_true", help="call off the automatic resume")
    parser.add_argument("--host", help="which of the matrix's hosts this machine is")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--dry-run", action="store_true", help="only check, and tell what would happen")
    about = "come back within this time, such as 8h or 1h30m, finished or not"
    parser.add_argument("--deadline", type=duration, metavar="DURATION", help=about)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--rehearse", action="store_true", help="run one boot of the sweep, and come back")
    about = "after a panic, a hang or a needed reset, launch again by itself, at most N times"
    either.add_argument("--resume", type=positive, default=0, metavar="N", help=about)
    about = f"how long the host stays up before each resume (default: {Limits.pause // 60}m)"
    parser.add_argument("--resume-after", type=duration, metavar="DURATION", help=about)
    parser.add_argument("--without-watchdog", action="store_true", help="go on even if a hang would last")


def duration(text: str) -> int:
    """In seconds."""
    if re.fullmatch(f"(?:{_PART})+", spelt := text.strip().lower()):
        seconds = round(sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_PART, spelt)))
        if 0 < seconds <= _LONGEST:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a duration from 1s to 365d, such as 90s, 8h or 1h30m")


def _launch(options: argparse.Namespace) -> int:
    from kmatrix.targets.launch import resume_order
    from kmatrix.targets.launch.start import launch
    from kmatrix.targets.launch.system import HostSystem

    if options.cancel:
        if options.dry_run:
            raise BadInput("--cancel has no dry run")
        say(
            "The sweep will not resume by itself."
            if resume_order.cancel(HostSystem())
            else "No resume was due."
        )
        return 0
    if options.resume_after and not options.resume:
        raise BadInput("--resume-after needs --resume", "Add --resume N.")
    limits = Limits(
        deadline=options.deadline and time.time() + options.deadline,
        resumes=options.resume,
        pause=options.resume_after or Limits.pause,
        rehearsal=options.rehearse,
        without_watchdog=options.without_watchdog,
    )
    launch(
        HostSystem(), options.image, limits, host=options.host, confirmed=options.yes, dry_run=options.dry_run
    )
    return 0
