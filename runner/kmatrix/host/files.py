"""Files that others may be reading or writing meanwhile."""

import fcntl
import os
from collections.abc import Iterable
from pathlib import Path

from kmatrix.host.errors import Failure


def replace(path: Path, chunks: Iterable[bytes], mode: int | None = None) -> None:
    """Whole or not at all, and durable once this returns."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
        if mode is not None:
            partial.chmod(mode)
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    flush(path.parent)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def claim(descriptor: int, path: Path) -> None:
    """Keep any other kmatrix from writing to an image until the descriptor is closed."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Failure(f"another kmatrix is using {path}", "Wait for it to end, or stop it.") from None
