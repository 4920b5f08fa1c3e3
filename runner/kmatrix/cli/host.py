"""Commands about this host, and about kmatrix's cache and installation on it."""

import argparse
import time
from pathlib import Path

import argcomplete

from kmatrix.cli.command import Commands, command
from kmatrix.formats.text.secrets import masked
from kmatrix.host import cache, inventory
from kmatrix.host.console import printable, size, warn
from kmatrix.host.files import resource

_UNUSED_DAYS = 30


def add_commands(commands: Commands) -> None:
    parser = command(commands, "cache", "list, prune or explain the cache", _list)
    actions = parser.add_subparsers(metavar="ACTION")
    command(actions, "list", "show each entry with its size and last use (the default)", _list)
    prune = command(actions, "prune", f"delete what has not been used for {_UNUSED_DAYS} days", _prune)
    prune.add_argument("entries", nargs="*", metavar="KIND[/KEY]", help="only these, whatever their age")
    prune.add_argument(
        "--older-than", type=_days, metavar="DAYS", help="unused this long instead; 0 is everything"
    )
    explain = command(
        actions, "explain", "say which kernels of a matrix would be compiled, and why", _explain
    )
    explain.add_argument("matrix", type=Path, metavar="MATRIX", help="a matrix file, such as `init` writes")

    command(commands, "doctor", "tell whether this host can build, emulate and be swept", _doctor)
    command(commands, "buildroot-path", "print the tree to give Buildroot as BR2_EXTERNAL", _buildroot_path)
    parser = command(commands, "completion", "print the code that has a shell complete kmatrix", _completion)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell that is to run it")


def _doctor(options: argparse.Namespace) -> int:
    from kmatrix.targets.doctor import examine, render

    sections, first = examine()
    print(printable(render(sections, first)))
    return int(any(finding.level == "no" for findings in sections.values() for finding in findings))


def _buildroot_path(_: argparse.Namespace) -> int:
    tree = str(resource("buildroot-external"))
    if any(character.isspace() or character == ":" for character in tree):
        warn("Buildroot cannot use a path with a space or a colon in it; install kmatrix in another place")
    print(tree)
    return 0


def _completion(options: argparse.Namespace) -> int:
    print(argcomplete.shellcode(["kmatrix"], shell=options.shell))
    return 0


def _days(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of days")
    return float(text)


def _list(_: argparse.Namespace) -> int:
    from kmatrix.cli.tables import columns

    sized = [(entry, entry.size()) for entry in inventory.entries()]
    rows = [
        (entry.label, size(count), time.strftime("%Y-%m-%d", time.localtime(entry.used)), entry.name)
        for entry, count in sized
    ]
    if rows:
        print(columns(rows, right=[1]))
    print(printable(f"{size(sum(count for _, count in sized))} in {cache.root()}"))
    return 0


def _prune(options: argparse.Namespace) -> int:
    names = {word.rstrip("/") for word in options.entries}
    days = options.older_than if options.older_than is not None else 0 if names else _UNUSED_DAYS
    sizes = inventory.prune(names, days)
    print(f"Deleted {len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}, {size(sum(sizes))}")
    return 0


def _explain(options: argparse.Namespace) -> int:
    from kmatrix.kernels.build.builds import configured
    from kmatrix.kernels.build.cache_diff import explain
    from kmatrix.plan.load import load_matrix

    with configured(load_matrix(options.matrix)) as jobs:
        for job in jobs.values():
            print(printable(masked(explain(job.name, job.manifest))))
    if not jobs:
        print("This matrix compiles no kernel.")
    return 0
