"""Reading the mitigation table: the rows of kernel-configs/mitigations.toml, and a matrix's own on top."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from kmatrix.formats.mitigations import ALL, AUTO, KNOWN, Bit, Choice, Cleared, Reading, Rule, Status
from kmatrix.host.errors import BadInput, suggest
from kmatrix.host.files import resource
from kmatrix.mitigations import cmdline
from kmatrix.mitigations.table import Attack, Cpus, Limit, Mitigation, Mitigations, Mode, Needs
from kmatrix.plan import parameters, spellings
from kmatrix.plan.document import Strict, check_names, checked, parse, shown

Symbol = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]
Symbols = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+(\|[A-Za-z0-9_]+)*$")]
Cve = Annotated[str, Field(pattern=r"^CVE-\d{4}-\d{4,}$")]
Text = Annotated[str, Field(min_length=1)]
Vendor = Literal["Intel", "AMD", ""]


class ReadingTable(Strict):
    """What a string of the kernel means."""

    text: Text = Field(description="How the string begins. The longest that fits is taken.")
    status: Status
    mode: str = ""
    vulnerable: bool | None = Field(None, description="By default, whether the status is off.")


class ExceptionTable(Strict):
    """What strings of the kernel mean when other evidence shows that they do not tell the truth."""

    texts: list[Text] = Field(min_length=1, description="How the strings begin.")
    when: dict[Text, Text] = Field(
        min_length=1,
        description='Patterns for a file, "flags" or "log:LABEL". The first that is there decides.',
    )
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
    flags: list[Text] = Field([], description="CPU flags, any of which shows that the register is there.")
    cpus: list[Text] = Field([], description="The signatures of the only CPUs that have it, with ? and *.")
    written_by: list[Symbol] = Field([], description="Kconfig options of kernels that write it at boot.")


class LimitTable(Strict):
    """Choices that only some CPUs can meet, or none."""

    choices: dict[str, list[Choice]] = Field(min_length=1, description="It takes one value of each of these.")
    unless: dict[str, list[Choice]] = Field({}, description="Any of these lifts it.")
    cpus: Cpus = Field(description="The CPUs that can meet them.")
    reason: Text
    if_code: str = Field("", description="It holds only for kernels whose code has this text.")
    unless_code: str = Field("", description="It holds only for kernels whose code lacks this text.")


class ModeTable(Strict):
    """A named way to mitigate."""

    cmdline: str = Field(description="The boot parameters that select it.")
    reads: list[Text] = Field([], description="How the kernel's string begins when it is active.")
    needs: list[Symbols] = Field([], description='Kconfig options that it needs. "A|B" is either.')
    implies: dict[str, bool] = Field({}, description="Other mitigations that it turns on or off.")
    code: str = Field("", description="A string that is in the code of each kernel that knows it.")


class MitigationTable(Strict):
    """One mitigation: its Kconfig names, its boot parameters and how to see it at run time."""

    title: str = ""
    attack: str = Field("", description="The attack that it stops, or that a feature allows.")
    cves: list[Cve] = Field([], description="That attack's numbers, such as CVE-2017-5754.")
    risk: str = Field("", description='Who could then do what, such as "a guest can crash its host".')
    hidden_with: str = Field("", description="A CPU flag with which its off exposes it, though covered.")
    kconfig: list[Symbol] = Field([], description="Kconfig options that compile_out removes.")
    needs: list[Symbols] = Field([], description='Kconfig options that it needs. "A|B" is either.')
    always_built: bool = Field(False, description="The qemu and metal configurations ask for its needs.")
    on: str | None = Field(None, description='The boot parameters for true; "" if it is on by default.')
    off: str | None = Field(None, description="The boot parameters for false.")
    launcher: str | None = Field(None, description="The launcher's boot parameters, in place of off.")
    also_off: list[Text] = Field([], description="Other parameters that switch it off.")
    off_suffix: str = Field("", description="A word that switches it off after a comma in any parameter.")
    modes: dict[str, ModeTable] = Field({}, description="Its named modes, by the kernel's own word.")
    file: str = Field("", description="Its file in /sys/devices/system/cpu/vulnerabilities.")
    parts: list[Text] = Field([], description="The labels of its parts, where it shares the file.")
    flags: list[Text] = Field([], description="CPU flags, any of which shows that it is on.")
    readings: list[ReadingTable] = Field([], description="Strings that the usual forms would misread.")
    exceptions: list[ExceptionTable] = Field([], description="Where other evidence overrules a string.")
    bits: list[BitTable] = Field([], description="Register bits that a boot must not inherit.")
    group: str = Field("", description="The group that a split counts it in.")
    joins: dict[str, list[Text]] = Field(
        {},
        description="Mitigations whose group is one part with its own, each with the strings that show it.",
    )
    part_of: str = Field("", description="The mitigation of which it is one form, with the same switch.")
    rests_on: str = Field("", description="The mitigation without which it cannot be on.")
    shared_with: list[str] = Field([], description="Mitigations that are one mechanism with it.")
    brings: list[str] = Field([], description="Mitigations that can be on because it is.")
    vendor: Vendor = Field("", description="The only vendor whose CPUs can have it on.")
    code: str = Field("", description="A string that is in the code of each kernel that knows it.")
    limits: list[LimitTable] = Field([], description="Choices that only some CPUs can meet, or none.")
    feature: bool = Field(False, description="A CPU feature, which `mitigations = false` leaves alone.")
    threads: bool = Field(False, description="It is on while a core runs more than one thread.")
    note: str = Field("", description="Said when a boot does not have it on as asked.")


@functools.cache
def _built_in() -> dict[str, Any]:
    return parse(resource("kernel-configs/mitigations.toml").read_text("utf-8"))


def load_table(own: Mapping[str, Any] | None = None, taken: Iterable[str] = ()) -> Mitigations:
    """`own` holds a matrix's `[mitigation.NAME]` tables. `taken` are words that cannot name a row."""
    rows, own = dict(_built_in()), own or {}
    check_names("mitigation", own)
    for name, row in own.items():
        if name in (ALL, *taken):
            raise BadInput(f"mitigation.{name}: a variant already has a key of that name", "Choose another.")
        rows[name] = _overlay(rows.get(name, {}), row)
    table = {name: checked(MitigationTable, row, f"mitigation.{name}") for name, row in rows.items()}
    for name in own:
        _check_row(name, table)
    return {name: _mitigation(name, row, own="off" in own.get(name, ())) for name, row in table.items()}


def _mitigation(name: str, row: MitigationTable, *, own: bool) -> Mitigation:
    launcher = row.off if row.launcher is None and not row.feature else row.launcher
    return Mitigation(
        rule=_rule(name, row),
        title=row.title,
        attack=Attack(row.attack, tuple(row.cves), row.risk, row.hidden_with),
        needs=_needs(row.needs),
        on=None if row.on is None else cmdline.split(row.on),
        off=None if row.off is None else cmdline.split(row.off),
        launcher=cmdline.split(launcher or ""),
        also_off=tuple(map(cmdline.split, row.also_off)),
        off_suffix=row.off_suffix,
        modes={
            word: Mode(cmdline.split(m.cmdline), _needs(m.needs), m.implies) for word, m in row.modes.items()
        },
        group=row.group,
        joins={other: tuple(texts) for other, texts in row.joins.items()},
        part_of=row.part_of,
        rests_on=row.rests_on,
        shared_with=tuple(row.shared_with),
        feature=row.feature,
        always_built=row.always_built,
        own=own,
        limits=tuple(_limits(name, row)),
    )


def _limits(name: str, row: MitigationTable) -> Iterator[Limit]:
    wanted: dict[str, tuple[Choice, ...]] = {name: (True, *row.modes)}
    if row.vendor:
        yield Limit(wanted, row.vendor, "no others have it")
    if row.code:
        yield Limit(wanted, "none", "the kernel does not know that mitigation", unless_code=row.code)
    for word, mode in row.modes.items():
        if mode.code:
            yield Limit({name: (word,)}, "none", "the kernel does not know that mode", unless_code=mode.code)
    for given in row.limits:
        choices, unless = ({k: tuple(v) for k, v in part.items()} for part in (given.choices, given.unless))
        yield Limit(choices, given.cpus, given.reason, unless, given.if_code, given.unless_code)


def _needs(texts: list[str]) -> Needs:
    return tuple(tuple(text.split("|")) for text in texts)


def _rule(name: str, row: MitigationTable) -> Rule:
    readings = [_reading(given.text, given, {}) for given in row.readings]
    readings += [_reading(text, given, given.when) for given in row.exceptions for text in given.texts]
    readings += [Reading(text, "on", word) for word, mode in row.modes.items() for text in mode.reads]
    return Rule(
        name,
        file=row.file,
        parts=tuple(row.parts),
        flags=tuple(row.flags),
        symbols=tuple(row.kconfig),
        readings=tuple(readings),
        part_of_all=row.off is not None and not row.feature,
        brings=(*row.brings, *row.shared_with),
        note=row.note,
        bits=tuple(map(_bit, row.bits)),
        threads=row.threads,
    )


def _reading(text: str, given: ReadingTable | ExceptionTable, when: dict[str, str]) -> Reading:
    vulnerable = given.status == "off" if given.vulnerable is None else given.vulnerable
    return Reading(text, given.status, given.mode, vulnerable, when)


def _bit(given: BitTable) -> Bit:
    return Bit(
        hex(given.msr),
        given.bit,
        given.meaning,
        given.cleared,
        wrong_if=tuple(given.wrong_if),
        unless_mode=tuple(given.unless_mode),
        unless_part=tuple(given.unless_part),
        flags=tuple(given.flags),
        cpus=tuple(given.cpus),
        written_by=tuple(given.written_by),
    )


def _overlay(base: Any, own: Any, key: str = "") -> Any:
    """Tables are merged and readings and bits are added, ahead of the others. All else is replaced."""
    if isinstance(base, dict) and isinstance(own, dict):
        merged = {name: _overlay(base.get(name), value, name) for name, value in own.items()}
        return base | merged
    if (
        key in ("readings", "reads", "bits", "exceptions")
        and isinstance(base, list)
        and isinstance(own, list)
    ):
        return own + base
    return own


def _check_row(name: str, table: Mapping[str, MitigationTable]) -> None:
    row, key = table[name], f"mitigation.{name}"
    if not (row.file or row.flags or row.kconfig or row.threads):
        hint = f"Give its file in /sys/devices/system/cpu/vulnerabilities. {suggest(name, _built_in())}"
        raise BadInput(f"{key} has no file, flags or kconfig, so no boot could show it", hint)
    for setting in ("on", "off", "launcher"):
        parameters.checked(f"{key}.{setting}", getattr(row, setting) or "")
    for text in row.also_off:
        parameters.checked(f"{key}.also_off", text)
    if row.group:
        check_names(f"{key}.group", [row.group])
    for symbol in (*row.kconfig, *row.needs, *(need for mode in row.modes.values() for need in mode.needs)):
        if symbol.startswith("CONFIG_"):
            raise BadInput(f"{key}: write {symbol} without CONFIG_")
    others = [*row.shared_with, *row.joins, *row.brings, *filter(None, (row.part_of, row.rests_on))]
    for word, mode in row.modes.items():
        if word in (AUTO, "on", "off", "true", "false") or not re.fullmatch(r"[\w,.+-]{1,32}", word, re.A):
            raise BadInput(f"{key}.modes: {shown(word)} cannot name a mode", "Use the kernel's own word.")
        parameters.checked(f"{key}.modes.{word}.cmdline", mode.cmdline)
        if not row.file or not (mode.reads or any(reading.mode == word for reading in row.readings)):
            hint = 'Give the row a file and the mode its string: reads = ["Mitigation: ..."].'
            raise BadInput(f"{key}.modes.{word} could not be verified", hint)
        others += mode.implies
    for limit in row.limits:
        for other, values in (*limit.choices.items(), *limit.unless.items()):
            others += [other] if other != name else []
            for value in values if other in table else ():
                if value not in (True, False, AUTO, *table[other].modes):
                    raise BadInput(f"{key}.limits: {other} cannot be {shown(value)}")
    for other in others:
        if other not in table or other == name:
            raise BadInput(f"{key}: {shown(other)} is not another mitigation", suggest(other, table))


def nearest(word: str, table: Mitigations, others: Iterable[str] = ()) -> str:
    """A hint for an unknown key. People also know a mitigation by its sysfs file or its boot parameter."""
    plain = word.lower().replace("-", "_")
    for name, row in table.items():
        if plain in (name, row.rule.file, *row.keys) and not row.part_of:
            return f"Did you mean {name}?"
    return suggest(word[:100], [*others, ALL, *table])


def read_choice(
    where: str, name: str, value: object, table: Mitigations, other_keys: Iterable[str] = ()
) -> Choice:
    if name != ALL and name not in table:
        raise BadInput(f"{where}.{name}: unknown key", nearest(name, table, other_keys))
    modes = [] if name == ALL else [AUTO, *table[name].modes]
    value = spellings.choice(value, modes)
    if isinstance(value, bool) or (isinstance(value, str) and value in modes):
        return value
    hint = suggest(value[:100], modes) if isinstance(value, str) and len(modes) > 1 else ""
    choices = ", ".join(["true", "false", *map(shown, modes)])
    raise BadInput(f"{where}.{name} cannot be {shown(value)}", f"{hint} It takes {choices}.".strip())
