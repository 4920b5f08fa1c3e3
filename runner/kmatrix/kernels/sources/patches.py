"""Applying a kernel's patches, and refusing one that the tree has no use for.

`patch` puts a hunk wherever its context fits. One that is already in can thus go in again somewhere else, so
each is also tried in reverse.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import process
from kmatrix.host.errors import BadInput
from kmatrix.kernels.sources.contents import Changed, Contents, SourceFile, read_file, walk
from kmatrix.plan.sources.patch_lists import Patch

_NAMED = re.compile(rb"^(?:---|\+\+\+|\*\*\*|Index:|diff --git) (\S[^\t\r\n]*)", re.MULTILINE)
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


def patched(base: Contents, patches: Sequence[Patch]) -> tuple[Changed, list[str]]:
    """The files after these patches, and the hunks that needed fuzz."""
    changes: dict[str, SourceFile | None] = {}
    result, fuzzy = Changed(base, changes), []
    for patch in patches:
        before = dict(result.read(_named_files(patch)))
        with tempfile.TemporaryDirectory() as stage:
            for name, file in before.items():
                file.write(Path(stage, name))
            fuzzy += [f"{patch.path.name}: {hunk}" for hunk in apply(patch, Path(stage))]
            changes |= dict.fromkeys(before) | _files(Path(stage))
    return result, fuzzy


def _named_files(patch: Patch) -> set[str]:
    """And other words besides, since a name may hold spaces or be followed by a date."""
    lines = map(os.fsdecode, _NAMED.findall(b"\n".join(patch.diffs())))
    paths = (re.split("/+", name) for line in lines for name in (line, *line.split()))
    return {os.path.normpath("/".join(parts[patch.strip :])) for parts in paths}


def _files(folder: Path) -> dict[str, SourceFile]:
    return {name: read_file(folder / name) for name in walk(folder)}


def apply(patch: Patch, folder: Path) -> list[str]:
    """Patch the files in `folder`. Returns the hunks that needed fuzz."""
    before = _files(folder)
    if not (diffs := patch.diffs()):
        hint = "A patch is what `diff -u` or `git format-patch` writes, and a quilt series is named series."
        raise BadInput(f"{patch.path} changes nothing: it holds no diff", hint)
    # In a mailbox each commit builds on the last, and so has to be judged against its result.
    fuzzy = [line for diff in diffs for line in _apply(patch, diff, folder)]
    if _files(folder) == before:
        raise BadInput(f"{patch.path} changes nothing in this tree", "Drop it from patches.")
    return fuzzy


def _apply(patch: Patch, text: bytes, folder: Path) -> list[str]:
    def run(*options: str, reverse: bool) -> tuple[bool, str]:
        command = ["patch", f"--strip={patch.strip}", "--force", "--no-backup-if-mismatch", "--reject-file=-"]
        command += ["--verbose", *options, *(["--reverse"] if reverse else [])]
        result = process.run(command, cwd=folder, feed=text, check=False)
        return result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")

    reverse = _hunks(run("--dry-run", reverse=not patch.reverse)[1])
    applied, said = run(reverse=patch.reverse)
    forward = _hunks(said)
    if not applied:
        lines = [line for line in said.splitlines() if not re.match(r"Hmm|The text|Using|done|-+$|\|", line)]
        held = reverse and all(hunk.fit and not hunk.fit[0] for hunk in reverse)
        hint = f"It was applied with -p{patch.strip}, after those before it. Rebase it, or drop it."
        raise BadInput(
            "\n  ".join([f"{patch.path} does not apply:", *lines[-12:]]),
            "The tree already holds it. Drop it from patches." if held else hint,
        )
    if hunk := next(_already_in(_lengths(text, patch), forward, reverse), None):
        raise BadInput(
            f"{patch.path} is already in the tree: what {hunk} makes is there, and it would be applied again",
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


def _lengths(text: bytes, patch: Patch) -> list[tuple[int, int]]:
    """The lines of each hunk before and after."""
    pairs = ((int(old or 1), int(new or 1)) for old, new in _LENGTHS.findall(text))
    return [(new, old) if patch.reverse else (old, new) for old, new in pairs]


def _already_in(
    lengths: Sequence[tuple[int, int]], forward: Sequence[_Hunk], reverse: Sequence[_Hunk]
) -> Iterator[_Hunk]:
    """The hunks whose result the tree showed more plainly than it showed their starting point."""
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
