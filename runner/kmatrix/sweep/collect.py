"""Copying the results out of an image or off a stick, read-only, and remembering that this was done."""

import hashlib
import re
from pathlib import Path

from kmatrix.formats.history import History, read_history
from kmatrix.formats.journal import Journal
from kmatrix.host import cache
from kmatrix.host.errors import BadInput
from kmatrix.sweep.results import COLLECTED_JOURNAL, open_journal


def collect(source: Path, folder: Path) -> History:
    with open_journal(source) as journal:
        history = read_history(journal)
        data = journal.read(0, journal.end)
    target = folder / COLLECTED_JOURNAL
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is not a folder", "Name a new one.")
    if target.exists() and not data.startswith(target.read_bytes()):
        raise BadInput(f"{folder} holds the results of another sweep or host", "Name a folder for each.")
    if not target.exists() and any((folder / name).exists() for name in ("matrix.toml", "logs")):
        raise BadInput(f"{folder} has a matrix.toml or logs of its own", "Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    partial = target.with_suffix(".partial")
    partial.write_bytes(data)
    partial.replace(target)
    (folder / "matrix.toml").write_text(history.plan.matrix)
    (folder / "logs").mkdir(exist_ok=True)
    for number, visit in enumerate(history.visits, 1):
        name = re.sub(r"[^\w.+=-]", "_", f"{number:04}-{visit.cell.kernel}-{visit.cell.variant}")
        results = (measured.result for measured in visit.measured)
        outputs = (f"--- {r.workload}: {r.error or 'ok'}\n{r.output}\n" for r in results)
        heading = f"{visit.cell.name}, round {visit.attempt.round + 1}: {visit.status} {visit.reason}".strip()
        (folder / "logs" / f"{name[:200]}.log").write_text("".join([heading, "\n", visit.log, *outputs]))
    _receipt(data).parent.mkdir(parents=True, exist_ok=True)
    _receipt(data).write_text(str(folder.absolute()))
    return history


def collected(journal: Journal) -> bool:
    """Whether `collect` copied all that this journal holds to a folder that still has it."""
    journal.replay()
    data = journal.read(0, journal.end)
    if not _receipt(data).exists():
        return False
    copy = Path(_receipt(data).read_text()) / COLLECTED_JOURNAL
    return copy.is_file() and copy.read_bytes().startswith(data)


def _receipt(data: bytes) -> Path:
    return cache.root() / "collected" / hashlib.sha256(data).hexdigest()[:32]
