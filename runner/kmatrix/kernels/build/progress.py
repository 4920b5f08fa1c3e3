"""How far a compile has got, on standard error."""

import contextlib
import re
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.text import Text

from kmatrix.formats.text.words import counted
from kmatrix.host.console import duration, say

_COMPILED = re.compile(r"  (CC|AS) ")
_LOG_INTERVAL = 60


@contextlib.contextmanager
def compiling(name: str) -> Iterator[Callable[[str], None]]:
    """Gives a watcher of make's lines: one live line on a terminal, else a line every minute."""
    started = said = time.monotonic()
    files = 0

    def summary() -> str:
        return f"{name}: {counted(files, 'file')} compiled in {duration(time.monotonic() - started)}"

    def watch(line: str) -> None:
        nonlocal files, said
        if _COMPILED.match(line):
            files += 1
            status.update(Text(f"{summary()}, now {line.split()[-1]}"))
            if not sys.stderr.isatty() and time.monotonic() - said > _LOG_INTERVAL:
                said = time.monotonic()
                say(f"{summary()}, now {line.split()[-1]}")

    with Console(stderr=True).status(Text(name)) as status:
        yield watch
    say(summary())
