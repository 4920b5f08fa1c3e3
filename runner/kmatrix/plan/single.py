"""One workload as a command line names it, with or without a matrix."""

import os
import re
from pathlib import Path
from typing import Any

from kmatrix.host.console import warn
from kmatrix.host.errors import BadInput, blame
from kmatrix.plan import document, spellings
from kmatrix.plan.workloads import MANIFEST, WorkloadSpec, WorkloadTable, built_in, workload_specs


def single_workload(
    word: str,
    quick: bool,
    matrix: Path | None = None,
    settings: tuple[str, ...] = (),
    metrics: str | None = None,
) -> WorkloadSpec:
    """`word` is a built-in name, a folder or a name in `matrix`. `settings` read KEY=VALUE."""
    name, folder = word, Path.cwd()
    keys: Any = {}
    if matrix:
        with blame(matrix):
            content = document.parse(document.read_text(matrix))
        tables = spellings.undot(content.get("workload", {}), WorkloadTable.model_fields)
        folder, quick = matrix.absolute().parent, quick or content.get("quick") is True
        if content.get("profile") is True:
            warn("try makes no profile: that takes a sweep, with two cells to compare")
        keys = tables.get(word, {}) if isinstance(tables, dict) else {}
    elif word not in built_in() and ("/" in word or Path(word).exists()):
        home = Path(os.path.realpath(word))
        home = home.parent if home.name == MANIFEST else home
        if not (home / MANIFEST).exists():
            hint = "Name a folder that has one, or a built-in workload. `try --matrix` reads a matrix file."
            raise BadInput(f"{word} is not a folder with a {MANIFEST}", hint)
        name = re.sub(r"[^A-Za-z0-9._+-]+", "-", home.name).lstrip("._+-")[:64] or "workload"
        keys = {"folder": str(home)}

    def resolve() -> WorkloadSpec:
        table = document.checked(WorkloadTable, keys, f"workload.{name}")
        return workload_specs([name], {name: table} if keys else {}, folder, quick)[0]

    parameters = resolve().table.parameters
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not (key and equals):
            raise BadInput(f'--set "{setting}" is not understood', "Write NAME=VALUE, as in --set repeat=3.")
        try:
            value = text if isinstance(parameters.get(key), str) else document.parse(f"v = {text}")["v"]
        except BadInput:
            value = text
        if key in parameters or key not in WorkloadTable.model_fields:
            keys |= {layer: keys.get(layer, {}) | {key: value} for layer in ("parameters", "quick")}
        else:
            # A step such as `after=false` is a command, whatever it would mean in TOML.
            only_text = WorkloadTable.model_fields[key].annotation in (str, str | list[str])
            keys[key] = text if only_text and not isinstance(value, str | list) else value
    if metrics:
        keys["metrics"] = metrics.replace(",", " ").split()
    return resolve()
