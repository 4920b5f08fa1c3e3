"""Reading a matrix file. Nothing is downloaded, unpacked or compiled here."""

import collections
import fnmatch
import functools
import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from kmatrix.formats.plan import BOOT_LIMIT, MARGIN_LIMIT, Settings
from kmatrix.formats.text.secrets import without_credentials
from kmatrix.host.errors import BadInput, blame, suggest
from kmatrix.plan import spellings, stopping
from kmatrix.plan.cells import cells_of, check_cpus
from kmatrix.plan.document import check_names, checked, parse, read_text, shown
from kmatrix.plan.kernel_spec import KernelSpec, KernelTable, binary_spec, kernel_spec
from kmatrix.plan.keys import MachineTable, MatrixFile, VariantTable
from kmatrix.plan.model import Matrix, MatrixCell
from kmatrix.plan.sources.replacements import replace_sources
from kmatrix.plan.table import MitigationTable, load_table
from kmatrix.plan.variants import read_variants
from kmatrix.plan.workloads import WorkloadSpec, WorkloadTable, is_a_tools_name, profiled, workload_specs

_NAMED_TABLES: dict[str, type[BaseModel]] = {
    "kernels": KernelTable,
    "variants": VariantTable,
    "workload": WorkloadTable,
}


def load_matrix(path: Path, sources: Mapping[str, str] | None = None) -> Matrix:
    """Raises BadInput, naming the file and the key at fault. `sources` replace those of these kernels."""
    with blame(path):
        matrix = _matrix(path.absolute(), read_text(path), sources or {})
        check_cpus(matrix)
    return matrix


def _matrix(path: Path, text: str, sources: Mapping[str, str]) -> Matrix:
    data = parse(text)
    for key, model in _NAMED_TABLES.items():
        if key in data:
            data[key] = spellings.undot(data[key], model.model_fields)
    _check_placement(data)
    if sources:
        text = replace_sources(text, data.get("kernels"), sources)
    file, folder = checked(MatrixFile, data), path.parent
    table = load_table(file.mitigation, taken=VariantTable.model_fields)
    if not file.kernels:
        raise BadInput("kernels is missing", 'Add [kernels.stock] with binary = "debian:linux-image-amd64".')
    for key in ("kernels", "variants", "hosts"):
        check_names(key, getattr(file, key))
    _check_once("hosts", file.hosts)
    kernels = {
        name: kernel_spec(name, given, folder, replaced=name in sources)
        for name, given in file.kernels.items()
    }
    variants, analysis = read_variants(file, list(data), table, folder)
    cells: list[MatrixCell] = []
    for name, kernel in kernels.items():
        if not (own := [v for v in variants.by_name.values() if name in variants.kernels[v.name]]):
            raise BadInput(f"kernels.{name}: no variant applies to it", "Add it to a variant's kernels.")
        cells += cells_of(kernel, own, table)
    rounds = stopping.ROUNDS_UNTIL_SETTLED if file.until and "rounds" not in data else file.rounds
    if (boots := len(cells) * rounds) > BOOT_LIMIT:
        raise BadInput(f"rounds: that makes {boots:,} boots on a host, and the limit is {BOOT_LIMIT:,}")
    workloads = workload_specs(file.workloads, file.workload, folder, file.quick)
    analysis = replace(analysis, margin=_margin(file.margin), primary=_primary(file.primary, workloads))
    if file.until:
        stopping.check_awaited(cells, analysis, len(workloads))
    return Matrix(
        path=path,
        text=_storable(text, file, kernels),
        title=_storable(" ".join(file.title.split()), file, kernels),
        seed=_seed(file, kernels) if file.seed is None else file.seed,
        rounds=rounds,
        quick=file.quick,
        hosts=tuple(file.hosts),
        launcher=_launcher(file.launcher, kernels, folder),
        cells=tuple(cells),
        builds=tuple({id(cell.build): cell.build for cell in cells if cell.build}.values()),
        workloads=profiled(workloads) if file.profile else workloads,
        analysis=analysis,
        settings=_settings(file.machine or MachineTable()),
        table=table,
        until=file.until or "",
        budget=stopping.budget_seconds(file.budget),
    )


def _check_placement(data: Mapping[str, Any]) -> None:
    """In TOML a key belongs to the table above it, so `rounds` at the end of a file is in the last one."""
    tables: dict[str, tuple[object, Collection[str]]] = {
        key: (data.get(key), ()) for key in ("kernels", "variants", "axes", "machine", "sysctl")
    }
    for key, model in (_NAMED_TABLES | {"mitigation": MitigationTable}).items():
        if isinstance(named := data.get(key), dict):
            tables |= {f"{key}.{name}": (table, model.model_fields) for name, table in named.items()}
    for where, (table, own) in tables.items():
        for key, value in table.items() if isinstance(table, dict) else ():
            if key in MatrixFile.model_fields and key not in (*own, "mitigation") and type(value) is not dict:
                raise BadInput(f"{where}.{key}: unknown key here", f"Move {key} above the first [table].")


def _check_once(key: str, names: Sequence[object]) -> None:
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise BadInput(f"{key}: {name} is listed twice")


def _storable(text: str, file: MatrixFile, kernels: Mapping[str, KernelSpec]) -> str:
    """Without any URL's credentials. Those of a source are known exactly, whatever characters they hold."""
    for name, table in file.kernels.items():
        if table.source:
            for spelt in (str, json.dumps, functools.partial(json.dumps, ensure_ascii=False)):
                text = text.replace(spelt(table.source), spelt(kernels[name].text))
    return without_credentials(text)


def _seed(file: MatrixFile, kernels: Mapping[str, KernelSpec]) -> int:
    """The same for two files that differ only in title, profile, comments, spacing or line endings.

    It is published, so credentials stay out of it: guesses could be tested against it.
    """
    keys = file.model_dump(exclude_unset=True, exclude={"title", "profile"})
    content = _storable(json.dumps(keys, sort_keys=True, default=str), file, kernels)
    return int.from_bytes(hashlib.sha256(content.encode()).digest()[:4])


def _launcher(given: str | list[str], kernels: Mapping[str, KernelSpec], folder: Path) -> KernelSpec:
    if isinstance(given, str) and given in kernels:
        return kernels[given]
    try:
        return binary_spec("launcher", "launcher", given, folder)
    except BadInput as error:
        raise BadInput(str(error), f"{error.hint} Or name one of the matrix's kernels.") from None


def _margin(given: float | str) -> float:
    margin = spellings.fraction(given)
    if isinstance(margin, str) or not 0 < margin < MARGIN_LIMIT:
        raise BadInput(f"margin cannot be {shown(given)}", 'Write it as "2%" or 0.02: above 0 and below 50%.')
    return margin


def _primary(given: Sequence[str], workloads: Sequence[WorkloadSpec]) -> tuple[str, ...]:
    known = [f"{spec.name}/{metric}" for spec in workloads for metric in spec.workload.metrics]
    # One's own command can print metrics that nothing declares.
    unlisted = {spec.name for spec in workloads if not spec.workload.closed and not spec.table.metric}
    tools = {spec.name for spec in workloads if spec.workload.results}
    names = []
    for text in given:
        workload, _, metric = text.partition("/")
        if workload in tools and is_a_tools_name(metric or "*"):
            # Known only once the tool has run, so the report matches a pattern.
            names.append(f"{workload}/{metric or '*'}")
            continue
        matches = fnmatch.filter(known, f"{workload}/{metric or '*'}") if len(text) < 200 else []
        if not matches and not (workload in unlisted and re.fullmatch(r"\w[\w.+-]*", metric)):
            hint = f"Write WORKLOAD/METRIC, of a listed workload. {suggest(text[:100], known)}"
            raise BadInput(f"primary: there is no metric {shown(text)}", hint)
        names += matches or [text]
    return tuple(dict.fromkeys(names))


def _settings(machine: MachineTable) -> Settings:
    _check_once("machine.pin", machine.pin)
    check_names("machine.modules", machine.modules)
    values: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in machine}
    return Settings(**values)
