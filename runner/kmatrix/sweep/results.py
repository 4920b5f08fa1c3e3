"""Opening the journal of an image, a device or a collected folder, without mounting anything."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from kmatrix.formats.history import History, read_history
from kmatrix.formats.journal import Full, Journal, Missing, Unreadable
from kmatrix.host import files
from kmatrix.host.errors import BadInput, Failure

COLLECTED_JOURNAL = "journal.bin"
MAKE_ROOM = "`kmatrix extend` makes room, if the disk has any."


class NoJournal(BadInput):
    """The file can be read, but is something else."""


@contextlib.contextmanager
def open_journal(path: Path, *, write: bool = False) -> Iterator[Journal]:
    """With `write`, no other kmatrix can write to it, or run it, until the block ends."""
    if path.is_dir():
        inside = [path / name for name in (COLLECTED_JOURNAL, "sweep.img") if (path / name).exists()]
        if not inside:
            raise BadInput(f"{path} is a folder with no results", "Give an image, or what `collect` wrote.")
        if len(inside) > 1:
            raise BadInput(
                f"{path} holds both an image and a collected journal", "Name one of the two files."
            )
        path = inside[0]
    if path.exists() and not (path.is_file() or path.is_block_device()):
        raise NoJournal(f"{path} is neither a file nor a disk")
    try:
        descriptor = os.open(path, os.O_RDWR if write else os.O_RDONLY)
    except OSError as error:
        hint = "A disk can usually be opened only by root." if path.is_block_device() else ""
        raise BadInput(f"cannot open {path}: {error.strerror}", hint) from None
    try:
        if write:
            files.claim(descriptor, path)
        yield Journal(descriptor)
    except Unreadable as error:
        kind = NoJournal if isinstance(error, Missing) else BadInput
        raise kind(f"cannot read {path}: {error}", "Give an image that `kmatrix build` made.") from None
    except Full:
        raise Failure(f"the results partition of {path} is full", MAKE_ROOM) from None
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_image(path: Path, *, write: bool = False) -> Iterator[Journal]:
    """As `open_journal`, for what has to be bootable."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder", "Name the image or the stick.")
    with open_journal(path, write=write) as journal:
        if not journal.start:
            raise BadInput(f"{path} holds results only, and cannot be booted", "Name the image or the stick.")
        if journal.cut_short:
            raise BadInput(
                f"{path} is cut short", "Copy it again. `report` and `collect` read what is there."
            )
        yield journal


def load_history(path: Path) -> History:
    with open_journal(path) as journal:
        return read_history(journal)
