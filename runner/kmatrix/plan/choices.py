"""A variant's wishes: read, completed with what they entail, and checked against one another."""

from collections.abc import Iterable, Mapping

from kmatrix.formats.mitigations import ALL, AUTO, Choice
from kmatrix.host.errors import BadInput, suggest
from kmatrix.plan.document import shown
from kmatrix.plan.table import Table, nearest

_SPELLINGS = {"on": True, "true": True, "off": False, "false": False}


def read_choice(where: str, name: str, value: object, table: Table, other_keys: Iterable[str] = ()) -> Choice:
    if name != ALL and name not in table:
        raise BadInput(f"{where}.{name}: unknown key", nearest(name, table, other_keys))
    modes = [] if name == ALL else [AUTO, *table[name].modes]
    if isinstance(value, str):
        word = value if value in modes else value.lower().replace(" ", "")
        value = _SPELLINGS.get(word, word if word in modes else value)
    if isinstance(value, bool) or (isinstance(value, str) and value in modes):
        return value
    hint = suggest(value[:100], modes) if isinstance(value, str) and len(modes) > 1 else ""
    choices = ", ".join(["true", "false", *map(shown, modes)])
    raise BadInput(f"{where}.{name} cannot be {shown(value)}", f"{hint} It takes {choices}.".strip())


def said(name: str, choice: Choice) -> str:
    return f"{name} = {shown(choice)}"


def complete(where: str, choices: Mapping[str, Choice], table: Table) -> dict[str, Choice]:
    """The wishes with all that they entail, in the table's order. Raises BadInput where two contradict."""
    result = dict(choices)
    reasons = {name: said(name, choice) for name, choice in choices.items()}

    def contradiction(one: str, other: str, hint: str) -> BadInput:
        return BadInput(f"{where}: {reasons[one]} contradicts {reasons[other]}", hint)

    def entail(name: str, choice: Choice, source: str) -> None:
        if result.get(name, AUTO) == AUTO:
            result[name], reasons[name] = choice, reasons[source]

    for name, choice in choices.items():
        if isinstance(choice, str) and choice != AUTO:
            for other, value in table[name].modes[choice].implies.items():
                # One of its own forms needs no wish: the mode is verified, and sets the same switch.
                if table[other].part_of == name:
                    continue
                entail(other, value, name)
                if bool(result[other]) != value:
                    raise contradiction(name, other, f"That mode means {said(other, value)}.")
    for name, row in table.items():
        if not row.part_of or name not in result:
            continue
        whole = result.get(row.part_of)
        mode = table[row.part_of].modes.get(whole) if isinstance(whole, str) else None
        if mode:
            fits = result[name] == AUTO or mode.implies.get(name, bool(result[name])) == bool(result[name])
        else:
            fits = whole is None or bool(whole) == bool(result[name])
        if not fits:
            hint = f"They share one switch. Keep one of them, or name a mode of {row.part_of} that fits."
            raise contradiction(name, row.part_of, hint)
    for name, choice in list(result.items()):
        if name == ALL:
            continue
        row = table[name]
        if choice is False and not any(result.get(other) for other in row.shared_with):
            for other in row.shared_with:
                entail(other, False, name)
        if choice and row.rests_on:
            switches = [other for other in switch_of(row.rests_on, table) if other in result]
            if switches and not any(result[other] for other in switches):
                if choice != AUTO:
                    raise contradiction(name, switches[0], f"The kernel drops {name} with {row.rests_on}.")
            elif not switches and result.get(ALL) is False:
                entail(row.rests_on, AUTO, name)
    return {name: result[name] for name in (ALL, *table) if name in result}


def switch_of(name: str, table: Table) -> list[str]:
    """The rows that share one boot parameter with this one, itself among them."""
    whole = table[name].part_of or name
    return [other for other, row in table.items() if whole in (other, row.part_of)]
