"""The workloads' kept files and the profiles, from a journal into a collected folder."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from kmatrix.formats.encoding.packed import unpacked
from kmatrix.formats.journal import Journal
from kmatrix.formats.records import Measured
from kmatrix.formats.text import secrets
from kmatrix.formats.workloads import NOT_KEPT
from kmatrix.host import files
from kmatrix.host.console import warn
from kmatrix.results.history import History, RecordedBoot

KEPT, PROFILES = "kept", "profiles"
_LONGEST_NAME = 255
_MOST_WARNINGS = 10


def boot_name(number: int, recorded: RecordedBoot) -> str:
    """What the files of the attempt with that number are called."""
    return re.sub(r"[^\w.+=-]", "_", f"{number:04}-{recorded.cell.kernel}-{recorded.cell.variant}")[:200]


def write_out(journal: Journal, history: History, folder: Path) -> None:
    """Warns of all that is not there. A file that exists is never changed."""
    mask = secrets.masker(history.plan)
    complaints = [
        f"{NOT_KEPT} of {workload}, on {count} of its boots: {mask(text)}"
        for (workload, text), count in _not_kept(history).items()
    ]
    for names, text in _contents(journal, history):
        try:
            _put(folder, [_as_a_name(name) for name in names], text)
        except (ValueError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            complaints.append(f"{folder / '/'.join(map(_as_a_name, names))} was not written: {reason}")
    for complaint in complaints[:_MOST_WARNINGS]:
        warn(complaint)
    if more := complaints[_MOST_WARNINGS:]:
        warn(f"and {len(more)} more such warnings")


def _not_kept(history: History) -> Counter[tuple[str, str]]:
    results = (part.result for recorded in history.recorded_boots for part in recorded.measured)
    return Counter(
        (result.workload, result.notes[NOT_KEPT]) for result in results if NOT_KEPT in result.notes
    )


def _contents(journal: Journal, history: History) -> Iterator[tuple[list[str], str]]:
    """The parts of each file's path, and its packed content. One boot's are in memory at a time."""
    boots = {}
    for number, recorded in enumerate(history.recorded_boots, 1):
        boots[recorded.attempt.token] = name = boot_name(number, recorded)
        for profile in recorded.profiles:
            if profile.stacks:
                yield [PROFILES, name, f"{profile.workload}.folded"], profile.stacks
    for entry in journal.entries() if any(spec.keep for spec in history.plan.workloads) else ():
        record = entry.record() if entry.kind is Measured else None
        if isinstance(record, Measured) and record.token in boots:
            for path, text in record.result.kept.items():
                yield [KEPT, boots[record.token], record.result.workload, *path.split("/")], text


def _as_a_name(text: str) -> str:
    """One that stays in its folder and shows as text. Other characters are written as in a URL."""
    if text in ("", ".", ".."):
        return "%2E" * len(text) or "%"
    name = "".join(c if c.isprintable() and c != "/" else _quoted(c) for c in text)
    if len(data := name.encode()) <= _LONGEST_NAME:
        return name
    return f"{data[:200].decode(errors='ignore')}-{zlib.crc32(data):08x}"


def _quoted(character: str) -> str:
    # A byte that is no UTF-8 arrives as a lone surrogate.
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    return "".join(f"%{byte:02X}" for byte in character.encode(errors=errors))


def _put(folder: Path, names: list[str], text: str) -> None:
    """Raises ValueError with the reason if it does not end up there."""
    data, path = unpacked(text), folder
    for name in names:
        if (path := path / name).is_symlink():
            raise ValueError(f"{path} is a link")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, [data])
    elif not path.is_file() or path.read_bytes() != data:
        raise ValueError("something else is there, which is left as it is")
