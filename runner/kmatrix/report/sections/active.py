"""Which mitigations were active in each cell, and what each was left vulnerable to."""

from collections.abc import Callable, Iterator

from kmatrix.formats.text.words import counted
from kmatrix.report.samples import Samples, active
from kmatrix.report.sections.document import Block, Grid, GridRow, Log, facts
from kmatrix.report.wording import distinct
from kmatrix.results.history import RecordedBoot

_NONE = {
    "active": "nothing",
    "left vulnerable": "nothing that this kernel reports, which is no proof of safety",
}


def _on(recorded: RecordedBoot) -> list[str]:
    return [f"{name} ({mode})" if mode else name for name, mode in active(recorded).items()]


def vulnerable(recorded: RecordedBoot, samples: Samples) -> list[str]:
    """The flaws by the kernel's names for them, also any that the mitigation table does not know."""
    files = recorded.facts.vulnerabilities if recorded.facts else {}
    found = [samples.flaws.get(name, name) for name, state in recorded.states.items() if state.vulnerable]
    found += [name for name, text in files.items() if text.startswith("Vulnerable")]
    return list(dict.fromkeys(found))


def _by_cell(samples: Samples) -> dict[str, list[RecordedBoot]]:
    verified, rank = samples.verified(), {cell: place for place, cell in enumerate(samples.cells)}
    several = len({cpu for cpu, _ in verified}) > 1
    return {
        f"{cell} on {cpu}" if several else str(cell): verified[cpu, cell]
        for cpu, cell in sorted(verified, key=lambda key: (key[0], rank[key[1]]))
    }


def variants(samples: Samples) -> Iterator[Block]:
    cells = _by_cell(samples)
    every = [recorded for boots in cells.values() for recorded in boots]
    lists: dict[str, Callable[[RecordedBoot], list[str]]] = {
        "active": _on,
        "left vulnerable": lambda recorded: vulnerable(recorded, samples),
    }
    always = {
        label: sorted(set.intersection(*(set(names(recorded)) for recorded in every)))
        if len(cells) > 1
        else []
        for label, names in lists.items()
    }
    if any(always.values()):
        yield facts("In every cell", {label: ", ".join(names) for label, names in always.items()})
    for name, boots in cells.items():
        told = {"parameters": distinct(" ".join(recorded.cell.parameters) or "none" for recorded in boots)}
        told["sysctls"] = " ".join(f"{key}={value}" for key, value in boots[0].cell.sysctls.items())
        for label, names in lists.items():
            own = ([n for n in names(recorded) if n not in always[label]] for recorded in boots)
            common = ["those of every cell"] * bool(always[label])
            told[label] = distinct(", ".join([*common, *more]) or _NONE[label] for more in own)
        if not any((one.facts and one.facts.vulnerabilities) or vulnerable(one, samples) for one in boots):
            told["left vulnerable"] = "unknown, since this kernel does not say"
        yield facts(f"{name} ({counted(len(boots), 'verified boot')})", told)


def states(samples: Samples) -> Iterator[Block]:
    """Each mitigation in each cell, and then the kernel's own words."""
    cells = _by_cell(samples)
    names = dict.fromkeys(name for boots in cells.values() for recorded in boots for name in recorded.states)

    def state(name: str, boots: list[RecordedBoot]) -> str:
        found = (recorded.states[name] for recorded in boots if name in recorded.states)
        return distinct(f"{s.status} ({s.mode})" if s.mode else s.status for s in found)

    kernels: dict[str, list[list[RecordedBoot]]] = {}
    for name, boots in cells.items() if names else ():
        cell = boots[0].cell
        kernels.setdefault(f"Kernel {cell.kernel}{name.removeprefix(cell.name)}", []).append(boots)
    for caption, columns in kernels.items():
        rows = [GridRow([name, *(state(name, boots) for boots in columns)]) for name in names]
        yield Grid(caption, ("", *(boots[0].cell.variant for boots in columns)), rows)
    for name, boots in cells.items():
        seen = [recorded.facts for recorded in boots if recorded.facts]
        lines = [f"{file}: {text}" for one in seen for file, text in one.vulnerabilities.items()]
        yield Log(f"What {name} said of itself", "\n".join([seen[0].cmdline, "", *dict.fromkeys(lines)]))
