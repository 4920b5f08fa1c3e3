"""A kernel's `patches`: files, folders, globs and quilt series, as one list in the order of applying."""

import codecs
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import process
from kmatrix.host.errors import BadInput
from kmatrix.host.files import unpacker
from kmatrix.plan.document import existing_path, shown

_SERIES = re.compile(r"series(\.conf)?|.*\.series")
_PATCH = re.compile(r".*\.(patch|diff|mbox|mbx|eml)(\.(gz|bz2|xz|zst))?", re.IGNORECASE)
_LEFT_OVER = re.compile(r"[.#].*|.*(~|\.orig|\.rej|\.bak)|README.*")
# As git format-patch and b4 name it. It may hold the difference from an earlier version of the series.
_COVER_LETTER = re.compile(r"(.*-)?0+-cover-letter(\.\w+)?|.*\.cover")
_COVER_SUBJECT = re.compile(rb"^Subject: \[[^\]\n]*\b0+/\d+\]", re.MULTILINE)
_MAIL = re.compile(rb"^(?=From \S+ +\w{3} \w{3} +\d+ \d\d:)", re.MULTILINE)
_DIFF = re.compile(rb"^(diff --git |@@ -\d|\*{15}\r?$)", re.MULTILINE)
# A mail's own words, and the notes of --interdiff. git am passes over a diff in those, and patch would not.
_WORDS = re.compile(rb"(?s:\AFrom \S+ .*?^(?=diff |--- |\*\*\* ))|^Interdiff.*\n(  .*\n)*", re.MULTILINE)


@dataclass(frozen=True)
class Patch:
    """`strip` and `reverse` are patch's -p and -R."""

    path: Path
    strip: int = 1
    reverse: bool = False

    def diffs(self) -> list[bytes]:
        """One for each commit of a mailbox, in the order of applying. Any other patch has one at most."""
        mails = [mail for mail in _MAIL.split(_text(self.path)) if not _is_cover_letter(mail)]
        diffs = [_WORDS.sub(b"", mail) for mail in mails if _DIFF.search(mail)]
        return diffs[::-1] if self.reverse else diffs


def _text(path: Path) -> bytes:
    data = path.read_bytes()
    if program := unpacker(data):
        try:
            data = process.run([program, "-dc"], feed=data).stdout
        except process.ProgramFailed as failure:
            raise BadInput(f"{path} cannot be unpacked: {failure}") from None
    return data.removeprefix(codecs.BOM_UTF8)


def _is_cover_letter(mail: bytes) -> bool:
    return bool(_COVER_SUBJECT.search(re.split(rb"\n\r?\n", mail, maxsplit=1)[0]))


def patch_list(key: str, texts: Sequence[str], folder: Path) -> tuple[Patch, ...]:
    """Relative paths are taken from `folder`."""
    patches: list[Patch] = []
    for text in texts:
        try:
            found = [patch for path in _matches(key, text, folder) for patch in _patches_in(key, path)]
        except OSError as error:
            raise BadInput(f"{key}: {error.filename} cannot be read: {error.strerror}") from None
        if not found:
            hint = "Name a patch, a quilt series, or a folder or a glob that has some."
            raise BadInput(f"{key}: {shown(text)} holds no patch", hint)
        patches += found
    return tuple(patches)


def _matches(key: str, text: str, folder: Path) -> list[Path]:
    pattern = os.path.expanduser(text) if "\0" not in text else ""
    if not re.search(r"[*?\[]", pattern) or os.path.exists(folder / pattern):
        return [existing_path(key, text, folder)]
    paths = _in_order(
        folder.absolute() / name for name in glob.glob(pattern, root_dir=folder, recursive=True)
    )
    if not paths:
        raise BadInput(f"{key}: nothing in {folder} matches {shown(text)}", "Correct the pattern.")
    # So that no patch comes twice: `*` matches a series beside its patches, and `**` a folder and its files.
    if series := [path for path in paths if _SERIES.fullmatch(path.name)]:
        paths = [p for p in paths if p in series or not any(p.is_relative_to(s.parent) for s in series)]
    above = {parent for path in paths for parent in path.parents}
    return [p for p in paths if p not in above and (p in series or p.is_dir() or _is_meant(p))]


def _is_meant(path: Path) -> bool:
    """Whether a file that was not named by itself is a patch. An empty or damaged one is, and is refused."""
    if _LEFT_OVER.fullmatch(path.name):
        return False
    return bool(_PATCH.fullmatch(path.name) or (path.is_file() and Patch(path).diffs()))


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """By name, with 9 before 10."""

    def parts(name: str) -> list[str | int]:
        return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]

    return sorted(paths, key=lambda path: ([parts(name) for name in path.parts], path))


def _patches_in(key: str, path: Path) -> Iterator[Patch]:
    if path.is_dir():
        if (path / "series").is_file():
            yield from _series(key, path / "series")
            return
        files = (file for file in _in_order(path.iterdir()) if not file.is_dir() and _is_meant(file))
        yield from (Patch(file) for file in files if not _only_introduces(file))
    elif not path.is_file():
        raise BadInput(f"{key}: {path} is not a file or a folder")
    elif _SERIES.fullmatch(path.name):
        yield from _series(key, path)
    elif not _only_introduces(path):
        yield Patch(path)


def _only_introduces(path: Path) -> bool:
    if _COVER_LETTER.fullmatch(path.name):
        return True
    return _is_cover_letter(_text(path)) and not Patch(path).diffs()


def _series(key: str, path: Path) -> Iterator[Patch]:
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := re.split(r"(?:^|\s)#", line)[0].split()):
            continue
        where, options = f"{key}: {path}:{number}", " ".join(words[1:])
        if not re.fullmatch(r"(-p ?[0-9]{1,2}|-R| )*", options):
            raise BadInput(f"{where}: {shown(options)} is not understood", "After a name go only -pN and -R.")
        # quilt also looks for a series above its folder of patches.
        places = [path.parent / words[0], path.parent / "patches" / words[0]]
        if not (file := next(filter(os.path.isfile, places), None)):
            hint = "A series is UTF-8 text with one patch on each line, relative to its own folder."
            raise BadInput(f"{where}: there is no file {shown(words[0])}", hint)
        if not _only_introduces(file):
            yield Patch(file, int([1, *re.findall(r"[0-9]+", options)][-1]), "-R" in options)
