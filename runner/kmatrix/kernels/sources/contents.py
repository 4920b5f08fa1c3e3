"""The files of a tree, wherever they lie: in a folder, in a commit, or as changes to either."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from kmatrix.host.errors import Failure

# git's modes.
PLAIN, EXECUTABLE, LINK = "100644", "100755", "120000"


@dataclass(frozen=True)
class SourceFile:
    """The `data` of a link is its target."""

    mode: str
    data: bytes

    @property
    def state(self) -> str:
        """As git lists it, so that a folder can be compared with a commit."""
        blob = hashlib.sha1(b"blob %d\0" % len(self.data), usedforsecurity=False)
        blob.update(self.data)
        return f"{self.mode} blob {blob.hexdigest()}"

    def write(self, path: Path) -> None:
        """There must be nothing at `path` yet."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.mode == LINK:
            path.symlink_to(os.fsdecode(self.data))
        else:
            path.write_bytes(self.data)
            path.chmod(0o755 if self.mode == EXECUTABLE else 0o644)


def read_file(path: Path, *, follow: bool = False) -> SourceFile:
    mode = path.stat(follow_symlinks=follow).st_mode
    if stat.S_ISLNK(mode):
        return SourceFile(LINK, os.fsencode(os.readlink(path)))
    return SourceFile(EXECUTABLE if mode & stat.S_IXUSR else PLAIN, path.read_bytes())


def walk(folder: Path, prefix: str = "", *, only_links: bool = False) -> Iterator[str]:
    """Every file and link below `folder`."""
    with os.scandir(folder) as listing:
        items = [(item.name, item.is_dir(follow_symlinks=False), item.is_symlink()) for item in listing]
    for name, is_folder, is_link in items:
        if is_folder:
            yield from walk(folder / name, f"{prefix}{name}/", only_links=only_links)
        elif is_link or not only_links:
            yield prefix + name


class Contents(Protocol):
    def states(self) -> Mapping[str, str]:
        """Every file's name, with a text that changes whenever the file does."""

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, SourceFile]]:
        """Those of these files that exist."""

    def links(self) -> Iterable[str]:
        """The names of those that are symbolic links."""

    def lies_at(self, name: str) -> Path | None:
        """Where the cache holds that file already, if it does."""


@dataclass(frozen=True)
class InFolder:
    """The cache's `own` files may be linked to. A user's may not, and may change at any moment.

    The links in `followed` stand for the files that they lead to.
    """

    folder: Path
    listed: Mapping[str, str]
    own: bool
    followed: Collection[str] = ()

    def states(self) -> Mapping[str, str]:
        return self.listed

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, SourceFile]]:
        for name in filter(self.listed.__contains__, names):
            file = read_file(self.folder / name, follow=name in self.followed)
            if not self.own and file.state != self.listed[name]:
                raise Failure(f"{self.folder / name} changed while it was being copied", "Run this again.")
            yield name, file

    def links(self) -> Iterable[str]:
        found = walk(self.folder, only_links=True)
        return (name for name in found if name in self.listed and name not in self.followed)

    def lies_at(self, name: str) -> Path | None:
        return self.folder / name if self.own else None


@dataclass(frozen=True)
class Changed:
    """A change to None removes the file."""

    base: Contents
    changes: Mapping[str, SourceFile | None]

    def states(self) -> Mapping[str, str]:
        states = dict(self.base.states())
        for name, file in self.changes.items():
            if file:
                states[name] = file.state
            else:
                states.pop(name, None)
        return states

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, SourceFile]]:
        names = list(names)
        yield from ((name, file) for name in names if (file := self.changes.get(name)))
        yield from self.base.read(name for name in names if name not in self.changes)

    def links(self) -> Iterable[str]:
        yield from (name for name, file in self.changes.items() if file and file.mode == LINK)
        yield from (name for name in self.base.links() if name not in self.changes)

    def lies_at(self, name: str) -> Path | None:
        return None if name in self.changes else self.base.lies_at(name)
