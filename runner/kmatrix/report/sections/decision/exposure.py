"""Which attacks a faster variant is open to. That goes by what its boots showed, and not by its name."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from kmatrix.formats.mitigations import ALL, State
from kmatrix.host.errors import BadInput
from kmatrix.mitigations.switches import switched_off
from kmatrix.mitigations.table import Attack, Mitigations
from kmatrix.plan.document import parse
from kmatrix.plan.table import load_table
from kmatrix.report.answers import Answer, Results
from kmatrix.report.questions import Cost, Pair, Weights
from kmatrix.report.samples import Samples
from kmatrix.report.sections.document import Block, Bullets, Paragraph
from kmatrix.report.wording import listed
from kmatrix.results.history import RecordedBoot

# Of more attacks than this, a finding only gives the names.
_MOST_BESIDE = 3


class Exposure(NamedTuple):
    """`described` are the mitigations whose attack the text gives with its CVEs, and `deferred` the rest."""

    text: str = ""
    described: tuple[str, ...] = ()
    deferred: tuple[str, ...] = ()


def table_of(samples: Samples) -> Mitigations:
    """Today's, so that old images get its words too, with the rows that the matrices brought."""
    table = dict(load_table())
    for text in dict.fromkeys(history.plan.matrix for history in samples.histories):
        # A mask over a secret, or a stricter release, may leave a stored matrix unreadable.
        with contextlib.suppress(BadInput):
            if isinstance(own := parse(text).get("mitigation"), dict):
                table |= {name: row for name, row in load_table(own).items() if name in own}
    return table


class Exposures:
    def __init__(self, results: Results) -> None:
        self._results, self.table = results, table_of(results.samples)
        verified = results.samples.verified()
        self._states = {key: boots[0].states for key, boots in verified.items()}
        self._hidden = {key: self._opened_unseen(boots[0]) for key, boots in verified.items()}
        self._affected = {
            (cpu, name)
            for (cpu, _), states in self._states.items()
            for name, state in states.items()
            if state.vulnerable or state.status == "on"
        }

    def _opened_unseen(self, boot: RecordedBoot) -> set[str]:
        """A sweep runs no guests, but the host that keeps the variant may."""
        flags = boot.facts.cpu_flags if boot.facts else ()
        rows = {name: row for name, row in self.table.items() if row.attack.hidden_with in flags}
        off = switched_off({}, rows, modern=True, given=boot.cell.parameters)
        covered = (name for name in rows if name in boot.states and boot.states[name].status == "covered")
        return {name for name in covered if name in off or (ALL in off and rows[name].part_of_all)}

    def attack(self, name: str) -> Attack:
        row = self.table.get(name)
        if row and row.attack.name:
            return row.attack
        flaw = self._results.samples.flaws.get(name, name)
        return Attack(f"the flaw {flaw}", (), "the mitigation table does not say who could use it")

    def _named(self, name: str) -> str:
        attack = self.attack(name)
        return f"{attack.name} ({', '.join(attack.cves)})" if attack.cves else attack.name

    def _in_full(self, name: str) -> str:
        return ": ".join(filter(None, (self._named(name), self.attack(name).risk)))

    def _openness(self, cpu: str, name: str, state: State) -> float:
        row = self.table.get(name)
        if row and row.part_of:
            return 0
        if row and row.feature:
            return state.status == "on"
        if state.status == "on":
            return state.vulnerable / 2
        return state.status == "off" or (state.status == "absent" and (cpu, name) in self._affected)

    def opened(self, weights: Weights, cpu: str) -> tuple[list[str], list[str]]:
        """What the cells of negative weight are open to and the others not, and the other way round."""
        if any(not self._states.get((cpu, cell)) for cell in weights):
            return [], []
        sums: dict[str, float] = {}
        for cell, weight in weights.items():
            for name, state in self._states[cpu, cell].items():
                openness = name in self._hidden[cpu, cell] or self._openness(cpu, name, state)
                sums[name] = sums.get(name, 0) + weight * openness
        names = [*(name for name in self.table if name in sums), *sorted(sums.keys() - self.table.keys())]
        return [n for n in names if sums[n] < -1e-9], [n for n in names if sums[n] > 1e-9]

    def beside(self, question: Pair | Cost, cpu: str) -> Exposure:
        sides: tuple[object, ...] = ("Switching it off", "Having it on")
        if isinstance(question, Pair):
            cells = question.baseline, question.cell
            sides = tuple(f"The variant {c.variant}" if question.same_kernel else c for c in cells)
        elif question.kind == "total":
            sides = ("Switching all off", "Having all on")
        opened = self.opened(question.weights, cpu)
        parts = [self._exposes(side, names) for side, names in zip(sides, opened, strict=True) if names]
        if not parts:
            return Exposure(" ".join(self._otherwise(question.weights, cpu)))
        described, deferred = sum((p.described for p in parts), ()), sum((p.deferred for p in parts), ())
        return Exposure(" ".join(part.text for part in parts), described, deferred)

    def _exposes(self, side: object, names: list[str]) -> Exposure:
        first, *others = names
        text = f"{side} exposes {self._in_full(first)}."
        if len(names) > _MOST_BESIDE:
            more = listed((self.attack(name).name for name in others), 3)
            return Exposure(f"{text} It also exposes {more}, as listed below.", (first,), tuple(others))
        more = f" It also exposes {listed(map(self._named, others))}." if others else ""
        return Exposure(text + more, tuple(names))

    def _otherwise(self, weights: Weights, cpu: str) -> Iterator[str]:
        """Where a switch opened nothing, since it was needless or only changed a mode."""
        cells = [self._states.get((cpu, cell), {}) for cell in weights]
        for name in (name for name in cells[0] if all(name in states for states in cells)):
            if name in self.table and self.table[name].part_of:
                continue
            seen = Counter[tuple[str, str]]()
            for states, weight in zip(cells, weights.values(), strict=True):
                seen[states[name].status, states[name].mode] += round(weight * 1e6)
            differing = [state for state, weight in seen.items() if weight]
            statuses = {status for status, _ in differing}
            if statuses == {"on", "not affected"}:
                yield f"The kernel takes this CPU to be unaffected by {self._named(name)}."
            elif statuses == {"on"}:
                modes = listed(mode or "on" for _, mode in differing)
                yield f"The modes {modes} need not protect alike against {self._in_full(name)}."

    def everywhere(self) -> list[str]:
        """What the kernel calls vulnerable in every cell."""
        each = [[n for n, state in states.items() if state.vulnerable] for states in self._states.values()]
        return [name for name in each[0] if all(name in names for names in each)] if each else []

    def anywhere(self, between_kernels: bool = True) -> list[str]:
        """What one side of some comparison is open to, and the other not."""
        results = self._results
        pairs = (a for a in results.judged if between_kernels or a.question.same_kernel)
        answers: list[Answer[Pair] | Answer[Cost]] = [*pairs, *results.costs] if self._states else []
        asked = dict.fromkeys((answer.question, answer.measure.cpu) for answer in answers)
        found = {n for question, cpu in asked for side in self.opened(question.weights, cpu) for n in side}
        return [*(name for name in self.table if name in found), *sorted(found - self.table.keys())]

    def never_safe(self) -> str:
        """A variant that exposes nothing more than the baseline is not safe for that."""
        if names := self.everywhere():
            return f"No variant is safe: all are open to {listed(self.attack(n).name for n in names)}."
        return ""

    def section(self, told: Collection[Exposure], everything: bool) -> Iterator[Block]:
        """By default, only if the findings have not `told` it all."""
        names = list(dict.fromkeys([*self.anywhere(everything), *(n for one in told for n in one.deferred)]))
        if everything or set(names).difference(*(one.described for one in told)):
            yield from self._list(names)
        if everything and (common := [name for name in self.everywhere() if name not in names]):
            yield Paragraph("Every variant, the baseline too, is open to these:")
            yield from self._list(common, switched=False)
        if everything and any(self._states.values()):
            yield Paragraph("An attack that a kernel does not know of is not listed, so none is proven safe.")

    def _list(self, names: Iterable[str], switched: bool = True) -> Iterator[Block]:
        def line(name: str) -> str:
            state = "on" if name in self.table and self.table[name].feature else "off"
            return f"{name} {state} exposes {self._in_full(name)}." if switched else f"{self._in_full(name)}."

        if lines := list(map(line, names)):
            yield Bullets(lines)
