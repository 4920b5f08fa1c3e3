"""What the cache holds, and deleting from it."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import cache


@dataclass(frozen=True)
class Entry:
    """`used` is when a run last needed it."""

    path: Path
    used: float
    manifest: cache.Manifest

    @property
    def kind(self) -> str:
        return self.path.parent.name

    @property
    def label(self) -> str:
        return f"{self.kind}/{self.path.name}"

    @property
    def name(self) -> str:
        return " ".join(str(self.manifest[word]) for word in ("name", "version") if word in self.manifest)

    @property
    def abandoned(self) -> bool:
        """A killed run left it behind, if no other run is going on."""
        return self.path.suffix == ".partial"

    def size(self) -> int:
        total = 0
        for parent, _, files in os.walk(self.path):
            for name in files:
                with contextlib.suppress(FileNotFoundError):  # a compile may be going on in it
                    total += os.lstat(os.path.join(parent, name)).st_blocks * 512
        return total


def entries(kind: str = "*") -> list[Entry]:
    found = []
    for path in sorted(cache.root().glob(f"{kind}/*/")):
        with contextlib.suppress(FileNotFoundError):
            manifest = (
                json.loads((path / cache.MANIFEST).read_text()) if (path / cache.MANIFEST).exists() else {}
            )
            found.append(Entry(path, path.stat().st_mtime, manifest))
    return found


def remove(doomed: Iterable[Entry]) -> None:
    """Call it inside `cache.alone`."""
    for entry in doomed:
        # Renamed first, so that half of an entry is never taken for the whole.
        leftover = entry.path.with_suffix(".partial")
        if entry.path != leftover:
            shutil.rmtree(leftover, ignore_errors=True)
            with contextlib.suppress(FileNotFoundError):
                entry.path.rename(leftover)
        for parent, folders, _ in os.walk(leftover):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        if leftover.exists():
            shutil.rmtree(leftover)
        entry.path.with_suffix(".lock").unlink(missing_ok=True)
