"""The rows of the mitigation table. docs/mitigations.md explains their keys."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from kmatrix.formats.mitigations import AUTO, Choice, Rule
from kmatrix.mitigations import cmdline

Words = tuple[str, ...]
# For each Kconfig option that is needed, the names that it has had.
Needs = tuple[tuple[str, ...], ...]


Cpus = Literal["Intel", "AMD", "without IBPB", "affected", "none"]


@dataclass(frozen=True)
class Limit:
    """Only these `cpus` can meet a variant that has one of the `choices` for each name, and none in `unless`.

    With `if_code` or `unless_code` that is so only for kernels whose code has, or lacks, that text.
    """

    choices: Mapping[str, tuple[Choice, ...]]
    cpus: Cpus
    reason: str
    unless: Mapping[str, tuple[Choice, ...]] = field(default_factory=dict)
    if_code: str = ""
    unless_code: str = ""


@dataclass(frozen=True)
class Mode:
    parameters: Words
    needs: Needs
    implies: Mapping[str, bool]


@dataclass(frozen=True)
class Attack:
    """`risk` says who could do what. On a CPU with the flag `hidden_with`, it is open once it is switched
    off, even where the kernel calls it covered."""

    name: str
    cves: tuple[str, ...]
    risk: str
    hidden_with: str = ""


@dataclass(frozen=True)
class Mitigation:
    """`rule` is how a boot shows it. `on` and `off` are None where no boot parameter does that.

    `own` says that the matrix brought its switch, so `mitigations=off` cannot be trusted to cover it.
    """

    rule: Rule
    title: str
    attack: Attack
    needs: Needs
    on: Words | None
    off: Words | None
    launcher: Words
    also_off: tuple[Words, ...]
    off_suffix: str
    modes: Mapping[str, Mode]
    group: str
    joins: Mapping[str, tuple[str, ...]]
    part_of: str
    rests_on: str
    shared_with: tuple[str, ...]
    feature: bool
    always_built: bool
    own: bool
    limits: tuple[Limit, ...]

    @property
    def kconfig(self) -> tuple[str, ...]:
        return self.rule.symbols

    @property
    def part_of_all(self) -> bool:
        return self.rule.part_of_all

    @property
    def threads(self) -> bool:
        return self.rule.threads

    @property
    def ways_off(self) -> tuple[Words, ...]:
        return tuple(filter(None, (self.off, *self.also_off)))

    @functools.cached_property
    def keys(self) -> set[str]:
        """The names of all boot parameters that bear on it."""
        ways = (self.on or (), *self.ways_off, *(mode.parameters for mode in self.modes.values()))
        return {cmdline.key(word) for words in ways for word in words}

    def parameters(self, choice: Choice) -> Words:
        if isinstance(choice, str):
            return () if choice == AUTO else self.modes[choice].parameters
        return (self.on if choice else self.off) or ()

    def needed(self, choice: Choice) -> Needs:
        if choice in (False, AUTO):
            return ()
        return self.needs + (self.modes[choice].needs if isinstance(choice, str) else ())


Mitigations = Mapping[str, Mitigation]


def rules(table: Mitigations) -> tuple[Rule, ...]:
    return tuple(row.rule for row in table.values())


def switch_of(name: str, table: Mitigations) -> list[str]:
    """The rows that share one boot parameter with this one, itself among them."""
    whole = table[name].part_of or name
    return [other for other, row in table.items() if whole in (other, row.part_of)]


def groups(table: Mitigations) -> dict[str, list[str]]:
    """The mitigations that have a boot switch, with coupled ones together."""
    result: dict[str, list[str]] = {}
    for name, row in table.items():
        if row.part_of_all:
            result.setdefault(row.group or name, []).append(name)
    return result
