"""What the agent says on the console, in the forms that the host side shares or listens for."""

from collections.abc import Sequence

PREFIX = "kmatrix: "
# How a sweep's last line begins.
COMPLETE = "the sweep is complete"
STOPPED = "stopped: "
# How the reason begins in the record of a reset.
RESET = "it had to reset: "


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count < 1e9 else f"{count / 1e9:.1f} GB"


def some(names: Sequence[str], most: int = 3) -> str:
    """As in "a, b, c and 2 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
