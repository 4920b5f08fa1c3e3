"""Build products under `$XDG_CACHE_HOME/kmatrix`, keyed by a readable manifest of their inputs."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

from kmatrix.host import relocation
from kmatrix.host.console import say
from kmatrix.host.errors import Failure
from kmatrix.host.files import remove_tree

Manifest = Mapping[str, object]
MANIFEST = "manifest.json"
ELSEWHERE = "Point XDG_CACHE_HOME at a folder that you can write to."


def root() -> Path:
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kmatrix"
    except RuntimeError:
        raise Failure("this user has no home folder to keep the cache in", ELSEWHERE) from None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digest(folder: Path) -> str:
    """A digest of the names, contents and execute bits of the files below `folder`."""
    files = sorted(p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    listing = [(str(p.relative_to(folder)), file_digest(p), os.access(p, os.X_OK)) for p in files]
    return key({"files": listing})


def recipe(*modules: str) -> str:
    """A digest of the code that makes an entry, so that an old entry does not hide a mend."""
    return key({"code": [file_digest(Path(module)) for module in modules]})


def key(manifest: Manifest) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:16]


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other runs of kmatrix away from `path`. The lock ends with the process, however that ends."""
    if path.is_relative_to(root()):
        _join(root())
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(path.name + ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another kmatrix that works on {path}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(kind: str, manifest: Manifest, make: Callable[[Path], object], name: str = "") -> Path:
    """The folder that `make` fills for these inputs. It is published by rename: whole or not at all.

    `name` says what it was first made for, where that is none of its inputs.
    """
    entry = _folder(kind) / key(manifest)
    with locked(entry):
        if not entry.is_dir():
            partial = entry.with_suffix(".partial")
            remove_tree(partial)
            partial.mkdir()
            try:
                make(partial)
                described = {"name": name, **manifest} if name else manifest
                (partial / MANIFEST).write_text(json.dumps(described, indent=2, sort_keys=True) + "\n")
                partial.rename(entry)
            except OSError as error:
                if error.errno and not error.filename:  # a full disk, as a rule
                    error.filename = str(entry)
                raise
            finally:
                with contextlib.suppress(OSError):  # the first failure is the one to tell
                    remove_tree(partial)
        os.utime(entry)  # when it was last used, for pruning
    return entry


@contextlib.contextmanager
def workspace(kind: str, manifest: Manifest) -> Iterator[Path]:
    """A folder that is worked in and kept from run to run. The block has it to itself."""
    entry = cached(kind, manifest, lambda _: None)
    with locked(entry):
        yield entry


def _folder(kind: str) -> Path:
    if kind not in relocation.KINDS or not relocation.needed(root()):
        return root() / kind
    with locked(root() / relocation.LOCK):
        return relocation.attach(root()) / kind


@functools.cache
def _join(folder: Path) -> IO[str]:
    """Entries are used long after `cached` returns, so a run shares a lock on the cache until it ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Readable, since NFS grants a shared lock on no other file.
        lock = (folder / "users.lock").open("a+")
    except OSError as error:
        raise Failure(f"the cache {folder} cannot be written: {error.strerror}", ELSEWHERE) from None
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Have the whole cache to oneself, in order to delete from it."""
    lock = _join(root())
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    except BlockingIOError:
        raise Failure(f"another kmatrix is using {root()}", "Try again when it has ended.") from None
    finally:
        fcntl.flock(lock, fcntl.LOCK_SH)
