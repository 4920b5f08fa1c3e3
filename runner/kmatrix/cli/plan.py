"""`plan`, `mitigations`, `init` and `schema`."""

import argparse
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli.command import Commands, command
from kmatrix.host import files
from kmatrix.host.console import printable, say, warn
from kmatrix.host.errors import BadInput

if TYPE_CHECKING:
    from kmatrix.formats.mitigations import State
    from kmatrix.formats.records import Facts
    from kmatrix.mitigations.table import Mitigations
    from kmatrix.plan.model import Matrix


def add_commands(commands: Commands) -> None:
    init = command(commands, "init", "write a commented matrix file for this machine", _init)
    init.add_argument(
        "file", type=Path, nargs="?", default="matrix.toml", metavar="FILE", help="default: matrix.toml"
    )
    plan = command(commands, "plan", "check a matrix file, and list its cells, builds and boots", _plan)
    plan.add_argument("matrix", type=Path, metavar="MATRIX", help="a matrix file, such as `init` writes")
    add_kernel_option(plan)
    plan.add_argument("--json", action="store_true", help="print JSON")
    about = "estimate the duration from the earlier sweep in this image, device or collected folder"
    plan.add_argument("--like", type=Path, metavar="INPUT", help=about)
    listing = command(commands, "mitigations", "list the mitigations, with their state here", _mitigations)
    about = "also list the mitigations that this matrix file defines"
    listing.add_argument("matrix", type=Path, nargs="?", metavar="MATRIX", help=about)
    listing.add_argument("--json", action="store_true", help="print JSON")
    for parser in (init, listing):
        parser.add_argument(
            "--lscpu",
            type=Path,
            metavar="FILE",
            help="for the machine whose lscpu output this is; - reads standard input",
        )
    command(commands, "schema", "print the matrix file's JSON Schema, for editors", _schema)


def add_kernel_option(parser: argparse.ArgumentParser) -> None:
    about = "replace that kernel's source, as in patch=git:.#HEAD; may be repeated"
    parser.add_argument("--kernel", action="append", default=[], metavar="NAME=SOURCE", help=about)


def given_matrix(path: Path, options: argparse.Namespace) -> "Matrix":
    """The matrix with the sources of --kernel. A revision that a local checkout lacks is refused at once."""
    from kmatrix.kernels.sources.git import check_revisions
    from kmatrix.plan.load import load_matrix
    from kmatrix.plan.sources.replacements import read_replacements

    matrix = load_matrix(path, read_replacements(options.kernel))
    check_revisions(cell.kernel for cell in matrix.cells)
    return matrix


def _plan(options: argparse.Namespace) -> int:
    from kmatrix.plan.write import summary
    from kmatrix.results.estimate import estimate

    matrix = given_matrix(options.matrix, options)
    duration = estimate(matrix, options.like)
    if options.json:
        print(json.dumps(summary.as_json(matrix, duration), indent=2))
        return 0
    from kmatrix.cli.tables import columns

    sections = summary.sections(matrix, duration).items()
    print("\n\n".join(f"{title}\n{columns(rows, indent=2, wrap=True)}" for title, rows in sections))
    return 0


def _machine(lscpu: Path | None, table: "Mitigations") -> tuple["Facts", dict[str, "State"]]:
    if lscpu is None:
        from kmatrix.kernels.running import running_states

        return running_states(table)
    from kmatrix.plan.lscpu.machine import read_lscpu

    facts, states, gaps = read_lscpu(lscpu, table)
    for gap in gaps:
        warn(f"the output of lscpu leaves some states unknown: {gap}")
    return facts, states


def _mitigations(options: argparse.Namespace) -> int:
    from kmatrix.cli.tables import columns
    from kmatrix.mitigations.evidence import describe
    from kmatrix.plan.load import load_matrix
    from kmatrix.plan.table import load_table

    table = load_matrix(options.matrix).table if options.matrix else load_table()
    facts, states = _machine(options.lscpu, table)
    titles = {name: table[name].title if name in table else "Not in the table" for name in states}
    modes = {name: [*row.modes] for name, row in table.items() if row.modes}
    if options.json:
        listed = [
            {
                "name": name,
                "title": titles[name],
                "modes": modes.get(name, []),
                "status": state.status,
                "mode": state.mode,
                "evidence": state.evidence,
                "vulnerable": state.vulnerable,
            }
            for name, state in states.items()
        ]
        print(json.dumps({"release": facts.release, "cpu": facts.cpu_model, "mitigations": listed}, indent=2))
        return 0
    if options.lscpu:
        print(printable(f"{facts.cpu_model or 'An unnamed CPU'}, as lscpu describes it\n"))
    else:
        print(printable(f"Linux {facts.release} on {facts.cpu_model}\n"))
    print(
        columns(
            [(name, describe(s) + ", vulnerable" * s.vulnerable, titles[name]) for name, s in states.items()]
        )
    )
    print('\nIn a variant each takes true, false or "auto". These also take a mode:')
    print(columns([(name, "  ".join(words)) for name, words in modes.items()], wrap=True))
    return 0


def _init(options: argparse.Namespace) -> int:
    from kmatrix.plan.table import load_table
    from kmatrix.plan.write.starter import starter

    table = load_table()
    facts, states = _machine(options.lscpu, table)
    host_kernel = not options.lscpu and os.access(f"/boot/vmlinuz-{facts.release}", os.R_OK)
    text = starter(facts, states, table, host_kernel)
    try:
        files.create(options.file, text.encode())
    except FileExistsError:
        raise BadInput(f"{options.file} exists", "Name a new file: kmatrix init FILE.") from None
    except (FileNotFoundError, NotADirectoryError):
        raise BadInput(f"there is no folder {options.file.parent}") from None
    say(f"Wrote {options.file}. Edit it, then check it with kmatrix plan.")
    return 0


def _schema(_: argparse.Namespace) -> int:
    from kmatrix.plan.write.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
    return 0
