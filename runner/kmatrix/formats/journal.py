"""The journal: checksummed JSON records in a preallocated raw partition, appended synchronously."""

import errno
import os
import struct
import typing
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kmatrix.formats import names
from kmatrix.formats.encoding import codec
from kmatrix.formats.plan import Plan
from kmatrix.formats.progress import Position, fits
from kmatrix.formats.records import Attempt, Record
from kmatrix.formats.workloads import PROFILE_SIZE, Workload

VERSION = 1
SECTOR, MEGABYTE = 512, 1 << 20
PARTITION_TYPE = 0xDA  # "non-FS data"
SIGNATURE_AT = 440  # the four bytes of the first sector that tell one copy of an image from another
# A record starts on a block of its own, so that no torn write on a 4 KiB sector harms its neighbour.
BLOCK = 4096
# Records are ASCII after their header, so the magic cannot occur inside one.
MAGIC = b"\x89KMATRIX"
_HEADER = struct.Struct("<8sIHI10s")  # magic, CRC-32 of all that follows it, version, length, kind
_CHECKED_FROM = 12
_KINDS: dict[bytes, type[Record]] = {names.KINDS[kind.__name__]: kind for kind in typing.get_args(Record)}
END_GAP = 1 << 20  # this many zero bytes in a row end the journal
_LONGEST_RECORD = 1 << 29


class Unreadable(Exception):
    """This is no journal, or none that this kmatrix can read."""


class Missing(Unreadable):
    """There is no journal at all."""


class Full(Exception):
    """The results partition has no room for the record."""


@dataclass(frozen=True)
class Entry:
    """A record that is not decoded yet. `kind` is None for a torn or damaged stretch."""

    offset: int
    kind: type[Record] | None
    payload: bytes = b""

    def record(self, plan: Plan | None = None) -> Record | None:
        """None if it is damaged, or makes no sense in a sweep of `plan`."""
        try:
            record = codec.decode(self.kind, self.payload) if self.kind else None
        except ValueError:
            return None
        return record if record and (not plan or fits(plan, record)) else None


def blocks(size: int) -> int:
    return size + -size % BLOCK


def megabytes(size: int) -> int:
    return size + -size % MEGABYTE


def frame(record: Record) -> bytes:
    payload, kind = codec.encode(record), names.KINDS[type(record).__name__]
    checked = _HEADER.pack(MAGIC, 0, VERSION, len(payload), kind)[_CHECKED_FROM:] + payload
    framed = MAGIC + struct.pack("<I", zlib.crc32(checked)) + checked
    return framed.ljust(blocks(len(framed)), b"\0")


def is_attempt(framed: bytes) -> bool:
    return _KINDS.get(_HEADER.unpack_from(framed)[-1].rstrip(b"\0")) is Attempt


class Partition:
    """Where a journal lies: on an open disk or image, or in a file that holds nothing else."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        length = os.lseek(descriptor, 0, os.SEEK_END)
        self.start, size = _locate(descriptor, length)
        self.size = min(size, length - self.start)
        self.cut_short = self.size < size

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, max(0, min(size, self.size - offset)), self.start + offset)

    def whole_record(self, offset: int) -> bytes:
        """The header and payload at `offset`. Empty unless their checksum is right."""
        header = self.read(offset, _HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(MAGIC):
            return b""
        _, crc, _, length, _ = _HEADER.unpack(header)
        framed = self.read(offset, _HEADER.size + min(length, _LONGEST_RECORD))
        return framed if zlib.crc32(memoryview(framed)[_CHECKED_FROM:]) == crc else b""

    def whole_records(self) -> Iterator[tuple[int, bytes]]:
        return ((at, record) for at in self.record_offsets() if (record := self.whole_record(at)))

    def record_offsets(self) -> Iterator[int]:
        """Each block that starts as a record does, however many zeros lie before it."""
        offset = 0
        while offset < self.size:
            try:
                data = os.lseek(self.descriptor, self.start + offset, os.SEEK_DATA) - self.start
                offset = data - data % BLOCK
            except OSError as error:
                if error.errno == errno.ENXIO:  # a hole from here to the end; a disk knows of none
                    return
            chunk = self.read(offset, END_GAP)
            yield from (offset + at for at in range(0, len(chunk), BLOCK) if chunk.startswith(MAGIC, at))
            offset += END_GAP


class Journal(Partition):
    """`end` is where the next record goes. It is known after `entries` ran out, or after `resume`.

    A `thorough` reader looks at the whole partition, in case that damage has left a long run of zeros.
    """

    def __init__(self, descriptor: int, *, thorough: bool = False) -> None:
        super().__init__(descriptor)
        self._last_record = max(self.record_offsets(), default=0) if thorough else 0
        self._after_plan = 0
        for entry in self.entries():
            plan = entry.record() if entry.kind is Plan else None
            if isinstance(plan, Plan) and fits(plan, plan):
                self.plan = plan
                # After a damaged first copy, `entries` starts with that damage.
                self._after_plan = 0 if entry.offset else self.end
                return
            if entry.kind not in (Plan, None):
                break
        raise Unreadable("the first record of its journal, the plan, is damaged")

    def _entry(self, offset: int) -> tuple[Entry, int]:
        """The entry at `offset`, and where to look for the next."""
        if not (framed := self.whole_record(offset)):
            return Entry(offset, None), offset + BLOCK
        _, _, version, _, kind = _HEADER.unpack_from(framed)
        kind = kind.rstrip(b"\0")
        if version > VERSION or kind not in _KINDS:
            raise Unreadable("a newer kmatrix wrote it")
        return Entry(offset, _KINDS[kind], framed[_HEADER.size :]), offset + blocks(len(framed))

    def entries(self) -> Iterator[Entry]:
        """Every entry after the plan's first copy. A run of damaged blocks comes as one entry."""
        offset = self.end = self._after_plan
        damaged = False
        while offset < self.size and (offset - self.end < END_GAP or offset <= self._last_record):
            block = self.read(offset, BLOCK)
            if block == bytes(len(block)):
                offset += BLOCK
                continue
            if offset > self.end and not damaged:
                damaged = True
                yield Entry(self.end, None)
            entry, offset = self._entry(offset)
            self.end = offset
            if entry.kind or not damaged:
                yield entry
            damaged = entry.kind is None

    def since(self, offset: int) -> Iterator[Entry]:
        """The whole records from `offset` up to `end`."""
        while offset < self.end:
            entry, offset = self._entry(offset)
            if entry.kind:
                yield entry

    def replay(self) -> Position:
        """Where the sweep stands. Only the records from the last attempt on are decoded."""
        tail: list[Entry] = []
        for entry in self.entries():
            if entry.kind is Attempt:
                tail.clear()
            if entry.kind is not Plan:
                tail.append(entry)
        position = Position.start(self.plan)
        for record in filter(None, (entry.record(self.plan) for entry in tail)):
            position = position.after(record)
        return position

    def resume(self, offset: int) -> Position | None:
        """Where the sweep stands, if the last record is an attempt at `offset`. Reads nothing else."""
        entry, end = self._entry(offset)
        record = entry.record(self.plan)
        if not isinstance(record, Attempt) or self.read(end, len(MAGIC)) == MAGIC:
            return None
        self.end = end
        return Position.start(self.plan).after(record)

    def append(self, record: Record, keep_free: int = 0) -> None:
        """Returns once the record is durable."""
        data = frame(record)
        if self.end + len(data) + keep_free > self.size:
            raise Full
        if os.pwrite(self.descriptor, data, self.start + self.end) != len(data):
            raise OSError("a write to the journal was cut short")
        os.fdatasync(self.descriptor)
        self.end += len(data)


def _locate(descriptor: int, length: int) -> tuple[int, int]:
    """The journal's offset and size, from the partition table unless it starts right here."""
    first = os.pread(descriptor, 512, 0)
    if first.startswith(MAGIC):
        return 0, length
    places = [(0, length)]
    if first[510:] == b"\x55\xaa":
        table = struct.iter_unpack("<4xB3xII", first[446:510])
        places = [(sector * 512, count * 512) for kind, sector, count in table if kind == PARTITION_TYPE]
    for start, size in places:
        if os.pread(descriptor, len(MAGIC), start) == MAGIC:
            return start, size
    # The first block is damaged, if another record follows soon.
    for start, size in places:
        head = os.pread(descriptor, min(size, END_GAP), start)
        if any(head.startswith(MAGIC, at) for at in range(0, len(head), BLOCK)):
            return start, size
    raise Missing("it holds no kmatrix journal")


# In characters: the log up to a cell's arrival, and each later piece of it.
ARRIVAL_LOG = 160_000
LATER_LOG = 24_000


def shorten(log: str, limit: int) -> str:
    """The start and the end of `log`. Both tell more than its middle."""
    if len(log) <= limit:
        return log
    return f"{log[: limit // 3]}\n[{len(log) - limit} characters left out]\n{log[-(limit - limit // 3) :]}"


def boot_size(workloads: Iterable[Workload]) -> int:
    """An ample allowance in bytes, with every log at its limit."""
    results = sum(
        blocks(each.record_size + each.kept_size + LATER_LOG) + BLOCK + PROFILE_SIZE * each.profile
        for each in workloads
    )
    return blocks(ARRIVAL_LOG) + results + 10 * BLOCK


def journal_size(workloads: Iterable[Workload], boots: int) -> int:
    """With room for the losses of a few cells. Most boots take far less than their allowance."""
    return (boots + 24) * boot_size(workloads)
