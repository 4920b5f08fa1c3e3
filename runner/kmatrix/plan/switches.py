"""From wishes to Kconfig lines, boot parameters and run-time rules, by way of the mitigation table."""

import itertools
from collections.abc import Collection, Mapping, Sequence

from kmatrix.formats.mitigations import ALL, AUTO, Bit, Choice, Reading, Rule
from kmatrix.host.errors import BadInput
from kmatrix.plan import cmdline
from kmatrix.plan.choices import complete, said, switch_of
from kmatrix.plan.kernel_spec import FRAGMENTS, KCONFIG_LINE
from kmatrix.plan.model import Build, Variant
from kmatrix.plan.table import Row, Table

# The menu that holds the others. Any kernel that has it also understands `mitigations=off`.
UMBRELLA = ("CPU_MITIGATIONS", "SPECULATION_MITIGATIONS")
# kmatrix's own configurations start from nothing and have to ask for these. The rest follow by default.
_ALWAYS = ("pti", "retpoline")


def symbols(table: Table) -> tuple[str, ...]:
    """Every Kconfig symbol that the table names, without CONFIG_."""
    names = list(UMBRELLA)
    for row in table.values():
        names += row.kconfig
        choices: list[Choice] = [True, *row.modes]
        names += [name for choice in choices for need in row.needed(choice) for name in need]
    return tuple(dict.fromkeys(names))


def rules(table: Table) -> tuple[Rule, ...]:
    return tuple(
        Rule(
            name,
            file=row.file,
            parts=tuple(row.parts),
            flags=tuple(row.flags),
            symbols=tuple(row.kconfig),
            readings=_readings(row),
            part_of_all=row.part_of_all,
            brings=(*row.brings, *row.shared_with),
            note=row.note,
            bits=tuple(
                Bit(
                    hex(b.msr),
                    b.bit,
                    b.meaning,
                    b.cleared,
                    tuple(b.wrong_if),
                    tuple(b.unless_mode),
                    tuple(b.unless_part),
                )
                for b in row.bits
            ),
            threads=row.threads,
        )
        for name, row in table.items()
    )


def _readings(row: Row) -> tuple[Reading, ...]:
    listed = [
        Reading(r.text, r.status, r.mode, r.status == "off" if r.vulnerable is None else r.vulnerable)
        for r in row.readings
    ]
    return (*listed, *(Reading(text, "on", name) for name, mode in row.modes.items() for text in mode.reads))


def options_of(lines: Sequence[str]) -> dict[str, str]:
    """What checked Kconfig lines set, by symbol."""
    matches = filter(None, map(KCONFIG_LINE.fullmatch, lines))
    return {match[1] or match[3]: match[2] or "n" for match in matches}


def removed_by(variant: Variant, table: Table) -> tuple[str, ...]:
    """What `compile_out` removes. `mitigations` is among them only where nothing at all is to stay."""
    if not variant.compile_out:
        return ()
    choices = variant.choices
    rows = {name: row for name, row in table.items() if not row.feature}
    kept = [name for name in rows if choices.get(name)]
    part_of_all = choices.get(ALL) is False
    # A wish for "auto" needs nothing by itself, yet the kernel has to keep what it would choose from.
    needs = [rows[name].needed(True if choices[name] == AUTO else choices[name]) for name in kept]
    needed = {symbol for need in needs for names in need for symbol in names}
    spared = {other for name in kept for other in switch_of(name, table)}
    removed = [
        name
        for name, row in rows.items()
        if choices.get(name, choices.get(row.part_of)) is False
        or (part_of_all and name not in choices and name not in spared and needed.isdisjoint(row.kconfig))
    ]
    return (ALL, *removed) if part_of_all and not kept else tuple(removed)


def removed_symbols(removed: Sequence[str], table: Table) -> dict[str, str]:
    """Each symbol that has to be off, with the mitigation that it belongs to."""
    return {s: name for name in removed for s in (UMBRELLA if name == ALL else table[name].kconfig)}


def kconfig_for(build: Build, table: Table, symbols: Collection[str]) -> list[tuple[str, str]]:
    """The mitigations' lines and the variant's own `kconfig`, each with where it was asked for.

    `symbols` are those of the tree at hand. On kmatrix's own configurations, the lines do not depend on
    wishes that are applied at boot, so that changing those compiles nothing.
    """
    where = f"variants.{build.variants[0]}"
    given = options_of((*build.kernel.kconfig, *build.kconfig))
    lines = {
        symbol: ("n", f"{where}.{name}")
        for symbol, name in removed_symbols(build.removed, table).items()
        if symbol in symbols
    }
    wanted: list[tuple[list[list[str]], str]] = []
    own = build.kernel.config in FRAGMENTS
    if own and ALL not in build.removed and all(given.get(symbol) != "n" for symbol in UMBRELLA):
        needs = [need for name in _ALWAYS for need in table[name].needed(True)]
        wanted.append(([list(UMBRELLA), *needs], "kernel-configs/mitigations.toml"))
    for variant, name, choice in build.wanted:
        needs = [] if name == ALL else table[name].needed(choice)
        for need in needs:
            if not any(symbol in symbols for symbol in need):
                raise _lacking(
                    f"variants.{variant}", name, choice, f"{build.kernel.name} has no option", need
                )
        if not own or (name != ALL and table[name].on is None):
            wanted.append(([list(UMBRELLA), *needs], f"variants.{variant}.{name}"))
    for needs, source in wanted:
        for symbol in (symbol for need in needs for symbol in need if symbol in symbols):
            if symbol not in given:
                lines.setdefault(symbol, ("y", source))
    result = [(f"CONFIG_{symbol}={value}", source) for symbol, (value, source) in lines.items()]
    return result + [(line, f"{where}.kconfig") for line in build.kconfig]


def _lacking(where: str, name: str, choice: Choice, cause: str, need: Sequence[str]) -> BadInput:
    options = " or ".join(f"CONFIG_{symbol}" for symbol in need)
    hint = "Leave that kernel out with the variant's `kernels`, or use one that has the option."
    return BadInput(f"{where}: {said(name, choice)} cannot be met: the kernel {cause} {options}", hint)


def parameters_for(
    variant: Variant, table: Table, config: Mapping[str, str] | None, inherited: Sequence[str] = ()
) -> tuple[str, ...]:
    """The boot parameters of a cell. `config` is the kernel's, by symbol, or None where it is unknown.

    `inherited` is the command line that the kernel is normally booted with. The result includes it, but for
    what the variant overrides and what would break the sweep.
    """
    if config is not None:
        _check_config(variant, table, config)
    choices = dict(variant.choices)
    overridden = {cmdline.key(word) for word in variant.cmdline}
    for name, row in table.items():
        if name in choices or (ALL in choices and row.part_of_all):
            overridden |= row.keys
    if ALL in choices:
        overridden.add(ALL)
    # What follows "--" is for the host's init.
    inherited = list(itertools.takewhile(lambda word: word != "--", inherited))
    kept = [word for word in inherited if cmdline.key(word) not in overridden and not cmdline.reserved(word)]
    wanted = [name for name, row in table.items() if choices.get(name) and row.part_of_all]
    if wanted and any(cmdline.plain(word) == f"{ALL}=off" for word in kept):
        # It would override the wish on some kernels, so it becomes single switches too.
        kept = [word for word in kept if cmdline.key(word) != ALL]
        choices[ALL] = False
        choices = complete(f"variants.{variant.name}", choices, table)
    if choices.get("smt") is True:
        kept = [word.replace(",nosmt", "") for word in kept]
    modern = config is not None and any(symbol in config for symbol in UMBRELLA)
    own = _switches(choices, table, modern)
    words = (*(word for word in kept if word not in own), *own, *(w for w in variant.cmdline if w not in own))
    cmdline.check_length(f"variants.{variant.name}", words)
    return words


def preview(variant: Variant, table: Table) -> tuple[str, ...]:
    """The variant's parameters on a kernel of today that inherits none."""
    return tuple(dict.fromkeys((*_switches(variant.choices, table, modern=True), *variant.cmdline)))


def _switches(choices: Mapping[str, Choice], table: Table, modern: bool) -> tuple[str, ...]:
    """`modern` says that the kernel is known to understand `mitigations=off`."""
    part_of_all = choices.get(ALL) is False
    whole = part_of_all and not any(choices.get(name) for name, row in table.items() if row.part_of_all)
    words = [f"{ALL}=off"] if whole else [f"{ALL}=auto"] if choices.get(ALL) else []
    named = [name for name in table if name in choices]
    for name, row in table.items():
        sharing = [other for other in named if (table[other].part_of or other) == (row.part_of or name)]
        # Of rows with one switch, the most exact wish sets it: a mode, then the narrower row.
        exact = max(sharing, key=lambda other: _exactness(choices[other], table[other]), default=None)
        if exact == name:
            words += row.parameters(choices[name])
        elif not exact and part_of_all and row.part_of_all and (row.own or not (whole and modern)):
            words += row.parameters(False)
    return tuple(dict.fromkeys(words))


def _exactness(choice: Choice, row: Row) -> tuple[bool, bool, bool]:
    return isinstance(choice, str) and choice != AUTO, choice != AUTO, bool(row.part_of)


def _check_config(variant: Variant, table: Table, config: Mapping[str, str]) -> None:
    where = f"variants.{variant.name}"
    for name, choice in variant.choices.items():
        if choice == AUTO or (name != ALL and table[name].feature):
            continue
        if choice and config.get(UMBRELLA[0]) == "n":
            raise _lacking(where, name, choice, "was built without", UMBRELLA[:1])
        if name == ALL:
            continue
        row = table[name]
        for need in row.needed(choice):
            if not any(config.get(symbol) == "y" for symbol in need):
                raise _lacking(where, name, choice, "was built without", need)
        if not choice and row.off is None and any(config.get(symbol) == "y" for symbol in row.kconfig):
            hint = "It has no boot parameter. Use compile_out = true, on a kernel that is built from source."
            raise BadInput(f"{where}: {said(name, choice)} cannot be met: it is compiled in", hint)
