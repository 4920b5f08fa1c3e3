"""Applying a kernel's patches, and refusing one that the tree has no use for.

`patch` puts a hunk wherever its context fits. One that is already in can thus go in again somewhere else, so
each is also tried in reverse.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.errors import BadInput

_NAMED = re.compile(rb"^(?:---|\+\+\+|diff --git) [^/\s]+/(\S+)", re.MULTILINE)
_COMMIT = re.compile(rb"^(?=From [0-9a-f]{40,64} )", re.MULTILINE)
_LENGTHS = re.compile(rb"^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@", re.MULTILINE)
_FILE = re.compile(r"(?:patching|checking) file (.*)")
_HUNK = re.compile(r"Hunk #(\d+) (\w+) at \d+(?: with fuzz (\d+))?(?: \(offset (-?\d+))?")
_EXACT = (0, 0)


@dataclass(frozen=True)
class _Hunk:
    """`fit` is the lines of context that were ignored, then how far it moved. None if it fits nowhere."""

    file: str
    number: int
    fit: tuple[int, int] | None

    def __str__(self) -> str:
        return f"hunk {self.number} of {self.file}"


def named_files(patches: Sequence[Path]) -> set[str]:
    return {os.fsdecode(name) for patch in patches for name in _NAMED.findall(patch.read_bytes())}


def apply(patch: Path, folder: Path) -> list[str]:
    """Patch the files in `folder`. Returns the hunks that needed fuzz."""
    before = cache.folder_digest(folder), _links(folder)
    text = patch.read_bytes()
    # In a mailbox each commit builds on the last, and so has to be judged against its result.
    commits = [part for part in _COMMIT.split(text) if _NAMED.search(part)] or [text]
    fuzzy = [line for commit in commits for line in _apply(patch, commit, folder)]
    if (cache.folder_digest(folder), _links(folder)) == before:
        raise BadInput(f"{patch} changes nothing in this tree", "Drop it from patches.")
    return fuzzy


def _links(folder: Path) -> dict[Path, Path]:
    return {path: path.readlink() for path in folder.rglob("*") if path.is_symlink()}


def _apply(patch: Path, text: bytes, folder: Path) -> list[str]:
    def run(*options: str) -> tuple[bool, str]:
        command = ["patch", "--strip=1", "--force", "--no-backup-if-mismatch", "--reject-file=-", *options]
        result = process.run(command, cwd=folder, feed=text, check=False)
        return result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")

    reverse = _hunks(run("--verbose", "--dry-run", "--reverse")[1])
    applied, said = run("--verbose")
    forward = _hunks(said)
    if not applied:
        lines = [line for line in said.splitlines() if not re.match(r"Hmm|The text|Using|done|-+$|\|", line)]
        held = reverse and all(hunk.fit and not hunk.fit[0] for hunk in reverse)
        hint = "Patches are applied in order with -p1. Rebase it, or drop it if the tree has it."
        raise BadInput(
            "\n  ".join([f"{patch} does not apply:", *lines[-12:]]),
            "The tree already holds it. Drop it from patches." if held else hint,
        )
    if hunk := next(_already_in(text, forward, reverse), None):
        raise BadInput(
            f"{patch} is already in the tree: what {hunk} makes is there, and it would be applied again",
            "Drop it from patches. If it is meant for another place, make it again against this tree.",
        )
    return [f"{hunk} with fuzz {hunk.fit[0]}" for hunk in forward if hunk.fit and hunk.fit[0]]


def _hunks(said: str) -> list[_Hunk]:
    hunks, file = [], ""
    for line in said.splitlines():
        if named := _FILE.match(line):
            file = named[1]
        elif hunk := _HUNK.match(line):
            fit = int(hunk[3] or 0), abs(int(hunk[4] or 0))
            hunks.append(_Hunk(file, int(hunk[1]), fit if hunk[2] == "succeeded" else None))
    return hunks


def _already_in(text: bytes, forward: Sequence[_Hunk], reverse: Sequence[_Hunk]) -> Iterator[_Hunk]:
    """The hunks whose result the tree showed more plainly than it showed their starting point."""
    lengths = [(int(old or 1), int(new or 1)) for old, new in _LENGTHS.findall(text)]
    if len(lengths) != len(forward):  # a context diff
        lengths = [(1, 1)] * len(forward)
    # Where all of the result is there, only exact line numbers show that a look-alike is meant.
    whole = all(hunk.fit and not hunk.fit[0] for hunk in reverse)
    begun: list[str] = []
    for hunk, undone, (old, new) in zip(forward, reverse, lengths, strict=False):
        begun += [hunk.file] * (hunk.number == 1)
        # The reverse of a file's second diff never met what the first made. An empty result fits anywhere.
        if not hunk.fit or not undone.fit or begun.count(hunk.file) > 1 or not new:
            continue
        # What a removal leaves is mere context, of which a part is easily found.
        if undone.fit[0] and new < old:
            continue
        if undone.fit < hunk.fit or (undone.fit == hunk.fit and new > old) or (whole and hunk.fit != _EXACT):
            yield hunk
