"""What it takes to run a variant every day, and to go back."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kmatrix.formats.mitigations import ALL
from kmatrix.formats.plan import Cell
from kmatrix.mitigations import cmdline
from kmatrix.mitigations.options import UMBRELLA
from kmatrix.mitigations.table import Mitigations
from kmatrix.report.answers import Results
from kmatrix.report.public import PublicSamples
from kmatrix.report.samples import CellName
from kmatrix.report.sections.document import Block, Grid, GridRow
from kmatrix.report.wording import listed
from kmatrix.results.history import RecordedBoot

_MOST = 8
# The variants of axes are their combinations, and the findings have named each switch.
_MOST_OF_AXES = 1

_HOW = {
    "boot": "Put the boot parameters into GRUB_CMDLINE_LINUX in /etc/default/grub, in place of any for the "
    "same mitigations, then run update-grub and reboot. To undo it, restore that line and do the same.",
    "sysctl": "Sysctls go into a file in /etc/sysctl.d. To undo them, delete it and reboot.",
    "build": "No boot parameter replaces a build: kmatrix deb packages it, or says that it needs "
    "none. To undo it, boot the distribution's kernel and purge the package.",
    "microcode": "Microcode comes from the firmware or the distribution's package. Note the version that you "
    "have, to install it again.",
}


def _compiled_out(cell: Cell, table: Mitigations) -> list[str]:
    """What the variant wanted off, and its build has none of."""
    options = cell.info.options
    if not cell.info.compiled or options is None:
        return []
    symbols = {ALL: UMBRELLA} | {name: row.kconfig for name, row in table.items()}
    unwanted = (name for name, choice in cell.choices.items() if choice is False)
    built = {name: [options[s] for s in symbols.get(name, ()) if s in options] for name in unwanted}
    return [name for name, values in built.items() if values and "y" not in values]


def _needs(
    boot: RecordedBoot, siblings: Sequence[Cell], table: Mitigations, inherited: set[str]
) -> dict[str, str]:
    """By the keys of `_HOW`. `siblings` are all cells of its kernel."""
    cell, needs = boot.cell, {}
    words = " ".join(word for word in cell.parameters if word not in inherited)
    needs["boot"] = f"boot with {words}" if words else "boot with no parameter for a mitigation"
    if cell.sysctls:
        needs["sysctl"] = "set " + ", ".join(f"{key}={value}" for key, value in cell.sysctls.items())
    if removed := _compiled_out(cell, table):
        needs["build"] = f"use its own build, which has {listed(removed, len(removed))} compiled out"
    elif cell.info.compiled and any(other.info.image_sha256 != cell.info.image_sha256 for other in siblings):
        needs["build"] = "use its own build"
    if boot.facts and any(other.microcode for other in siblings):
        needs["microcode"] = f"load microcode {boot.facts.microcode or 'as in the matrix'}"
    return needs


def _inherited(cells: Sequence[Cell], table: Mitigations) -> set[str]:
    """A host's own kernel is booted with that host's command line, which needs no adding."""
    info = cells[0].info
    if info.compiled or info.origin.get("source", "").partition(":")[0] not in ("host", "installed"):
        return set()
    switches = {ALL, *(key for row in table.values() for key in row.keys)}
    common = set.intersection(*(set(cell.parameters) for cell in cells)) if len(cells) > 1 else set()
    return {word for word in common if cmdline.key(word) not in switches}


def _best_first(results: Results, cells: Sequence[CellName]) -> list[CellName]:
    """By each variant's proven gain over the first, which the primary metrics decide if there are any."""
    gains: dict[str, Counter[bool]] = {cell.variant: Counter() for cell in cells}
    for answer in results.judged:
        pair = answer.question
        if answer.found and pair.same_kernel and not results.only_shows_noise(answer.measure):
            gain = gains.get(pair.cell.variant, Counter())
            gain[results.is_primary(answer.measure)] -= round(1000 * answer.estimate.effect)
    return sorted(cells, key=lambda cell: (-gains[cell.variant][True], -gains[cell.variant][False]))


def section(results: Results, table: Mitigations, everything: bool) -> Iterator[Block]:
    """Only a variant that verified is known to do what its name says."""
    samples = results.samples
    # Neither tells which variant is worth keeping.
    if samples.clock == "instructions" or samples.compare == "kernels":
        return
    boots = {
        cell: own[0] for (_, cell), own in samples.verified().items() if not samples.is_control_cell(cell)
    }
    kernels: dict[str, list[Cell]] = {}
    for cell in (cell for history in samples.histories for cell in history.plan.cells):
        kernels.setdefault(cell.kernel, []).append(cell)
    if all(len({cell.variant for cell in own}) < 2 for own in kernels.values()) and not everything:
        return
    inherited = {kernel: _inherited(cells, table) for kernel, cells in kernels.items()}
    variants: dict[str, dict[str, list[CellName]]] = {}
    kinds: dict[str, set[str]] = {}
    for name in _best_first(results, [cell for cell in samples.cells if cell in boots]):
        needs = _needs(boots[name], kernels[name.kernel], table, inherited[name.kernel])
        partly = isinstance(samples, PublicSamples) and name in samples.with_private_settings
        text = "; ".join([*needs.values(), *["it also has settings that are left out"] * partly])
        variants.setdefault(name.variant, {}).setdefault(text, []).append(name)
        kinds.setdefault(name.variant, set()).update(needs)
    shown = list(variants)[: None if everything else _MOST_OF_AXES if results.analysis.axes else _MOST]
    rows = [
        GridRow([variant if len(variants[variant]) == 1 else listed(cells, 2), text])
        for variant in shown
        for text, cells in variants[variant].items()
    ]
    if rows:
        used = {kind for variant in shown for kind in kinds[variant]}
        yield Grid("", (), rows, note=" ".join(text for kind, text in _HOW.items() if kind in used))
