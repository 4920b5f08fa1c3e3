"""Copying the results out of an image or off a stick, read-only, and remembering that this was done."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from kmatrix.formats.history import History, read_history
from kmatrix.formats.journal import Journal
from kmatrix.host import cache, files
from kmatrix.host.errors import BadInput
from kmatrix.sweep.results import COLLECTED_JOURNAL, open_journal

_CHUNK = 1 << 18


def collect(source: Path, folder: Path) -> History:
    target = folder / COLLECTED_JOURNAL
    with open_journal(source) as journal:
        history = read_history(journal)
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"{folder} is not a folder", "Name a new one.")
        if target.exists() and not _agree(journal, target, target.stat().st_size):
            raise BadInput(f"{folder} holds the results of another sweep or host", "Name a folder for each.")
        if not target.exists() and any((folder / name).exists() for name in ("matrix.toml", "logs")):
            raise BadInput(f"{folder} has a matrix.toml or logs of its own", "Name a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        files.replace(target, _chunks(journal, journal.end))
        receipt = _receipt(journal)
    (folder / "matrix.toml").write_text(history.plan.matrix)
    (folder / "logs").mkdir(exist_ok=True)
    for number, visit in enumerate(history.visits, 1):
        name = re.sub(r"[^\w.+=-]", "_", f"{number:04}-{visit.cell.kernel}-{visit.cell.variant}")
        results = (measured.result for measured in visit.measured)
        outputs = (f"--- {r.workload}: {r.error or 'ok'}\n{r.output}\n" for r in results)
        heading = f"{visit.cell.name}, round {visit.attempt.round + 1}: {visit.status} {visit.reason}".strip()
        (folder / "logs" / f"{name[:200]}.log").write_text("".join([heading, "\n", visit.log, *outputs]))
    receipt.parent.mkdir(parents=True, exist_ok=True)
    receipt.write_text(str(folder.absolute()))
    return history


def collected(journal: Journal) -> bool:
    """Whether `collect` copied all that this journal holds to a folder that still has it."""
    journal.replay()
    if not (receipt := _receipt(journal)).exists():
        return False
    copy = Path(receipt.read_text()) / COLLECTED_JOURNAL
    return copy.is_file() and _agree(journal, copy, journal.end)


def _chunks(journal: Journal, size: int) -> Iterator[bytes]:
    return (journal.read(at, min(_CHUNK, size - at)) for at in range(0, size, _CHUNK))


def _agree(journal: Journal, copy: Path, size: int) -> bool:
    """Whether both have the same first `size` bytes."""
    with copy.open("rb") as file:
        return size <= journal.end and all(file.read(len(part)) == part for part in _chunks(journal, size))


def _receipt(journal: Journal) -> Path:
    digest = hashlib.sha256()
    for chunk in _chunks(journal, journal.end):
        digest.update(chunk)
    return cache.root() / "collected" / digest.hexdigest()[:32]
