"""`plan`, `mitigations`, `init` and `schema`."""

import argparse
import json
import os
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli.command import Commands, command
from kmatrix.host import files
from kmatrix.host.console import printable, say
from kmatrix.host.errors import BadInput

if TYPE_CHECKING:
    from kmatrix.formats.mitigations import State
    from kmatrix.formats.records import Facts
    from kmatrix.plan.table import Table


def add_commands(commands: Commands) -> None:
    init = command(commands, "init", "write a commented matrix file for this machine", _init)
    init.add_argument(
        "file", type=Path, nargs="?", default="matrix.toml", metavar="FILE", help="default: matrix.toml"
    )
    plan = command(commands, "plan", "check a matrix file, and list its cells, builds and boots", _plan)
    plan.add_argument("matrix", type=Path, metavar="MATRIX")
    plan.add_argument("--json", action="store_true", help="print JSON")
    listing = command(commands, "mitigations", "list the mitigations, with their state here", _mitigations)
    listing.add_argument("matrix", type=Path, nargs="?", metavar="MATRIX", help="with this file's own rows")
    listing.add_argument("--json", action="store_true", help="print JSON")
    command(commands, "schema", "print the matrix file's JSON Schema, for editors", _schema)


def _plan(options: argparse.Namespace) -> int:
    from kmatrix.plan import summary
    from kmatrix.plan.load import load_matrix

    matrix = load_matrix(options.matrix)
    print(
        json.dumps(summary.as_json(matrix), indent=2) if options.json else printable(summary.as_text(matrix))
    )
    return 0


def _here(table: "Table") -> tuple["Facts", dict[str, "State"]]:
    from kmatrix.kernels.config.dotconfig import read_config
    from kmatrix.kernels.prebuilt.ready_made import running_config
    from kmatrix.linux.facts import read_facts
    from kmatrix.mitigations.evidence import read_states
    from kmatrix.plan.switches import rules

    facts = read_facts()
    config = next((read_config(path) for path in running_config() if os.access(path, os.R_OK)), None)
    return facts, read_states(rules(table), facts, config)


def _mitigations(options: argparse.Namespace) -> int:
    from kmatrix.mitigations.evidence import describe
    from kmatrix.plan.load import load_matrix
    from kmatrix.plan.table import Row, load_table

    table = load_matrix(options.matrix).table if options.matrix else load_table()
    facts, states = _here(table)
    rows = {name: table.get(name, Row(title="Not in the table")) for name in states}
    if options.json:
        listed = [
            {
                "name": name,
                "title": row.title,
                "modes": [*row.modes],
                "status": states[name].status,
                "mode": states[name].mode,
                "evidence": states[name].evidence,
                "vulnerable": states[name].vulnerable,
            }
            for name, row in rows.items()
        ]
        print(json.dumps({"release": facts.release, "cpu": facts.cpu_model, "mitigations": listed}, indent=2))
        return 0
    words = {name: describe(state) + ", vulnerable" * state.vulnerable for name, state in states.items()}
    names, column = max(map(len, rows)), max(map(len, words.values()))
    lines = [f"Linux {facts.release} on {facts.cpu_model}", ""]
    lines += [f"{name:<{names}}  {words[name]:<{column}}  {row.title}".rstrip() for name, row in rows.items()]
    lines += ["", 'In a variant each takes true, false or "auto". These also take a mode:']
    for name, row in rows.items():
        label = f"{name:<{names}}  "
        lines += textwrap.wrap(
            "  ".join(row.modes), 80, initial_indent=label, subsequent_indent=" " * len(label)
        )
    print(printable("\n".join(lines)))
    return 0


def _init(options: argparse.Namespace) -> int:
    from kmatrix.plan.starter import starter
    from kmatrix.plan.table import load_table

    table = load_table()
    facts, states = _here(table)
    text = starter(facts, states, table, host_kernel=os.access(f"/boot/vmlinuz-{facts.release}", os.R_OK))
    try:
        files.create(options.file, text.encode())
    except FileExistsError:
        raise BadInput(f"{options.file} exists", "Name a new file: kmatrix init FILE.") from None
    except (FileNotFoundError, NotADirectoryError):
        raise BadInput(f"there is no folder {options.file.parent}") from None
    say(f"Wrote {options.file}. Edit it, then check it with kmatrix plan.")
    return 0


def _schema(_: argparse.Namespace) -> int:
    from kmatrix.plan.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
    return 0
