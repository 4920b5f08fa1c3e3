"""The command that sweeps many machines through Ansible."""

import argparse
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli.command import Commands, command, count, positive
from kmatrix.cli.launch import duration
from kmatrix.cli.system import share
from kmatrix.formats.text import words
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, Failure
from kmatrix.targets.fleet.messages import HostOptions

if TYPE_CHECKING:
    from kmatrix.targets.fleet.control import FleetOptions, FleetPlan
    from kmatrix.targets.fleet.outcomes import Outcome


def add_commands(commands: Commands) -> None:
    parser = command(commands, "fleet", "sweep every host of an Ansible inventory, and report on all", _run)
    either = parser.add_mutually_exclusive_group(required=True)
    about = "an image to launch, or a matrix for the installed systems"
    either.add_argument("source", type=Path, nargs="?", metavar="IMAGE_OR_MATRIX", help=about)
    either.add_argument("--cancel", action="store_true", help="end the sweeps, collect, and clear the hosts")
    either.add_argument("--playbook", action="store_true", help="print the path of the playbook")
    parser.add_argument("-i", "--inventory", action="append", default=[], help="as for Ansible")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="the folder for the results")
    parser.add_argument("--limit", metavar="PATTERN", help="only these hosts, as for Ansible")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--dry-run", action="store_true", help="only check, and tell what would happen")
    parser.add_argument("--max-down", type=positive, metavar="N", help="how many hosts may sweep at once")
    parser.add_argument("--no-rehearsal", action="store_true", help="do not try one boot on one host first")
    about = "the time between two looks at the hosts (default: 30s)"
    parser.add_argument("--poll", type=duration, default=30, metavar="DURATION", help=about)
    about = "give up on a host that is silent this long (default: longer than its sweep may take)"
    parser.add_argument("--patience", type=duration, metavar="DURATION", help=about)
    about = "all that follows goes to ansible-playbook, such as --become or --forks 50"
    parser.add_argument("--ansible", nargs=argparse.REMAINDER, default=[], help=about)

    each = parser.add_argument_group("on each host, as for launch and system")
    about = "end its sweep within this time from its own start, such as 8h or 1h30m"
    each.add_argument("--deadline", type=duration, default=0, metavar="DURATION", help=about)
    about = "go on after a panic, a hang or a needed reset at most N times (default: %(default)s)"
    each.add_argument("--resume", type=count, default=HostOptions.resumes, metavar="N", help=about)
    about = "how long it stays up before each resume"
    each.add_argument("--resume-after", type=duration, default=0, metavar="DURATION", help=about)
    about = "someone is there to unlock its encrypted disks"
    each.add_argument("--attended", action="store_true", help=about)
    about = "for an image: go on although nothing would reset a hung kernel"
    each.add_argument("--without-watchdog", action="store_true", help=about)
    about = "for a matrix: how long it may take to become quiet"
    each.add_argument("--settle", type=duration, metavar="DURATION", help=about)
    about = "for a matrix: how much of one CPU it may use while quiet"
    each.add_argument("--busy", type=share, metavar="PERCENT", help=about)


def _fleet_options(options: argparse.Namespace) -> "FleetOptions":
    from kmatrix.targets.fleet.control import FleetOptions

    on_hosts = HostOptions(
        deadline=options.deadline,
        resumes=options.resume,
        pause=options.resume_after,
        attended=options.attended,
        without_watchdog=options.without_watchdog,
        settle=options.settle or HostOptions.settle,
        busy=options.busy or HostOptions.busy,
    )
    return FleetOptions(
        on_hosts,
        most_down=options.max_down,
        rehearse=not options.no_rehearsal,
        poll=options.poll,
        patience=options.patience,
        confirmed=options.yes,
        dry_run=options.dry_run,
    )


def _run(options: argparse.Namespace) -> int:
    from kmatrix.targets.fleet import playbook

    if options.playbook:
        print(playbook.PLAYBOOK)
        return 0
    playbook.check_installed()
    if not options.output or not options.inventory:
        raise BadInput("a fleet needs an inventory, and a folder for its results", "Add -i INVENTORY -o DIR.")
    if options.cancel and options.dry_run:
        raise BadInput("--cancel has no dry run")
    from kmatrix.targets.fleet.control import Controller
    from kmatrix.targets.fleet.folder import FleetFolder
    from kmatrix.targets.fleet.outcomes import outcome
    from kmatrix.targets.fleet.source import read_source

    source = None if options.cancel else read_source(options.source)
    if source and not source.matrix and (options.settle or options.busy):
        raise BadInput("--settle and --busy are for a matrix, and this is an image")
    ansible = playbook.Playbook(options.inventory, options.ansible, options.output)
    folder = FleetFolder(options.output)
    names = ansible.hosts(options.limit)
    if source:
        source.check_names(names)
    with folder.taken(cancel=options.cancel):
        controller = Controller(ansible, folder, names, _fleet_options(options))
        try:
            hosts = controller.sweep(source, _show) if source else controller.cancel()
        except KeyboardInterrupt:
            say("Hosts that have begun go on. The same command takes up from here, and --cancel ends it all.")
            raise
        outcomes = [outcome(host, folder, cancelled=options.cancel) for host in hosts]
        reported = options.dry_run or _report(options.output)
    _conclude(outcomes, table=not options.dry_run)
    return 0 if reported and not any(each.trouble for each in outcomes) else 1


def _show(plan: "FleetPlan") -> None:
    from kmatrix.cli.tables import columns
    from kmatrix.targets.fleet.hosts import Stage, waiting

    source, options, going = plan.source, plan.options, len(waiting(plan.hosts))
    notice = (
        "Each host restarts every service at every boot, and stays on the network with mitigations off "
        "wherever a variant switches them off."
        if source.matrix
        else "Each host stops its services, and is off the network until it reboots into its own system."
    )
    deadline, resumes = options.on_hosts.deadline, options.on_hosts.resumes
    at_once = f", {min(going, options.most_down or going)} at a time" if going else ""
    rows = {
        "hosts": f"{going} of {len(plan.hosts)} go down{at_once}",
        "boots": f"{source.boots} on each",
        "rehearsal": plan.rehearsal and f"one boot on {plan.rehearsal}, before any other goes down",
        "deadline": f"{words.duration(deadline)} after each one's start" if deadline else "none",
        "resumes": f"at most {resumes} on each, after a panic, a hang or a needed reset",
        "patience": f"a host that is silent for {words.duration(plan.patience)} is given up on",
    }
    print(textwrap.fill(notice, 80))
    print(columns([row for row in rows.items() if row[1]], indent=2, wrap=True), end="\n\n")
    states = [
        (h.name, h.state, h.answer.detail if h.stage == Stage.READY else h.trouble.partition("\n")[0])
        for h in plan.hosts
    ]
    print(columns(states, indent=2, wrap=True), flush=True)
    warnings: dict[str, list[str]] = {}
    for host in waiting(plan.hosts):
        for warning in host.answer.warnings:
            warnings.setdefault(warning, []).append(host.name)
    for warning, names in warnings.items():
        warn(f"{', '.join(names)}: {warning}")
    if absent := sorted(set(source.hosts) - {host.name for host in plan.hosts}):
        warn(f"the matrix also names {', '.join(absent)}, so the Latin square has gaps")
    if going and not source.matrix:
        warn("a provider's monitoring may reset or replace a server that is off the network. Switch that off")


def _report(folder: Path) -> bool:
    """False if there are results, and they give no report."""
    from kmatrix.results.opening import FLEET_HOSTS
    from kmatrix.targets.fleet.folder import REPORT

    if not (folder / FLEET_HOSTS).exists():
        return True
    from kmatrix.report.analysis import analyse
    from kmatrix.report.read.inputs import load
    from kmatrix.report.write.output import write_report

    try:
        results = analyse(load([folder]))
    except Failure as failure:
        warn(f"there is no report: {failure}\n{failure.hint}".rstrip())
        return False
    write_report(results, "html", folder / REPORT, everything=False)
    write_report(results, "text", None, everything=False)
    print(end="", flush=True)
    say(f"\nThe report is also in {folder / REPORT}")
    return True


def _conclude(outcomes: Sequence["Outcome"], *, table: bool) -> None:
    """Hosts with the same trouble are named together."""
    from kmatrix.cli.tables import columns

    if table:
        say(columns([(each.name, each.state) for each in outcomes], indent=2, wrap=True))
    troubles: dict[str, list[str]] = {}
    for each in outcomes:
        if each.trouble:
            troubles.setdefault(each.trouble, []).append(each.name)
    for trouble, names in troubles.items():
        say(f"kmatrix: {', '.join(names)}: " + trouble.replace("\n", "\n  "))
