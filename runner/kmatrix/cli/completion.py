"""`kmatrix completion`."""

import argparse

import argcomplete

from kmatrix.cli.command import Commands, command


def add_commands(commands: Commands) -> None:
    parser = command(commands, "completion", "print the code that has a shell complete kmatrix", _print_code)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def _print_code(options: argparse.Namespace) -> int:
    print(argcomplete.shellcode(["kmatrix"], shell=options.shell))
    return 0
