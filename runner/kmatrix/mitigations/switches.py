"""From choices to boot parameters, and how those go with the parameters of a user or a host."""

from collections.abc import Mapping, Sequence

from kmatrix.formats.mitigations import ALL, AUTO, Choice
from kmatrix.mitigations import cmdline
from kmatrix.mitigations.choices import Choices, Contradiction, complete, said
from kmatrix.mitigations.options import UMBRELLA
from kmatrix.mitigations.table import Mitigation, Mitigations, Words, switch_of

_ALL_OFF = f"{ALL}=off"


def knows_all_off(config: Mapping[str, str] | None) -> bool:
    """Whether a kernel with this configuration is sure to understand `mitigations=off`."""
    return config is not None and any(symbol in config for symbol in UMBRELLA)


def positions(choices: Choices, table: Mitigations, *, modern: bool) -> dict[str, Choice]:
    """The switches that are set at boot, and how. `modern` is what `knows_all_off` says of the kernel."""
    all_off = choices.get(ALL) is False
    whole = all_off and not _wanted(choices, table)
    result: dict[str, Choice] = {ALL: choices[ALL]} if whole or choices.get(ALL) else {}
    named = [name for name in table if name in choices]
    for name, row in table.items():
        sharing = [other for other in named if (table[other].part_of or other) == (row.part_of or name)]
        # Of rows with one switch, the most exact choice sets it: a mode, then the narrower row.
        exact = max(sharing, key=lambda other: _exactness(choices[other], table[other]), default=None)
        if exact == name:
            result[name] = choices[name]
        elif not exact and all_off and row.part_of_all and (row.own or not (whole and modern)):
            result[name] = False
    return result


def _wanted(choices: Choices, table: Mitigations) -> list[str]:
    """Those that are asked for, and that `mitigations=off` would switch off."""
    return [name for name, row in table.items() if choices.get(name) and row.part_of_all]


def _exactness(choice: Choice, row: Mitigation) -> tuple[bool, bool, bool]:
    return isinstance(choice, str) and choice != AUTO, choice != AUTO, bool(row.part_of)


def parameters(
    choices: Choices, table: Mitigations, *, modern: bool, given: Words = (), inherited: Sequence[str] = ()
) -> Words:
    """The parameters that a kernel is normally booted with, then the switches, then the user's `given` ones.

    What the choices or the user override is dropped from the `inherited`.
    """
    overridden = {cmdline.key(word) for word in given} | ({ALL} & choices.keys())
    for name, row in table.items():
        if name in choices or (ALL in choices and row.part_of_all):
            overridden |= row.keys
    kept = [word for word in inherited if cmdline.key(word) not in overridden]
    if _wanted(choices, table) and _ALL_OFF in map(cmdline.plain, kept):
        # It would override the choice on some kernels, so it becomes single switches too.
        kept = [word for word in kept if cmdline.key(word) != ALL]
        choices = complete({**choices, ALL: False}, table)
    for name, row in table.items():
        if row.off_suffix and choices.get(name) is True:
            kept = [word.replace(f",{row.off_suffix}", "") for word in kept]
    own: dict[str, None] = {}
    for name, choice in positions(choices, table, modern=modern).items():
        words = [f"{ALL}=auto" if choice else _ALL_OFF] if name == ALL else table[name].parameters(choice)
        own |= dict.fromkeys(words)
    return (*(word for word in kept if word not in own), *own, *(word for word in given if word not in own))


def switched_off(choices: Choices, table: Mitigations, *, modern: bool, given: Words) -> set[str]:
    """The rows that are switched off at boot, by a choice or by the user's `given` parameters.

    `mitigations` is among them where the kernel is told to switch all off.
    """
    off = {name for name, choice in positions(choices, table, modern=modern).items() if choice is False}
    used = {table[name].off for name in off - {ALL}}
    words = set(map(cmdline.plain, given))
    rows = {n for n, row in table.items() if any(way in used or words >= set(way) for way in row.ways_off)}
    return rows | ({ALL} if ALL in off or _ALL_OFF in words else set())


def check_given(given: Words, choices: Choices, table: Mitigations) -> None:
    """Whether the user's own parameters agree with the choices."""
    own = set(map(cmdline.plain, parameters(choices, table, modern=False)))
    for word in given:
        plain = cmdline.plain(word)
        if plain in own and cmdline.key(word) != ALL:
            continue
        if opposed := _opposed(plain, choices, table):
            hint = "Say it once, with the mitigation's own key, so that each boot can be verified."
            raise Contradiction(f'{said(opposed[0], choices[opposed[0]])} contradicts cmdline "{word}"', hint)


def _opposed(word: str, choices: Choices, table: Mitigations) -> list[str]:
    """The choices that a parameter goes against."""
    key, wanted = cmdline.key(word), _wanted(choices, table)
    rows = [name for name, row in table.items() if key in row.keys]
    says_off = any(word in map(cmdline.plain, way) for name in rows for way in table[name].ways_off)
    if key == ALL:
        opposed = wanted if word == _ALL_OFF else []
        opposed += [ALL] if choices.get(ALL) == (word == _ALL_OFF) else []
    elif sharing := [other for name in rows for other in switch_of(name, table) if other in choices]:
        opposed = [] if says_off and not any(choices[other] for other in sharing) else sharing
    elif says_off:
        opposed = [name for name in wanted if table[name].rests_on in rows and choices[name] != AUTO]
    else:
        opposed = [ALL] if choices.get(ALL) is False and any(table[name].part_of_all for name in rows) else []
    return opposed or [
        name
        for name, value in _implied(word, rows, table).items()
        if choices.get(name, AUTO) != AUTO and bool(choices[name]) != value
    ]


def _implied(word: str, rows: Sequence[str], table: Mitigations) -> dict[str, bool]:
    """What a parameter of these rows also turns on or off, by its mode or by a word after a comma."""
    value = word.partition("=")[2]
    modes = [table[name].modes[value] for name in rows if value in table[name].modes]
    implied = {name: on for mode in modes for name, on in mode.implies.items()}
    suffixes = set(value.split(",")[1:]) - {""}
    return implied | {name: False for name, row in table.items() if row.off_suffix in suffixes}
