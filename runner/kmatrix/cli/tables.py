"""Rows in aligned columns, as plain text."""

import io
import shutil
import sys
from collections.abc import Collection, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kmatrix.host.console import printable

_PIPED_WIDTH = 80
_GAP = 2


def columns(
    rows: Sequence[Sequence[str]], *, indent: int = 0, right: Collection[int] = (), wrap: bool = False
) -> str:
    """`right` are the columns that are set flush right. With `wrap`, the last one is broken between words."""
    if not rows:
        return ""
    cells = [[printable(text) for text in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if wrap:
        page = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH
        room = page - indent - sum(width + _GAP for width in widths[:-1])
        # A path or a URL stays whole, so that it can be copied.
        widths[-1] = max(room, page // 2, *(cell_len(word) for row in cells for word in row[-1].split()))
    grid = Table.grid()
    for number, width in enumerate(widths):
        if number:
            grid.add_column(width=_GAP)
        grid.add_column(width=width, justify="right" if number in right else "left")
    for row in cells:
        grid.add_row(*[part for text in row for part in ("", Text(text))][1:])
    output = io.StringIO()
    Console(file=output, width=sum(widths) + _GAP * len(widths), height=25, color_system=None).print(grid)
    return "\n".join((" " * indent + line).rstrip() for line in output.getvalue().splitlines())
