"""The mitigation table: the rows of kernel-configs/mitigations.toml, and a matrix's own on top."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field, PrivateAttr

from kmatrix.formats.mitigations import ALL, AUTO, KNOWN, Choice, Cleared, Status
from kmatrix.host.errors import BadInput, suggest
from kmatrix.host.resources import resource
from kmatrix.plan import cmdline
from kmatrix.plan.document import Strict, check_names, checked, parse, shown

Symbol = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]
Symbols = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+(\|[A-Za-z0-9_]+)*$")]
Text = Annotated[str, Field(min_length=1)]


class ReadingTable(Strict):
    """What a string of the kernel means."""

    text: Text = Field(description="How the string begins. The longest that fits is taken.")
    status: Status
    mode: str = ""
    vulnerable: bool | None = Field(None, description="By default, whether the status is off.")


class BitTable(Strict):
    """A bit of a model-specific register that the mitigation uses, and that outlives kexec."""

    msr: int = Field(ge=0, lt=2**32, description="The register's number, such as 0x48.")
    bit: int = Field(ge=0, lt=64)
    meaning: Text = Field(description='What holds while it is set, such as "IBRS is on".')
    cleared: Cleared = Field("never", description="When the launcher puts it back to 0.")
    wrong_if: list[Status] = Field(list(KNOWN), description="The states in which a set bit was inherited.")
    unless_mode: list[Text] = Field([], description="The modes that set it. * stands for any text.")
    unless_part: list[Text] = Field([], description="The parts of a shared line that say that it is set.")


class Mode(Strict):
    """A named way to mitigate."""

    cmdline: str = Field(description="The boot parameters that select it.")
    reads: list[Text] = Field([], description="How the kernel's string begins when it is active.")
    needs: list[Symbols] = Field([], description='Kconfig options that it needs. "A|B" is either.')
    implies: dict[str, bool] = Field({}, description="Other mitigations that it turns on or off.")


class Row(Strict):
    """One mitigation: its Kconfig names, its boot parameters and how to see it at run time."""

    title: str = ""
    kconfig: list[Symbol] = Field([], description="Kconfig options that compile_out removes.")
    needs: list[Symbols] = Field([], description='Kconfig options that it needs. "A|B" is either.')
    on: str | None = Field(None, description='The boot parameters for true; "" if it is on by default.')
    off: str | None = Field(None, description="The boot parameters for false.")
    also_off: list[Text] = Field([], description="Other parameters that switch it off.")
    modes: dict[str, Mode] = Field({}, description="Its named modes, by the kernel's own word.")
    file: str = Field("", description="Its file in /sys/devices/system/cpu/vulnerabilities.")
    parts: list[Text] = Field([], description="The labels of its parts, where it shares the file.")
    flags: list[Text] = Field([], description="CPU flags, any of which shows that it is on.")
    readings: list[ReadingTable] = Field([], description="Strings that the usual forms would misread.")
    bits: list[BitTable] = Field([], description="Register bits that a boot must not inherit.")
    group: str = Field("", description="The group that a split counts it in.")
    part_of: str = Field("", description="The mitigation of which it is one form, with the same switch.")
    rests_on: str = Field("", description="The mitigation without which it cannot be on.")
    shared_with: list[str] = Field([], description="Mitigations that are one mechanism with it.")
    brings: list[str] = Field([], description="Mitigations that can be on because it is.")
    feature: bool = Field(False, description="A CPU feature, which `mitigations = false` leaves alone.")
    threads: bool = Field(False, description="It is on while a core runs more than one thread.")
    note: str = Field("", description="Said when a boot does not have it on as wished.")
    _own: bool = PrivateAttr(False)

    @property
    def own(self) -> bool:
        """The matrix brought its switch, so `mitigations=off` cannot be trusted to cover it."""
        return self._own

    @property
    def part_of_all(self) -> bool:
        """Whether `mitigations = false` switches it off at boot."""
        return self.off is not None and not self.feature

    def parameters(self, choice: Choice) -> tuple[str, ...]:
        if isinstance(choice, str):
            return () if choice == AUTO else cmdline.split(self.modes[choice].cmdline)
        return cmdline.split((self.on if choice else self.off) or "")

    @functools.cached_property
    def ways_off(self) -> set[str]:
        return {
            cmdline.plain(word) for text in (self.off or "", *self.also_off) for word in cmdline.split(text)
        }

    @functools.cached_property
    def keys(self) -> set[str]:
        """The names of all boot parameters that bear on it."""
        texts = [self.on or "", self.off or "", *self.also_off, *(m.cmdline for m in self.modes.values())]
        return {cmdline.key(word) for text in texts for word in cmdline.split(text)}

    def needed(self, choice: Choice) -> list[list[str]]:
        """For each Kconfig option that the wish needs, the names that it has had."""
        if choice in (False, AUTO):
            return []
        needs = self.needs + (self.modes[choice].needs if isinstance(choice, str) else [])
        return [need.split("|") for need in needs]


Table = Mapping[str, Row]


@functools.cache
def _built_in() -> dict[str, Any]:
    return parse(resource("kernel-configs/mitigations.toml").read_text("utf-8"))


def load_table(own: Mapping[str, Any] | None = None, taken: Iterable[str] = ()) -> Table:
    """`own` holds a matrix's `[mitigation.NAME]` tables. `taken` are words that cannot name a row."""
    rows, own = dict(_built_in()), own or {}
    check_names("mitigation", own)
    for name, row in own.items():
        if name in (ALL, *taken):
            raise BadInput(f"mitigation.{name}: a variant already has a key of that name", "Choose another.")
        rows[name] = _overlay(rows.get(name, {}), row)
    table = {name: checked(Row, row, f"mitigation.{name}") for name, row in rows.items()}
    for name, row in own.items():
        table[name]._own = "off" in row
        _check_row(name, table)
    return table


def _overlay(base: Any, own: Any, key: str = "") -> Any:
    """Tables are merged and readings are added, ahead of the others. All else is replaced."""
    if isinstance(base, dict) and isinstance(own, dict):
        merged = {name: _overlay(base.get(name), value, name) for name, value in own.items()}
        return base | merged
    if key in ("readings", "reads") and isinstance(base, list) and isinstance(own, list):
        return own + base
    return own


def _check_row(name: str, table: Table) -> None:
    row, key = table[name], f"mitigation.{name}"
    if not (row.file or row.flags or row.kconfig or row.threads):
        hint = f"Give its file in /sys/devices/system/cpu/vulnerabilities. {suggest(name, _built_in())}"
        raise BadInput(f"{key} has no file, flags or kconfig, so no boot could show it", hint)
    for setting in ("on", "off"):
        cmdline.checked(f"{key}.{setting}", getattr(row, setting) or "")
    for text in row.also_off:
        cmdline.checked(f"{key}.also_off", text)
    if row.group:
        check_names(f"{key}.group", [row.group])
    for symbol in (*row.kconfig, *row.needs, *(need for mode in row.modes.values() for need in mode.needs)):
        if symbol.startswith("CONFIG_"):
            raise BadInput(f"{key}: write {symbol} without CONFIG_")
    others = [*row.shared_with, *row.brings, *filter(None, (row.part_of, row.rests_on))]
    for word, mode in row.modes.items():
        if word in (AUTO, "on", "off", "true", "false") or not re.fullmatch(r"[\w,.+-]{1,32}", word, re.A):
            raise BadInput(f"{key}.modes: {shown(word)} cannot name a mode", "Use the kernel's own word.")
        cmdline.checked(f"{key}.modes.{word}.cmdline", mode.cmdline)
        if not row.file or not (mode.reads or any(reading.mode == word for reading in row.readings)):
            hint = 'Give the row a file and the mode its string: reads = ["Mitigation: ..."].'
            raise BadInput(f"{key}.modes.{word} could not be verified", hint)
        others += mode.implies
    for other in others:
        if other not in table or other == name:
            raise BadInput(f"{key}: {shown(other)} is not another mitigation", suggest(other, table))


def nearest(word: str, table: Table, others: Iterable[str] = ()) -> str:
    """A hint for an unknown key. People also know a mitigation by its sysfs file or its boot parameter."""
    plain = word.lower().replace("-", "_")
    for name, row in table.items():
        if plain in (name, row.file, *row.keys) and not row.part_of:
            return f"Did you mean {name}?"
    return suggest(word[:100], [*others, ALL, *table])
