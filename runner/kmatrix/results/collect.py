"""Copying the results out of an image or off a stick, read-only, and remembering that this was done."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from kmatrix.formats.journal import END_GAP, Journal, Partition, Unreadable, blocks
from kmatrix.formats.text import secrets
from kmatrix.host import cache, files
from kmatrix.host.console import warn
from kmatrix.host.errors import BadInput, Failure
from kmatrix.results import durations, kept
from kmatrix.results.copies import end_of
from kmatrix.results.history import History, read_history
from kmatrix.results.opening import COLLECTED_JOURNAL, in_use, open_source

_MATRIX, _LOGS = "matrix.toml", "logs"


def collect(source: Path, folder: Path) -> History:
    """What an earlier copy in `folder` has whole stays whole, and what the user changed there stays too."""
    target = folder / COLLECTED_JOURNAL
    with open_source(source) as descriptor, contextlib.ExitStack() as undo:
        partition, running = Partition(descriptor), in_use(descriptor)
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"{folder} is not a folder", "Name a new one.")
        copy, earlier = None, {}
        if target.exists():
            copy = _copy_of(partition, undo.enter_context(target.open("rb")).fileno())
            if not copy:
                hint = "Name a folder for each."
                raise BadInput(f"{folder} holds the results of another sweep or host", hint)
            with contextlib.suppress(Unreadable):
                earlier = _texts(read_history(Journal(copy.descriptor, thorough=True)))
        elif any((folder / name).exists() for name in (_MATRIX, _LOGS)):
            raise BadInput(f"{folder} has a matrix.toml or logs of its own", "Name a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        files.replace(target, _merged(partition, copy))
        # Reading results needs no cache. Without this note, `write` merely asks for --force.
        with contextlib.suppress(OSError, Failure):
            receipt = _receipt(partition)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.write_bytes(bytes(folder.absolute()))
    with target.open("rb") as file:
        try:
            history = read_history(journal := Journal(file.fileno(), thorough=True), in_use=running)
        except Unreadable as error:
            hint = "Its records are plain JSON, as docs/formats.md describes."
            raise Failure(f"the journal is copied to {target}, but cannot be read: {error}", hint) from None
        kept.write_out(journal, history, folder)
    durations.remember_sweep(history)
    (folder / _LOGS).mkdir(exist_ok=True)
    mask = secrets.masker(history.plan)
    for name, text in _texts(history).items():
        # The matrix keeps its parameters, so that it can be built again.
        _put(folder / name, text, earlier.get(name), secrets.without_credentials if name == _MATRIX else mask)
    return history


def collected(journal: Journal) -> bool:
    """Whether `collect` copied all that this journal holds to a folder that still has it."""
    with contextlib.suppress(OSError, Failure, Unreadable):
        folder = Path(_receipt(journal).read_bytes().decode(errors="surrogateescape"))
        with (folder / COLLECTED_JOURNAL).open("rb") as file:
            copy = Partition(file.fileno())
            return all(copy.whole_record(offset) == record for offset, record in journal.whole_records())
    return False


def _texts(history: History) -> dict[str, str]:
    """The files that go beside the journal, by name."""
    texts = {_MATRIX: history.plan.matrix}
    for number, recorded in enumerate(history.recorded_boots, 1):
        results = (measured.result for measured in recorded.measured)
        outputs = (f"--- {r.workload}: {r.error or 'ok'}\n{r.output}\n" for r in results)
        outcome = f"{recorded.status} {recorded.reason}".strip()
        heading = f"{recorded.cell.name}, round {recorded.attempt.round + 1}: {outcome}"
        texts[f"{_LOGS}/{kept.boot_name(number, recorded)}.log"] = "".join(
            [heading, "\n", recorded.log, *outputs]
        )
    return texts


def _put(path: Path, text: str, earlier: str | None, hide: Callable[[str], str]) -> None:
    data = hide(text).encode(errors="replace")
    found = path.read_bytes() if path.exists() else None
    ours = [
        None,
        *(version.encode(errors="replace") for t in (text, earlier) if t for version in (t, hide(t))),
    ]
    if found != data and found in ours:
        files.replace(path, [data])
    elif found != data:
        warn(f"{path} has been edited, and is left as it is")


def _copy_of(partition: Partition, descriptor: int) -> Partition | None:
    """The open file, if it holds an earlier state of this journal, damage on either side aside."""
    try:
        copy = Partition(descriptor)
    except Unreadable:
        return None
    end, shared = end_of(partition), False
    for offset, record in copy.whole_records():
        theirs = partition.whole_record(offset)
        if offset >= end or theirs not in (b"", record):
            return None
        shared |= bool(theirs)
    return copy if shared else None


def _merged(partition: Partition, copy: Partition | None) -> Iterator[bytes]:
    done = 0
    for offset, record in itertools.chain(copy.whole_records() if copy else (), [(end_of(partition), b"")]):
        yield from (partition.read(at, min(END_GAP, offset - at)) for at in range(done, offset, END_GAP))
        yield record.ljust(blocks(len(record)), b"\0")
        done = offset + blocks(len(record))


def _receipt(partition: Partition) -> Path:
    digest = hashlib.sha256()
    for chunk in _merged(partition, None):
        digest.update(chunk)
    return cache.root() / "collected" / digest.hexdigest()[:32]
