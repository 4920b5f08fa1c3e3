"""`kmatrix buildroot-path`."""

import argparse

from kmatrix.cli.command import Commands, command
from kmatrix.host.console import warn
from kmatrix.host.resources import resource


def add_commands(commands: Commands) -> None:
    command(commands, "buildroot-path", "print the tree to give Buildroot as BR2_EXTERNAL", _print_path)


def _print_path(_: argparse.Namespace) -> int:
    tree = str(resource("buildroot-external"))
    if any(character.isspace() or character == ":" for character in tree):
        warn("Buildroot cannot use a path with a space or a colon in it; install kmatrix in another place")
    print(tree)
    return 0
