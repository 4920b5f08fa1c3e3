"""Warnings that a difference between two cells may have another cause than the one asked about."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from kmatrix.formats.mitigations import ALL
from kmatrix.formats.plan import Split
from kmatrix.formats.records import Facts
from kmatrix.plan.table import load_table
from kmatrix.report.answers import Results
from kmatrix.report.questions import Pair
from kmatrix.report.samples import CellName, active, first_name
from kmatrix.report.wording import listed
from kmatrix.results.history import RecordedBoot

Boots = Sequence[RecordedBoot]
Traits = dict[str, Callable[[Facts], str]]

_LINKER = re.compile(r", (?=GNU (?:ld|gold)|(?:\w+ )?LLD|mold)")
# With a distribution's revision, as in 12.2.0-14, but not the 12 or 4.9 in a program's name.
_VERSION = re.compile(r"(?<![\w.+~-])\d+\.\d+[\w.~-]*")


def _tool(banner: str, kinds: Sequence[str]) -> str:
    """Its kind and version. One program goes by many names, such as gcc-12 and x86_64-linux-gnu-gcc."""
    kind, versions = next((kind for kind in kinds if kind in banner), ""), _VERSION.findall(banner)
    fullest = [v for v in versions if not any(other != v and other.startswith(v) for other in versions)]
    return " ".join([kind, *sorted(set(fullest))]) if kind and versions else banner


@functools.cache
def _toolchain(banner: str) -> tuple[str, str]:
    compiler, *linker = _LINKER.split(banner, maxsplit=1)
    return _tool(compiler, ("clang", "gcc")), _tool("".join(linker), ("LLD", "gold", "mold", "ld"))


_BUILD: Traits = {
    "version": lambda facts: re.split(r"[^\d.]", facts.release)[0],
    "compiler": lambda facts: _toolchain(facts.compiler)[0],
    "linker": lambda facts: _toolchain(facts.compiler)[1],
    "configuration": lambda facts: facts.config_sha256,
}
_MACHINE: Traits = {
    "microcode": lambda facts: facts.microcode,
    "clocksource": lambda facts: facts.clocksource,
    "CPU count": lambda facts: str(facts.cpus_online or ""),
    "governor": lambda facts: facts.governor,
    "turbo": lambda facts: {True: "on", False: "off", None: ""}[facts.turbo],
}


@functools.cache
def _changing_threads() -> set[str]:
    """The mitigations that change the number of CPUs by their nature."""
    return {name for name, row in load_table().items() if row.threads}


@functools.cache
def _switches() -> dict[str, str]:
    """For a mitigation that is one form of another, that other one."""
    return {name: row.part_of for name, row in load_table().items() if row.part_of}


def _on_same_switches(asked: set[str]) -> set[str]:
    """To ask for a mitigation or for one form of it is to ask about both."""
    wholes = {_switches().get(name, name) for name in asked}
    return wholes | {name for name, whole in _switches().items() if whole in wholes}


def _seen(boots: Boots, trait: Callable[[Facts], str]) -> list[str]:
    return sorted({trait(recorded.facts) for recorded in boots if recorded.facts} - {""})


def _differing(one: Boots, other: Boots, traits: Traits) -> dict[str, str]:
    seen = {name: (_seen(one, trait), _seen(other, trait)) for name, trait in traits.items()}
    return {
        name: f"{name} ({' or '.join(a)} against {' or '.join(b)})"
        for name, (a, b) in seen.items()
        if a and b and a != b
    }


def _changed(one: Boots, other: Boots) -> set[str]:
    a, b = ({item for recorded in boots for item in active(recorded).items()} for boots in (one, other))
    return {name for name, _ in a ^ b}


def _build_differences(one: Boots, other: Boots) -> list[str]:
    found = list(_differing(one, other, _BUILD))
    configurations = {boots[0].cell.info.config_sha256 for boots in (one, other)} - {""}
    return list(dict.fromkeys(found + ["configuration"] * (len(configurations) > 1)))


def _parts(results: Results, known: set[tuple[str, frozenset[CellName]]]) -> Iterator[tuple[str, Pair]]:
    """A split's parts are pairs of cells too, though not always with the baseline."""
    for cpu, cost in dict.fromkeys((answer.measure.cpu, answer.question) for answer in results.costs):
        if cost.kind == "part" and (cpu, frozenset(cost.weights)) not in known:
            yield cpu, Pair(*sorted(cost.weights, key=cost.weights.__getitem__, reverse=True))


def other_causes(results: Results) -> Iterator[str]:
    verified = results.samples.verified()
    compared = dict.fromkeys((answer.measure.cpu, answer.question) for answer in results.judged)
    compared |= dict.fromkeys(_parts(results, {(cpu, frozenset(pair.weights)) for cpu, pair in compared}))
    notes: dict[str, list[Pair]] = {}
    kernels: dict[tuple[str, str], list[str]] = {}
    builds_differ = False
    for cpu, pair in compared:
        one, other = verified.get((cpu, pair.cell), []), verified.get((cpu, pair.baseline), [])
        if not pair.same_kernel:
            images = {boots[0].cell.info.image_sha256 for boots in (one, other) if boots}
            builds_differ |= not (one and other) or len(images) > 1
            ways = kernels.setdefault((pair.cell.kernel, pair.baseline.kernel), [])
            ways += _build_differences(one, other) if one and other else ["version or build"]
            if one and other and pair.cell.variant == pair.baseline.variant and _changed(one, other):
                ways.append(f"what was active ({listed(sorted(_changed(one, other)))})")
        elif one and other:
            builds_differ |= one[0].cell.info.image_sha256 != other[0].cell.info.image_sha256
        if one and other and not pair.same_kernel and not results.index.together(*pair.weights):
            for note in _other_parameters(one[0], other[0]):
                notes.setdefault(note, []).append(pair)
        for note in _notes(pair, one, other, results.is_control(pair), results.analysis.split):
            notes.setdefault(note, []).append(pair)
    yield from (f"{note}: {listed(pairs, 1)}" for note, pairs in notes.items())
    for (kernel, baseline), ways in kernels.items():
        if ways:
            yield (
                f"the kernels {kernel} and {baseline} differ in {listed(ways)}, so a difference between "
                "them proves nothing about any one mitigation"
            )
    if builds_differ and results.samples.clock == "time":
        yield "two builds can differ by a few percent from code layout alone, which no interval here includes"
    yield from _unsteady(verified)
    yield from _same_mitigations(verified, results.analysis.control)


def _other_parameters(one: RecordedBoot, other: RecordedBoot) -> Iterator[str]:
    """Within one sweep a variant's name means one thing. Two sweeps need not agree on it."""
    a, b = (" ".join(recorded.cell.parameters) or "none" for recorded in (one, other))
    if one.cell.variant == other.cell.variant and a != b:
        yield f"there is also a difference in boot parameters ({a} against {b})"


def _notes(pair: Pair, one: Boots, other: Boots, control: bool, split: Split | None) -> Iterator[str]:
    if not pair.same_kernel and pair.cell.variant != pair.baseline.variant:
        yield "the kernel version changes together with the variant, and the two cannot be told apart"
    if not (one and other):
        return
    a, b = one[0].cell.choices, other[0].cell.choices
    asked = {name for name in a | b if a.get(name) != b.get(name)}
    machine = _differing(one, other, _MACHINE)
    if asked & _changing_threads():
        machine.pop("CPU count", None)
    if machine:
        yield f"there is also a difference in {listed(machine.values())}"
    if not pair.same_kernel:
        return
    if build := _build_differences(one, other):
        yield f"these variants are separate builds, which differ in {listed(build)}"
    along = _changed(one, other) - _on_same_switches(asked)
    for group, members in split.members.items() if split else ():
        # A part is meant to switch its whole group.
        if split and split.parts[group] in (pair.cell.variant, pair.baseline.variant):
            along -= set(members)
    if along and (control or ALL not in asked):
        names = listed((f'"{name}"' for name in sorted(along)), 12)
        yield f"a switch also changed the state of {names}, so the cost is not that of one mitigation"


def _unsteady(verified: dict[tuple[str, CellName], list[RecordedBoot]]) -> Iterator[str]:
    """A cell should be the same thing on each of its boots."""
    for name, trait in {**_BUILD, **_MACHINE}.items():
        mixed = {cell: seen for (_, cell), boots in verified.items() if len(seen := _seen(boots, trait)) > 1}
        if mixed:
            values = listed(value[:40] for seen in mixed.values() for value in seen)
            yield f"the {name} varied ({values}) between the boots of {listed(mixed, 2)}"
    for (_, cell), boots in verified.items():
        if changed := {name for recorded in boots[1:] for name in _changed(boots[:1], [recorded])}:
            yield f"{listed(sorted(changed))} varied between the boots of {cell}"


def _same_mitigations(
    verified: dict[tuple[str, CellName], list[RecordedBoot]], control: str
) -> Iterator[str]:
    alike: dict[object, list[CellName]] = {}
    for (cpu, cell), boots in verified.items():
        if first_name(cell.variant) != control and boots[0].states:
            state = frozenset(itertools.chain.from_iterable(active(recorded).items() for recorded in boots))
            alike.setdefault((cpu, cell.kernel, state), []).append(cell)
    for cells in (cells for cells in alike.values() if len(cells) > 1):
        yield (
            f"{listed(cells)} had the same mitigations active, so a difference between them is not a "
            "mitigation's cost"
        )
