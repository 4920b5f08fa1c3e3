"""Reading a matrix file. Nothing is downloaded, unpacked or compiled here."""

import collections
import fnmatch
import functools
import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from kmatrix.formats.mitigations import ALL
from kmatrix.formats.plan import BOOT_LIMIT, MARGIN_LIMIT, Analysis, Settings, Split
from kmatrix.formats.secrets import without_credentials
from kmatrix.host.errors import BadInput, blame, suggest
from kmatrix.plan import cmdline, designs
from kmatrix.plan.cells import cells_of
from kmatrix.plan.document import check_names, checked, parse, read_text, shown, undot
from kmatrix.plan.kernel_spec import KernelSpec, KernelTable, kernel_spec
from kmatrix.plan.keys import MAX_CELLS, MachineTable, MatrixFile, VariantTable
from kmatrix.plan.model import Matrix, MatrixCell, Variant
from kmatrix.plan.table import Row, Table, load_table
from kmatrix.plan.variants import microcode, read_variant, settled
from kmatrix.plan.workloads import WorkloadSpec, WorkloadTable, workload_specs

_NAMED_TABLES: dict[str, type[BaseModel]] = {
    "kernels": KernelTable,
    "variants": VariantTable,
    "workload": WorkloadTable,
}


@dataclass
class _Variants:
    """The variants so far, in order, and the kernels that each applies to."""

    table: Table
    by_name: dict[str, Variant] = field(default_factory=dict)
    kernels: dict[str, frozenset[str]] = field(default_factory=dict)
    cells: int = 0

    def add(self, where: str, variant: Variant, kernels: frozenset[str]) -> None:
        if variant.name in self.by_name:
            raise BadInput(f"{where}: there is already a variant called {variant.name}", "Rename your own.")
        self.cells += len(kernels)
        if self.cells > MAX_CELLS:
            raise BadInput(
                f"{where}: more than {MAX_CELLS:,} cells, which is the limit", "Divide the matrix."
            )
        self.by_name[variant.name] = settled(where, variant, self.table)
        self.kernels[variant.name] = kernels


def load_matrix(path: Path) -> Matrix:
    """Raises BadInput, naming the file and the key at fault."""
    with blame(path):
        return _matrix(path.absolute(), read_text(path))


def _matrix(path: Path, text: str) -> Matrix:
    data = parse(text)
    for key, model in _NAMED_TABLES.items():
        if key in data:
            data[key] = undot(data[key], model.model_fields)
    _check_placement(data)
    file, folder = checked(MatrixFile, data), path.parent
    table = load_table(file.mitigation, taken=VariantTable.model_fields)
    if not file.kernels:
        raise BadInput("kernels is missing", 'Add [kernels.stock] with binary = "debian:linux-image-amd64".')
    for key in ("kernels", "variants", "hosts"):
        check_names(key, getattr(file, key))
    _check_once("hosts", file.hosts)
    kernels = {name: kernel_spec(name, given, folder) for name, given in file.kernels.items()}
    variants, analysis = _variants(file, list(data), table, folder)
    cells: list[MatrixCell] = []
    for name, kernel in kernels.items():
        if not (own := [v for v in variants.by_name.values() if name in variants.kernels[v.name]]):
            raise BadInput(f"kernels.{name}: no variant applies to it", "Add it to a variant's kernels.")
        cells += cells_of(kernel, own, table)
    if (boots := len(cells) * file.rounds) > BOOT_LIMIT:
        raise BadInput(f"rounds: that makes {boots:,} boots on a host, and the limit is {BOOT_LIMIT:,}")
    workloads = workload_specs(file.workloads, file.workload, folder, file.quick)
    return Matrix(
        path=path,
        text=_storable(text, file, kernels),
        seed=_seed(file, kernels) if file.seed is None else file.seed,
        rounds=file.rounds,
        quick=file.quick,
        hosts=tuple(file.hosts),
        launcher=_launcher(file.launcher, kernels, folder),
        cells=tuple(cells),
        builds=tuple({id(cell.build): cell.build for cell in cells if cell.build}.values()),
        workloads=workloads,
        analysis=replace(analysis, margin=_margin(file.margin), primary=_primary(file.primary, workloads)),
        settings=_settings(file.machine or MachineTable()),
        table=table,
    )


def _check_placement(data: Mapping[str, Any]) -> None:
    """In TOML a key belongs to the table above it, so `rounds` at the end of a file is in the last one."""
    tables: dict[str, tuple[object, Collection[str]]] = {
        key: (data.get(key), ()) for key in ("kernels", "variants", "axes", "machine", "sysctl")
    }
    for key, model in (_NAMED_TABLES | {"mitigation": Row}).items():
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


def _variants(
    file: MatrixFile, order: Sequence[str], table: Table, folder: Path
) -> tuple[_Variants, Analysis]:
    """`order` is that of the file's top-level keys, which says whether `[axes]` came first."""
    common = Variant(
        "default",
        sysctls=cmdline.sysctls("sysctl", file.sysctl),
        microcode=microcode("microcode", file.microcode, folder),
    )
    variants, every = _Variants(table), frozenset(file.kernels)
    axes = designs.combinations(file.axes, table)
    for key in order:
        for name, given in file.variants.items() if key == "variants" else ():
            kernels = every if given.kernels is None else _kernels(f"variants.{name}", given.kernels, every)
            variants.add(f"variants.{name}", read_variant(name, given, common, table, folder), kernels)
        for name, place in axes.items() if key == "axes" else ():
            variants.add("axes", replace(common, name=name, choices=place), every)
    if not variants.by_name:
        variants.add("kernels", common, every)
    baseline = file.baseline or next(iter(variants.by_name))
    kernel, _, name = baseline.rpartition("/")
    split = _add_split(file, name, common, variants)
    if name not in variants.by_name or ("/" in baseline and kernel not in variants.kernels[name]):
        cells = [f"{k}/{v}" for v in variants.by_name for k in file.kernels if k in variants.kernels[v]]
        hint = suggest(baseline[:200], cells if kernel or name in every else variants.by_name)
        raise BadInput(f"baseline: there is no {'cell' if kernel else 'variant'} {shown(baseline)}", hint)
    control = f"{name}-again" if file.control else ""
    if control:
        kernels = frozenset([kernel]) if kernel else variants.kernels[name]
        variants.add("control", replace(variants.by_name[name], name=control), kernels)
    return variants, Analysis(baseline=baseline, control=control, axes=axes, split=split)


def _kernels(where: str, names: Sequence[str], every: frozenset[str]) -> frozenset[str]:
    if not names:
        raise BadInput(f"{where}.kernels is empty", "Leave it out to mean every kernel.")
    for name in names:
        if name not in every:
            hint = suggest(name[:100], sorted(every))
            raise BadInput(f"{where}.kernels: there is no kernel {shown(name)}", hint)
    return frozenset(names)


def _add_split(file: MatrixFile, baseline: str, common: Variant, variants: _Variants) -> Split | None:
    """What is split is the baseline or, if that has its mitigations off, the first variant that has not."""
    if file.split is None:
        if file.split_among:
            raise BadInput("split_among needs split", 'Add split = "leave-one-out" or "one-at-a-time".')
        return None
    known = sorted(variants.by_name.values(), key=lambda variant: variant.name != baseline)
    full = next((v for v in known if v.choices.get(ALL) is not False and not v.compile_out), common)
    if full not in known:
        variants.add("split", full, frozenset(file.kernels))
    kernels = variants.kernels[full.name]
    split, added = designs.split(file.split, file.split_among, full, variants.table)
    for twin in known:
        if replace(twin, name=split.bare) in added and variants.kernels[twin.name] >= kernels:
            added = [variant for variant in added if variant.name != split.bare]
            split = replace(split, bare=twin.name)
            break
    for variant in added:
        try:
            variants.add(f"split ({variant.name})", variant, kernels)
        except BadInput as error:
            hint = f"The split makes it from {full.name}. Change that, or choose groups with split_among."
            raise BadInput(str(error), hint if "contradicts" in str(error) else error.hint) from None
    return split


def _storable(text: str, file: MatrixFile, kernels: Mapping[str, KernelSpec]) -> str:
    """Without any URL's credentials. Those of a source are known exactly, whatever characters they hold."""
    for name, table in file.kernels.items():
        if table.source:
            for spelt in (str, json.dumps, functools.partial(json.dumps, ensure_ascii=False)):
                text = text.replace(spelt(table.source), spelt(kernels[name].text))
    return without_credentials(text)


def _seed(file: MatrixFile, kernels: Mapping[str, KernelSpec]) -> int:
    """The same for two files that differ only in comments, spacing or line endings.

    It is published, so credentials stay out of it: guesses could be tested against it.
    """
    content = json.dumps(file.model_dump(exclude_unset=True), sort_keys=True, default=str)
    content = _storable(content, file, kernels)
    return int.from_bytes(hashlib.sha256(content.encode()).digest()[:4])


def _launcher(given: str | list[str], kernels: Mapping[str, KernelSpec], folder: Path) -> KernelSpec:
    if isinstance(given, str) and given in kernels:
        return kernels[given]
    try:
        return kernel_spec("launcher", KernelTable(binary=given), folder)
    except BadInput as error:
        message = str(error).replace("kernels.launcher.binary", "launcher", 1)
        raise BadInput(message, f"{error.hint} Or name one of the matrix's kernels.") from None


def _margin(given: float | str) -> float:
    percent = (
        re.fullmatch(r"\s*(\d{1,3}(?:[.,]\d{1,6})?)\s*%\s*", given, re.A) if isinstance(given, str) else None
    )
    margin = float(percent[1].replace(",", ".")) / 100 if percent else given
    if isinstance(margin, str) or not 0 < margin < MARGIN_LIMIT:
        raise BadInput(f"margin cannot be {shown(given)}", 'Write it as "2%" or 0.02: above 0 and below 50%.')
    return margin


def _primary(given: Sequence[str], workloads: Sequence[WorkloadSpec]) -> tuple[str, ...]:
    known = [f"{spec.name}/{metric}" for spec in workloads for metric in spec.workload.metrics]
    # One's own command can print metrics that nothing declares.
    unlisted = {spec.name for spec in workloads if not spec.workload.closed and not spec.table.metric}
    names = []
    for text in given:
        workload, _, metric = text.partition("/")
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
