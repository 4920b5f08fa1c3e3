"""A `[variants.NAME]` table, checked for what it asks and for contradictions within it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kmatrix.formats.mitigations import ALL, AUTO
from kmatrix.host.errors import BadInput
from kmatrix.plan import cmdline, switches
from kmatrix.plan.choices import complete, read_choice, said, switch_of
from kmatrix.plan.kernel_spec import debian_package, kconfig_line
from kmatrix.plan.keys import VariantTable
from kmatrix.plan.model import Variant
from kmatrix.plan.paths import existing_path
from kmatrix.plan.table import Table


def read_variant(name: str, given: VariantTable, common: Variant, table: Table, folder: Path) -> Variant:
    """`common` holds what the matrix sets for all variants. The result is not yet `settled`."""
    where = f"variants.{name}"
    own_microcode = microcode(f"{where}.microcode", given.microcode or "", folder)
    return Variant(
        name,
        choices={
            key: read_choice(where, key, value, table, VariantTable.model_fields)
            for key, value in (given.model_extra or {}).items()
        },
        compile_out=given.compile_out,
        cmdline=cmdline.checked(f"{where}.cmdline", given.cmdline),
        kconfig=tuple(kconfig_line(f"{where}.kconfig", line) for line in given.kconfig),
        sysctls=common.sysctls | cmdline.sysctls(f"{where}.sysctl", given.sysctl),
        microcode=common.microcode if given.microcode is None else own_microcode,
    )


def microcode(where: str, text: str, folder: Path) -> str:
    if not text or debian_package(text):
        return text
    hint = 'Use "debian:intel-microcode", "debian:amd64-microcode", or a path from the matrix file.'
    return str(existing_path(where, text, folder, hint))


def settled(where: str, variant: Variant, table: Table) -> Variant:
    """The variant with all that its wishes entail. Raises BadInput if it contradicts itself."""
    variant = replace(variant, choices=complete(where, variant.choices, table))
    _check_cmdline(where, variant, table)
    _check_repeats(where, variant.kconfig)
    check_kconfig(where, "kconfig", variant.kconfig, variant, table)
    removed = switches.removed_symbols(switches.removed_by(variant, table), table)
    for name, choice in variant.choices.items():
        needs = [] if name == ALL else table[name].needed(choice)
        if lost := next((symbol for need in needs for symbol in need if symbol in removed), ""):
            message = f"{where}: {said(name, choice)} contradicts compile_out with {removed[lost]} = false"
            raise BadInput(message, f"It needs CONFIG_{lost}.")
    if variant.compile_out and not removed:
        hint = "It removes the mitigations that are false and have a Kconfig option, such as pti = false."
        raise BadInput(f"{where}.compile_out: there is nothing to remove", hint)
    switches.parameters_for(variant, table, None)
    return variant


def _check_cmdline(where: str, variant: Variant, table: Table) -> None:
    choices = variant.choices
    own = set(map(cmdline.plain, switches.parameters_for(replace(variant, cmdline=()), table, None)))
    wanted = [name for name, row in table.items() if choices.get(name) and row.part_of_all]
    for word in variant.cmdline:
        key, plain = cmdline.key(word), cmdline.plain(word)
        rows = [name for name, row in table.items() if key in row.keys]
        says_off = any(plain in table[name].ways_off for name in rows)
        if key == ALL:
            opposed = wanted if plain == f"{ALL}=off" else []
            opposed = opposed + ([ALL] if ALL in choices and choices[ALL] == (plain == f"{ALL}=off") else [])
        elif plain in own or (key == "dis_ucode_ldr" and not variant.microcode):
            continue
        elif key == "dis_ucode_ldr":
            raise BadInput(f'{where}: microcode contradicts cmdline "{word}"', "Remove one of them.")
        elif sharing := [other for name in rows for other in switch_of(name, table) if other in choices]:
            agreed = says_off and not any(choices[other] for other in sharing)
            opposed = [] if agreed else sharing
        elif says_off:
            opposed = [name for name in wanted if table[name].rests_on in rows and choices[name] != AUTO]
        else:
            opposed = (
                [ALL] if choices.get(ALL) is False and any(table[name].part_of_all for name in rows) else []
            )
        opposed = opposed or [
            name
            for name, value in _implied(plain, rows, table).items()
            if choices.get(name, AUTO) != AUTO and bool(choices[name]) != value
        ]
        if opposed:
            hint = "Say it once, with the mitigation's own key, so that each boot can be verified."
            raise BadInput(
                f'{where}: {said(opposed[0], choices[opposed[0]])} contradicts cmdline "{word}"', hint
            )


def _implied(word: str, rows: Sequence[str], table: Table) -> dict[str, bool]:
    """What a parameter of these rows also turns on or off, as `mitigations=auto,nosmt` does with SMT."""
    value = word.partition("=")[2]
    modes = [table[name].modes[value] for name in rows if value in table[name].modes]
    implied = {name: on for mode in modes for name, on in mode.implies.items()}
    return implied | ({"smt": False} if "nosmt" in value.split(",")[1:] else {})


def _check_repeats(where: str, lines: Sequence[str]) -> None:
    last = switches.options_of(lines)
    for line in lines:
        for symbol, value in switches.options_of([line]).items():
            if value != last[symbol]:
                raise BadInput(f"{where}.kconfig: {line} contradicts CONFIG_{symbol}={last[symbol]}")


def check_kconfig(where: str, key: str, lines: Sequence[str], variant: Variant, table: Table) -> None:
    """`lines` are Kconfig lines that the variant will be built with, given under `key`."""
    options = switches.options_of(lines)
    removed = switches.removed_symbols(switches.removed_by(variant, table), table)
    for symbol, value in options.items():
        if value != "n" and symbol in removed:
            raise BadInput(f"{where}: compile_out contradicts {key} CONFIG_{symbol}={value}")
        for name, choice in variant.choices.items():
            row = table.get(name)
            needs = [s for need in row.needed(choice) for s in need] if row else []
            needs += switches.UMBRELLA if choice not in (False, AUTO) and not (row and row.feature) else ()
            compiled_in = row and not choice and row.off is None and symbol in row.kconfig
            if (value == "n" and symbol in needs) or (value != "n" and compiled_in):
                raise BadInput(f"{where}: {said(name, choice)} contradicts {key} CONFIG_{symbol}={value}")
