"""What `kmatrix plan` prints."""

from typing import Any, NamedTuple

from kmatrix.formats.mitigations import ALL
from kmatrix.formats.text import words as wording
from kmatrix.formats.text.secrets import masked
from kmatrix.mitigations import switches
from kmatrix.plan.model import Build, Matrix, Variant
from kmatrix.plan.write import resets
from kmatrix.stats.sequential import FEWEST_ROUNDS


class Duration(NamedTuple):
    """In seconds, of the sweep on one host and of a `boot`. Without them, `source` says how to get them."""

    seconds: float | None = None
    boot: float = 0.0
    source: str = ""


_UNKNOWN = Duration(source="nothing has been timed")


def as_json(matrix: Matrix, duration: Duration = _UNKNOWN) -> dict[str, Any]:
    split = matrix.analysis.split
    return {
        "kernels": {cell.kernel.name: masked(cell.kernel.text) for cell in matrix.cells},
        "cells": [
            {"kernel": cell.kernel.name, "variant": cell.variant.name, "wishes": cell.variant.choices}
            for cell in matrix.cells
        ],
        "builds": [
            {"kernel": build.kernel.name, "variants": build.variants, "removed": build.removed}
            for build in matrix.builds
        ],
        "boots": matrix.boots,
        "rounds": matrix.rounds,
        "until": matrix.until or None,
        "budget": matrix.budget or None,
        "seconds": None if duration.seconds is None else round(duration.seconds),
        "seed": matrix.seed,
        "hosts": matrix.hosts,
        "workloads": [workload.name for workload in matrix.workloads],
        "baseline": matrix.analysis.baseline,
        "split": split
        and {"method": split.method, "full": split.full, "bare": split.bare, "parts": split.parts},
        "resets": [{"reason": why, "count": count} for why, count in resets.foreseen(matrix).most_common()],
    }


def sections(matrix: Matrix, duration: Duration = _UNKNOWN) -> dict[str, list[tuple[str, str]]]:
    """Under each title, rows of a label and a text."""
    cells: dict[str, list[str]] = {}
    for cell in matrix.cells:
        cells.setdefault(cell.kernel.name, []).append(cell.variant.name)
    kernels = {cell.kernel.name: cell.kernel for cell in matrix.cells}
    variants = {cell.variant.name: cell.variant for cell in matrix.cells}
    factors = [wording.counted(len(matrix.cells), "cell"), wording.counted(matrix.rounds, "round")]
    factors += [wording.counted(len(matrix.hosts), "host")] if matrix.hosts else []
    workloads = ", ".join(workload.name for workload in matrix.workloads)
    sweep = [
        (
            "boots",
            f"{'at most ' * bool(matrix.until or matrix.budget)}{matrix.boots:,} = {' x '.join(factors)}",
        ),
        *_ends(matrix),
        ("duration", _duration(matrix, duration)),
        *_split(matrix),
        *([("hosts", ", ".join(matrix.hosts))] if matrix.hosts else []),
        ("workloads", workloads + (" (quick sizes)" if matrix.quick else "")),
        *[("profile", "each workload runs a second time, under perf")] * matrix.workloads[0].workload.profile,
        ("baseline", matrix.analysis.baseline),
        ("launcher", matrix.launcher.text),
        ("resets", resets.describe(matrix)),
        ("seed", str(matrix.seed)),
    ]
    titled = {
        "Kernels": [(name, kernel.text) for name, kernel in kernels.items()],
        "Variants": [(name, _variant(variant, matrix)) for name, variant in variants.items()],
        "Cells": [(name, ", ".join(names)) for name, names in cells.items()],
        "Builds": [(build.kernel.name, _build(build)) for build in matrix.builds]
        or [("none", "every kernel is ready-made")],
        "Sweep": sweep,
    }
    return {title: [(label, masked(text)) for label, text in rows] for title, rows in titled.items()}


def _ends(matrix: Matrix) -> list[tuple[str, str]]:
    rows = []
    if matrix.until:
        what = ", ".join(matrix.analysis.primary[:5]) + " and more" * bool(matrix.analysis.primary[5:])
        text = f"each comparison of {what or 'a workload as a whole'} is slower, faster or the same"
        text += f", which takes {FEWEST_ROUNDS} rounds or more"
        if matrix.hosts:
            text += ". Each host decides that for itself alone; only a report of all can compare hosts"
        if matrix.rounds <= FEWEST_ROUNDS or len(matrix.cells) < 2:
            text = f"all rounds have run: to end early takes two cells and more than {FEWEST_ROUNDS} rounds"
        rows.append(("until", text))
    if matrix.budget:
        rows.append(("budget", f"{wording.duration(matrix.budget)}, ending on a whole round"))
    return rows


def _duration(matrix: Matrix, duration: Duration) -> str:
    if duration.seconds is None:
        return f"cannot be estimated: {duration.source}"
    one_round = duration.boot * len(matrix.cells)
    text = f"{'up to ' * bool(matrix.until)}about {wording.duration(duration.seconds)}"
    text += f"{' on each host' * bool(matrix.hosts)}, at {wording.duration(one_round)} a round"
    text += f", from {duration.source}"
    if matrix.budget and (room := int(matrix.budget / max(one_round, 1e-3))) < min(
        matrix.rounds, FEWEST_ROUNDS
    ):
        text += (
            f". The budget has room for {wording.counted(room, 'round')}, and a verdict takes {FEWEST_ROUNDS}"
        )
    return text


def _split(matrix: Matrix) -> list[tuple[str, str]]:
    if not (split := matrix.analysis.split):
        return []
    text = f"{split.method}; the machine skips the parts that do not apply to it, and so needs fewer boots"
    return [("split", text)]


def _variant(variant: Variant, matrix: Matrix) -> str:
    # On a kernel of today that inherits no parameters.
    words = switches.parameters(variant.choices, matrix.table, modern=True, given=variant.cmdline)
    parts = [
        " ".join(dict.fromkeys(words)) or "the kernel's own choices",
        "compiled out" * variant.compile_out,
        " ".join(variant.kconfig),
        *(f"sysctl {name}={value}" for name, value in variant.sysctls.items()),
        f"microcode {variant.microcode}" * bool(variant.microcode),
    ]
    return "; ".join(filter(None, parts))


def _build(build: Build) -> str:
    removed = build.removed[:1] if ALL in build.removed else build.removed
    without = f", without {', '.join(removed)} (-insecure)" if removed else ""
    return f"{build.kernel.config} configuration{without}, for {', '.join(build.variants)}"
