"""Progress and warnings, on standard error."""

import sys

from kmatrix.formats.words import duration, size

__all__ = ["duration", "printable", "say", "size", "warn"]


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a name or a log cannot drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
