"""Changing a sweep without a rebuild, by adding a record to its journal."""

import contextlib
import functools
import os
import stat
from dataclasses import replace
from pathlib import Path

from kmatrix.formats.journal import SECTOR, Journal, boot_size, journal_size, megabytes
from kmatrix.formats.plan import BOOT_LIMIT
from kmatrix.formats.progress import Position
from kmatrix.formats.records import REQUEUE, Assigned, Attempt, Ended, Extended, Record, Requeued, Started
from kmatrix.formats.text import words
from kmatrix.host import files
from kmatrix.host.errors import BadInput, suggest
from kmatrix.results.history import History, read_history
from kmatrix.results.opening import COLLECTED_JOURNAL, open_image, open_journal

# In the first sector, the size of the third partition.
_JOURNAL_SECTORS_AT = 446 + 2 * 16 + 12


def assign(journal: Journal, host: str) -> None:
    """Name the host that this copy is for."""
    check_host(journal, host)
    if journal.replay().progress.host != host:
        journal.append(Assigned(host))


def check_named(hosts: tuple[str, ...], host: str) -> None:
    if host not in hosts:
        hint = suggest(host, hosts) or "List the hosts in the matrix, and build again."
        raise BadInput(f"the matrix names no host {host}", hint)


def check_host(journal: Journal, host: str) -> None:
    check_named(journal.plan.hosts, host)
    progress = journal.replay().progress
    if progress.attempts and progress.host != host:
        owner = progress.host or "another host"
        raise BadInput(f"this image has begun its sweep as {owner}", "Give each host a fresh copy.")


def check_assignment(journal: Journal, host: str | None) -> None:
    if host:
        check_host(journal, host)
    elif journal.plan.hosts and not journal.replay().progress.host:
        raise BadInput("the matrix names hosts", f"Add --host with one of: {', '.join(journal.plan.hosts)}.")


def extend(image: Path, rounds: int) -> Position:
    """Add `rounds` more. An image file grows if it has to."""
    _refuse_installed(image, "Sweep it again into another folder, and report on both with --sequential.")
    with open_image(image, write=True) as journal:
        position = journal.replay()
        record = Extended(position.last_round + rounds)
        if record.rounds * len(journal.plan.cells) > BOOT_LIMIT:
            raise BadInput(f"a sweep can have {BOOT_LIMIT} boots at most", "Ask for fewer rounds.")
        extended = position.after(record)
        _add(journal, image, [record], extended)
        return extended


def requeue(image: Path) -> int:
    """Queue again what was set aside, given up or lost to damage. Tells how many boots that is."""
    _refuse_installed(
        image,
        "The same `kmatrix system` command tries again what was set aside or given up. "
        "For boots that were damaged, sweep again into another folder.",
    )
    with open_image(image, write=True) as journal:
        history = read_history(journal)
        records = [*_take_back(history), Requeued()]
        after = functools.reduce(Position.after, records, history.position)
        if count := after.remaining - history.position.remaining:
            _add(journal, image, records, after)
        return count


def _refuse_installed(path: Path, hint: str) -> None:
    """`open_image` would ask for the image, and such a sweep has none."""
    installed = False
    if path.is_dir() or path.name == COLLECTED_JOURNAL:
        with contextlib.suppress(BadInput), open_journal(path) as journal:
            installed = journal.plan.installed
    if installed:
        raise BadInput(f"{path} holds a sweep of an installed system, which has no image to change", hint)


def _take_back(history: History) -> list[Record]:
    """Records after which the missing boots are not done. Every agent takes its progress from the last
    attempt, so this needs no kind of record that an older one would refuse."""
    if not (missing := history.missing):
        return []
    progress, cells = history.position.progress, len(history.plan.cells)
    done = int(progress.done, 16) & ~sum(1 << number * cells + cell for number, cell in missing)
    token = os.urandom(8).hex()
    return [
        Attempt(
            *missing[0], token, REQUEUE, "kexec_file_load", replace(progress, done=f"{done:x}"), Started("")
        ),
        Ended("failed", "damaged boots were queued again", blameless=True, token=token),
    ]


def _add(journal: Journal, image: Path, records: list[Record], after: Position) -> None:
    with files.naming(image):
        _make_room(journal, image, after)
        for record in records:
            journal.append(record)


def _make_room(journal: Journal, image: Path, position: Position) -> None:
    workloads, descriptor = journal.plan.workloads, journal.descriptor
    wanted = megabytes(journal.end + journal_size(workloads, position.remaining))
    if wanted <= journal.size:
        return
    end, length = journal.start + journal.size, os.lseek(descriptor, 0, os.SEEK_END)
    if not (is_file := stat.S_ISREG(os.fstat(descriptor).st_mode)):
        wanted = min(wanted, length - journal.start)
        each = journal.end // position.finished if position.finished else boot_size(workloads)
        if wanted - journal.end < each * position.remaining:
            needed = words.size(journal.start + journal.end + each * position.remaining)
            raise BadInput(f"{image} is too small: that many boots need {needed}", "Ask for fewer rounds.")
    # Written, not left as a hole: a stick holds old data there, and `launch` needs real blocks.
    try:
        while left := journal.start + wanted - end:
            end += os.pwrite(descriptor, bytes(min(1 << 20, left)), end)
        os.fsync(descriptor)
    except BaseException:
        if is_file:
            os.ftruncate(descriptor, length)
        raise
    # Not by sfdisk, which would count in the sectors of the device that the image was written to.
    os.pwrite(descriptor, (wanted // SECTOR).to_bytes(4, "little"), _JOURNAL_SECTORS_AT)
    os.fsync(descriptor)
    journal.size = wanted
