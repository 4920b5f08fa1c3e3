"""Progress, warnings and questions, on standard error."""

import sys

from kmatrix.formats.text.secrets import masked
from kmatrix.formats.text.words import duration, size
from kmatrix.host.errors import BadInput, Failure

__all__ = ["confirm", "duration", "printable", "say", "size", "warn"]


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a name or a log cannot drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    """Logs get shared, and a message may quote a program or a file, so secrets are masked here."""
    print(printable(masked(message)), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def confirm(deed: str) -> None:
    if not sys.stdin.isatty():
        raise BadInput("there is no terminal to ask on", f"Add --yes to {deed}.")
    say(f"Type yes to {deed}:")
    if sys.stdin.readline().strip().lower() != "yes":
        raise Failure("called off, since the answer was not yes")
