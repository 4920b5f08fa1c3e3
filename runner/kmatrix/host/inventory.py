"""What the cache holds, and deleting from it. Its folder may also hold files of the user's own."""

import contextlib
import json
import os
import re
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import cache, relocation
from kmatrix.host.errors import BadInput, suggest
from kmatrix.host.files import remove_tree

_KEY = "[0-9a-f]{16}"
# Made under a lock, whose file stays beside them.
_LOCKED = re.compile(rf"[^/]+/{_KEY}|apt/[a-z][a-z-]*-{_KEY}")
# What an ended run left, and pip's own cache.
_UNLOCKED = re.compile(
    rf"[^/]+/({_KEY}|[a-z][a-z-]*-{_KEY})\.partial"
    r"|try/kmatrix-[a-z0-9_]{8}(\.partial)?"
    r"|pip/(http|http-v2|wheels|selfcheck)(\.partial)?"
)


@dataclass(frozen=True)
class CacheEntry:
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
                    status = os.lstat(os.path.join(parent, name))
                    total += status.st_blocks * 512 // max(status.st_nlink, 1)  # two entries may share it
        return total


def entries(kind: str = "*") -> list[CacheEntry]:
    """Only what kmatrix made."""
    found = []
    for top in filter(None, (cache.root(), relocation.find(cache.root()))):
        for path in top.glob(f"{kind}/*/"):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if _ours(path):
                    found.append(CacheEntry(path, path.stat().st_mtime, _manifest(path)))
    return sorted(found, key=lambda entry: entry.label)


def _ours(path: Path) -> bool:
    label = f"{path.parent.name}/{path.name}"
    if path.is_symlink() or not path.is_dir():
        return False
    if not _LOCKED.fullmatch(label):
        return bool(_UNLOCKED.fullmatch(label))
    if path.with_suffix(".lock").exists():
        return True
    # A copy of the cache may lack the locks. The name in a manifest is not always among the inputs.
    described = _manifest(path)
    unnamed = {word: value for word, value in described.items() if word != "name"}
    return path.name in (cache.key(described), cache.key(unnamed))


def _manifest(path: Path) -> cache.Manifest:
    """Empty where there is none yet, or a power cut has damaged it."""
    try:
        manifest = json.loads((path / cache.MANIFEST).read_bytes())
    except (OSError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def remove(doomed: Iterable[CacheEntry]) -> None:
    """Call it inside `cache.alone`."""
    for entry in doomed:
        # Renamed first, so that half of an entry is never taken for the whole.
        leftover = entry.path.with_suffix(".partial")
        if entry.path != leftover:
            remove_tree(leftover)
            with contextlib.suppress(FileNotFoundError):
                entry.path.rename(leftover)
        remove_tree(leftover)
        if not entry.path.with_suffix("").exists():
            entry.path.with_suffix(".lock").unlink(missing_ok=True)


_DAY = 24 * 3600


def prune(names: Collection[str], days: float) -> list[int]:
    """Delete what was abandoned or not used for `days`, and return the size of each.

    `names` are kinds or entries to which that is limited, if there are any.
    """
    with cache.alone():
        present = entries()
        known = sorted({name for entry in present for name in (entry.kind, entry.label)})
        if unknown := sorted(set(names).difference(known)):
            raise BadInput(f"the cache holds no {unknown[0]}", suggest(unknown[0], known))
        doomed = [
            entry
            for entry in present
            if (not names or entry.kind in names or entry.label in names)
            and (entry.abandoned or entry.used <= time.time() - days * _DAY)
        ]
        sizes = [entry.size() for entry in doomed]
        remove(doomed)
    return sizes
