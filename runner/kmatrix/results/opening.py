"""Opening the journal of an image, a device or a collected folder, without mounting anything."""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kmatrix.formats.journal import BLOCK, END_GAP, Full, Journal, Missing, Partition, Unreadable
from kmatrix.host import files
from kmatrix.host.errors import BadInput, Failure
from kmatrix.linux import libc
from kmatrix.results.history import History, read_history

COLLECTED_JOURNAL = "journal.bin"
# In the folder of a fleet, this holds a collected folder for each host.
FLEET_HOSTS, FLEET_PRIVATE = "hosts", ".fleet"
MAKE_ROOM = "`kmatrix extend` makes room, if the disk has any."


class NoJournal(BadInput):
    """The file can be read, but is something else."""


@contextlib.contextmanager
def open_journal(path: Path, *, write: bool = False) -> Iterator[Journal]:
    """With `write`, no other kmatrix can write to it, or run it, until the block ends."""
    with open_source(path, write=write) as descriptor:
        yield Journal(descriptor, thorough=True)


def _file_of(path: Path) -> Path:
    if not path.is_dir():
        return path
    inside = [path / name for name in (COLLECTED_JOURNAL, "sweep.img") if (path / name).exists()]
    if not inside:
        raise BadInput(f"{path} is a folder with no results", "Give an image, or what `collect` wrote.")
    if len(inside) > 1:
        raise BadInput(f"{path} holds both an image and a collected journal", "Name one of the two files.")
    return inside[0]


@contextlib.contextmanager
def open_source(path: Path, *, write: bool = False) -> Iterator[int]:
    """The open file or disk that holds the journal."""
    path = _file_of(path)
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
        yield descriptor
    except Unreadable as error:
        if isinstance(error, Missing):
            hint = "Give an image that `kmatrix build` made."
            raise NoJournal(f"cannot read {path}: {error}", hint) from None
        raise BadInput(
            f"cannot read {path}: {error}", "`kmatrix collect` still copies what is there."
        ) from None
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
        if write:
            _bridge_gaps(journal)
        yield journal


def _bridge_gaps(journal: Journal) -> None:
    """The agent takes a long run of zeros for the end, and would write over the records behind it."""
    for start, end in itertools.pairwise(journal.record_offsets()):
        for offset in range(start + END_GAP // 2, end, END_GAP // 2):
            if journal.read(offset, BLOCK) == bytes(BLOCK):
                os.pwrite(journal.descriptor, b"lost", journal.start + offset)


def load_history(path: Path) -> History:
    with open_journal(path) as journal:
        return history_at(path, journal, journal)


def history_at(path: Path, partition: Partition, journal: Journal) -> History:
    """`partition` is the one at `path`, and `journal` is that or a mended copy of it."""
    history, file = read_history(journal, in_use=in_use(partition.descriptor)), _file_of(path)
    if partition.start:
        return replace(history, image=str(file))
    above = file.absolute().parent.parent
    return replace(history, of_fleet=above.name == FLEET_HOSTS and above.with_name(FLEET_PRIVATE).is_dir())


def in_use(descriptor: int) -> bool:
    """`kmatrix qemu` locks the whole image, and any QEMU some bytes of it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        return libc.is_locked(descriptor, fcntl.F_WRLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
