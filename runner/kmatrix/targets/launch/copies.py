"""The image as it lies on the host's disks: once, or on each member of a mirror."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator

from kmatrix.formats.blob import Blob
from kmatrix.formats.journal import BLOCK, Journal
from kmatrix.formats.launch import Location
from kmatrix.linux import sysfs
from kmatrix.targets.launch import extents
from kmatrix.targets.launch.storage import Storage


def locate(journal: Journal, where: Storage) -> Location:
    size = journal.start + journal.size
    if where.file_system:
        return Location(where.size, extents.stretches(extents.read(journal.descriptor), size), where.array)
    return Location(where.size, (Blob(0, size),) if where.array else (), where.array)


def fingerprint(file: int, stretches: Iterable[Blob]) -> str:
    """The same for as long as this is the same file in the same blocks."""
    status = os.fstat(file)
    numbers = [status.st_dev, status.st_ino, *((extent.offset, extent.size) for extent in stretches)]
    return hashlib.sha256(repr(numbers).encode()).hexdigest()


def prove(journal: Journal, where: Storage, location: Location) -> None:
    """Raises unless the cells will find the whole image, on each disk that they may read it from."""
    if location.extents:
        with _opened(where, location) as copies:
            for device, place in copies.items():
                extents.compare(journal.descriptor, place, device)


def reconcile(journal: Journal, where: Storage, location: Location, areas: Iterable[Blob]) -> int:
    """Make the members of a mirror agree in these areas. Tells how many blocks differed.

    A panic can fall between the writes to two members. The host's md knows nothing of that, and would read
    now the one and now the other. The journal is written once, over zeros, so the fuller copy of a block
    is the newer. The scratch area holds nothing that is read again.
    """
    if not where.array:
        return 0
    mended = 0
    with _opened(where, location) as copies:
        for area in areas:
            at = area.offset
            for pieces in zip(*(place.pieces(area) for place in copies.values()), strict=True):
                read = [os.pread(d, size, offset) for d, (offset, size) in zip(copies, pieces, strict=True)]
                if any(data != read[0] for data in read):
                    mended += _mend(journal.descriptor, at, read)
                at += pieces[0][1]
    os.fsync(journal.descriptor)
    return mended


def _mend(file: int, at: int, read: list[bytes]) -> int:
    """Through the host's own array, which writes to every member."""
    mended = 0
    for start in range(0, len(read[0]), BLOCK):
        blocks = [data[start : start + BLOCK] for data in read]
        # A block that the image shows as neither copy is not where the file system says.
        if len(set(blocks)) > 1 and os.pread(file, len(blocks[0]), at + start) in blocks:
            os.pwrite(file, min(blocks, key=lambda block: block.count(0)), at + start)
            mended += 1
    return mended


@contextlib.contextmanager
def _opened(where: Storage, location: Location) -> Iterator[dict[int, Location]]:
    places = {name: location.on_member(m.data_offset) for name, m in where.members.items()} or {
        where.name: location
    }
    with contextlib.ExitStack() as stack:
        opened = {
            stack.enter_context(open(sysfs.real(f"/dev/{name}"), "rb", buffering=0)).fileno(): place
            for name, place in places.items()
        }
        for device in opened:  # what is written through the array passes by a member's page cache
            os.posix_fadvise(device, 0, 0, os.POSIX_FADV_DONTNEED)
        yield opened
