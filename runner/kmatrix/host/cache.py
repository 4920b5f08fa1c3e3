"""Build products under `$XDG_CACHE_HOME/kmatrix`, keyed by a readable manifest of their inputs."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from kmatrix.host.console import say

Manifest = Mapping[str, object]


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kmatrix"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digest(folder: Path) -> str:
    """A digest of the names, contents and execute bits of the files below `folder`."""
    files = sorted(p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    listing = [(str(p.relative_to(folder)), file_digest(p), os.access(p, os.X_OK)) for p in files]
    return key({"files": listing})


def key(manifest: Manifest) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:16]


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other runs of kmatrix away from `path`. The lock ends with the process, however that ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(path.name + ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another kmatrix that works on {path}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(kind: str, manifest: Manifest, make: Callable[[Path], object]) -> Path:
    """The folder that `make` fills for these inputs. It is published by rename: whole or not at all."""
    entry = root() / kind / key(manifest)
    with locked(entry):
        if not entry.is_dir():
            partial = entry.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                make(partial)
                (partial / "manifest.json").write_text(json.dumps(manifest, indent=2, sort_keys=True) + "\n")
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        os.utime(entry)  # when it was last used, for pruning
    return entry
