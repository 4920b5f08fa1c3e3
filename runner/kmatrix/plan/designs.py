"""Variants that a line or two of the matrix stand for: the combinations of `[axes]`, and a `split`."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from kmatrix.formats.mitigations import ALL, AUTO, Choice
from kmatrix.formats.plan import Split
from kmatrix.host.errors import BadInput
from kmatrix.plan.choices import read_choice, switch_of
from kmatrix.plan.document import shown
from kmatrix.plan.keys import MAX_CELLS
from kmatrix.plan.model import Variant
from kmatrix.plan.table import Table, nearest

BARE = "all-off"


def combinations(axes: Mapping[str, Sequence[object]], table: Table) -> dict[str, dict[str, Choice]]:
    """Each combination by its variant's name, such as `pti+noretpoline`. The last axis changes fastest."""
    levels = {name: [read_choice("axes", name, v, table) for v in values] for name, values in axes.items()}
    for name, choices in levels.items():
        if not choices or len(set(choices)) < len(choices):
            hint = f"List each value once, as in {name} = [true, false]."
            raise BadInput(f"axes.{name} {'has a value twice' if choices else 'is empty'}", hint)
    if (count := math.prod(map(len, levels.values()))) > MAX_CELLS:
        raise BadInput(f"axes: {count:,} combinations, and the limit is {MAX_CELLS:,} cells")
    places = [dict(zip(levels, place, strict=True)) for place in itertools.product(*levels.values())]
    return {"+".join(map(_word, place, place.values())): place for place in places if place}


def _word(name: str, choice: Choice) -> str:
    if isinstance(choice, str):
        return f"{name}-{choice.replace(',', '.')}"
    return name if choice else f"no{name}"


def groups(table: Table) -> dict[str, list[str]]:
    """The mitigations that have a boot switch, with coupled ones together."""
    result: dict[str, list[str]] = {}
    for name, row in table.items():
        if row.part_of_all:
            result.setdefault(row.group or name, []).append(name)
    return result


def split(
    method: Literal["leave-one-out", "one-at-a-time"], among: Sequence[str], full: Variant, table: Table
) -> tuple[Split, list[Variant]]:
    """The variants that divide the cost of `full`. They differ from it in their wishes alone."""
    everything = groups(table)
    chosen = {_group_of(word, everything, table) for word in among} or set(everything)
    switchable = {name for members in everything.values() for name in members}
    others = {name: choice for name, choice in full.choices.items() if name not in (ALL, *switchable)}
    variants = {}
    for group, members in everything.items():
        own = {name: full.choices[name] for name in members if name in full.choices}
        # What rests on another, or is one form of it, follows that one and needs no wish of its own.
        heads = [name for name in members if not {table[name].part_of, table[name].rests_on} & set(members)]
        switched = {
            name: [own[other] for other in switch_of(name, table) if other in own] for name in members
        }
        if group not in chosen or all(switched[name] and not any(switched[name]) for name in heads):
            continue
        if method == "leave-one-out":
            rest = {name: choice for name, choice in full.choices.items() if name not in members}
            variants[group] = replace(
                full, name=f"without-{group}", choices=rest | dict.fromkeys(heads, False)
            )
        else:
            kept = {name: AUTO for name in members if not table[name].part_of and not switched[name]}
            variants[group] = replace(
                full, name=f"only-{group}", choices={ALL: False, **others, **kept, **own}
            )
    if not variants:
        raise BadInput(f"split: {full.name} has those mitigations off, so there is nothing to split")
    parts = {group: variant.name for group, variant in variants.items()}
    bare = replace(full, name=BARE, choices={ALL: False, **others})
    return Split(method, full.name, BARE, parts), [*variants.values(), bare]


def _group_of(word: str, everything: Mapping[str, Sequence[str]], table: Table) -> str:
    for group, members in everything.items():
        if word in (group, *members):
            return group
    hint = f"Choose from: {', '.join(everything)}." if word in table else nearest(word, table, everything)
    raise BadInput(f"split_among: {shown(word)} is not a mitigation with a boot switch, nor a group", hint)
