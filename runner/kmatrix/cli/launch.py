"""The commands that start a sweep from a running system."""

import argparse
import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli.command import Commands, command, count
from kmatrix.formats.text import words
from kmatrix.host.console import printable, say, warn
from kmatrix.host.errors import BadInput, Failure
from kmatrix.plan import spellings
from kmatrix.targets.launch.order import Limits

if TYPE_CHECKING:
    from kmatrix.targets.launch.start import LastLaunch, Survey

_REHEARSAL = "one, as a rehearsal; when the host is back, `launch --dry-run` tells how it went"


def add_commands(commands: Commands) -> None:
    parser = command(commands, "launch", "shut this machine down into a sweep, and come back", _launch)
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument(
        "image", type=Path, nargs="?", metavar="IMAGE", help="in a file or on a spare partition"
    )
    either.add_argument("--cancel", action="store_true", help="call off the automatic resume")
    parser.add_argument("--host", help="which of the matrix's hosts this machine is")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask before the shutdown")
    parser.add_argument("--dry-run", action="store_true", help="only check, and tell what would happen")
    about = "come back within this time, such as 8h or 1h30m, finished or not"
    parser.add_argument("--deadline", type=duration, metavar="DURATION", help=about)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--rehearse", action="store_true", help="run one boot of the sweep, and come back")
    about = "after a panic, a hang or a needed reset, launch again by itself, at most N times"
    either.add_argument("--resume", type=count, default=0, metavar="N", help=about)
    about = f"how long the host stays up before each resume (default: {Limits.pause // 60}m)"
    parser.add_argument("--resume-after", type=duration, metavar="DURATION", help=about)
    about = "go on although nothing would reset a hung kernel"
    parser.add_argument("--without-watchdog", action="store_true", help=about)
    about = "someone is there to unlock the host's encrypted disks after each reset"
    parser.add_argument("--attended", action="store_true", help=about)

    command(commands, "resume", "go on with a launch as its --resume allows; a service runs this", _resume)


def duration(text: str) -> int:
    """In seconds."""
    if seconds := spellings.seconds(text):
        return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a duration from 1s to 365d, such as 90s, 8h or 1h30m")


def _launch(options: argparse.Namespace) -> int:
    from kmatrix.targets.launch import resume_service
    from kmatrix.targets.launch.start import launch
    from kmatrix.targets.launch.system import HostSystem

    if options.cancel:
        if options.dry_run:
            raise BadInput("--cancel has no dry run")
        say(
            "The sweep will not resume by itself."
            if resume_service.cancel(HostSystem())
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
        attended=options.attended,
    )
    found = launch(
        HostSystem(),
        options.image,
        limits,
        host=options.host,
        confirmed=options.yes,
        dry_run=options.dry_run,
        show=show,
    )
    if not found:
        print("No boot is left to run. `kmatrix report` tells the results, and `extend` adds rounds.")
    return 0


def _resume(options: argparse.Namespace) -> int:
    from kmatrix.targets.launch.resume import resume
    from kmatrix.targets.launch.system import HostSystem

    try:
        resume(HostSystem())
    except KeyboardInterrupt:
        say("Not resuming: cancelled")
    except (Failure, OSError) as failure:
        say(f"Not resuming: {failure}")
        return 1
    return 0


def show(found: "LastLaunch | Survey") -> None:
    from kmatrix.cli.tables import columns
    from kmatrix.targets.launch.start import Survey

    if isinstance(found, Survey):
        print("The host stops its services, and is off the network until it reboots into its own system.")
        print(columns([row for row in _rows(found).items() if row[1]], indent=2), flush=True)
        warn(
            "a provider's monitoring may reset or replace a server that is off the network. "
            "Switch that off for the time of the sweep"
        )
        return
    if found.ending:
        print(printable(f"The last launch ended thus: {found.ending.reason}."), flush=True)
    if found.advice:
        print(textwrap.fill(found.advice, 100), flush=True)
    if found.resume_due:
        print("An automatic resume is due. `kmatrix launch --cancel` calls it off.")


def _rows(found: "Survey") -> dict[str, str]:
    limits = found.limits
    position, unwritten = found.position, sum(hole.size for hole in found.holes)
    offline = found.facts.cpus_present - found.facts.cpus_online
    times, pause = f"{limits.resumes} at most", words.duration(limits.pause)
    return {
        "image": found.storage.describe(),
        "first": f"{words.size(unwritten)} of holes in it are written out" if unwritten else "",
        "boots": _REHEARSAL if limits.rehearsal else f"{position.remaining} of {position.total}",
        "inherits": " ".join(found.parameters),
        "CPUs": f"{offline} that are offline are woken for the jump" if offline > 0 else "",
        "unlock": "someone has to, after each reset and at the end" if found.locked else "",
        "watchdog": ", ".join(found.watchdogs) or "none: a hung kernel stays hung until you reset it",
        "deadline": time.strftime("%F %T %Z", time.localtime(limits.deadline)) if limits.deadline else "none",
        "resumes": f"{times}, each after {pause} in which `kmatrix launch --cancel` prevents it"
        if limits.resumes
        else "by hand: a panic, or a cell that needs a reset, ends this launch",
    }
