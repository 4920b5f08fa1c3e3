"""The parts that the text, Markdown and HTML reports are all made of. Every string is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class GridRow:
    """`verdict` colours it. An `inner` row belongs to the one above."""

    cells: Sequence[str]
    verdict: str = ""
    inner: bool = False


@dataclass(frozen=True)
class Grid:
    """`figures` are the columns that align to the right. With no `header`, a row is a label and a value."""

    caption: str
    header: Sequence[str]
    rows: Sequence[GridRow]
    figures: Sequence[int] = ()
    note: str = ""


@dataclass(frozen=True)
class Log:
    caption: str
    text: str


Block = Paragraph | Bullets | Grid | Log


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def facts(caption: str, pairs: dict[str, str]) -> Grid:
    return Grid(caption, (), [GridRow(pair) for pair in pairs.items() if pair[1]])
