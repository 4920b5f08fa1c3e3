"""Failures that the user is told about in plain words, without a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class Failure(Exception):
    """The work failed. `hint` says what to do about it."""

    exit_status = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class BadInput(Failure):
    """The command line or a file that the user gave is at fault."""

    exit_status = 2


@contextlib.contextmanager
def blame(name: object) -> Iterator[None]:
    """Say whose failure it is."""
    try:
        yield
    except Failure as failure:
        raise type(failure)(f"{name}: {failure}", failure.hint) from None


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint for an unknown name: the nearest known one, or else the choices."""
    names = {name.lower(): name for name in known}
    if near := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {names[near[0]]}?"
    return f"Choose from: {', '.join(names.values())}." if 0 < len(names) <= 40 else ""
