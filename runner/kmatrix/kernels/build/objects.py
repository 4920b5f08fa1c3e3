"""A folder of objects that is kept from one compile to the next, however the last one ended."""

import contextlib
import functools
import json
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from kmatrix.host import cache
from kmatrix.host.console import say
from kmatrix.host.files import remove_tree, replace
from kmatrix.kernels.sources.contents import walk
from kmatrix.kernels.sources.tree import NOT_FOR_X86

_COMPILED = (".c", ".S", ".rs")
# A zip file rounds a time to two seconds.
_ROUNDING = 2


@contextlib.contextmanager
def kept(lineage: cache.Manifest, config: Path, files: Iterable[str]) -> Iterator[Path]:
    """make's O= folder for a tree of these files, with that .config in it."""
    with cache.workspace("objects", lineage) as folder:
        objects, running, stamp = folder / "build", folder / "running", folder / "time"
        if objects.exists() and not _times_hold(stamp):
            say("Compiling from the start, as the times of the cached objects were lost or lie in the future")
            remove_tree(objects)
        objects.mkdir(exist_ok=True)
        # make removes a half-written file when it is interrupted, but cannot when it is killed.
        if running.exists():
            _forget_since(objects, running.stat().st_mtime_ns)
        _follow_names(objects, folder / "names.json", files)
        # A newer one would have Kconfig run again.
        if not (objects / ".config").exists() or (objects / ".config").read_bytes() != config.read_bytes():
            (objects / ".config").write_bytes(config.read_bytes())
        running.touch()
        _stamp(stamp)
        try:
            yield objects
        finally:
            running.unlink()
            # On a full disk, the compile's own failure is the one to tell.
            with contextlib.suppress(OSError):
                _stamp(stamp)


def _now(folder: Path) -> float:
    """By the clock of the file system, which may be a server's."""
    os.utime(folder)
    return folder.stat().st_mtime


def _stamp(stamp: Path) -> None:
    """Make a file that holds its own time."""
    now = _now(stamp.parent)
    replace(stamp, [json.dumps(now).encode()])
    os.utime(stamp, (now, now))


def _times_hold(stamp: Path) -> bool:
    """make goes by times alone, and would keep an outdated object that seems newer than its source."""
    if not stamp.exists():
        return True
    written: float = json.loads(stamp.read_text())
    return abs(stamp.stat().st_mtime - written) <= _ROUNDING and written <= _now(stamp.parent)


def _follow_names(objects: Path, record: Path, files: Iterable[str]) -> None:
    """make sees that a file has changed, but not always that one has come or gone."""
    names = {name for name in files if name.endswith((*_COMPILED, ".h")) and not NOT_FOR_X86.match(name)}
    earlier = set(json.loads(record.read_text())) if record.exists() else names
    # It would link an object whose source is gone, where a fresh build fails.
    for name in earlier - names:
        if name.endswith(_COMPILED):
            (objects / name).with_suffix(".o").unlink(missing_ok=True)
    # It would prefer a file that an earlier tree generated to the one that this tree brings.
    for path in filter(Path.is_file, (objects / name for name in names - earlier)):
        path.unlink()
    if headers := [name for name in names - earlier if name.endswith(".h")]:
        for target in list(_overtaken(objects, headers)):
            target.unlink(missing_ok=True)
    if earlier != names or not record.exists():
        replace(record, [json.dumps(list(names)).encode()])


def _overtaken(objects: Path, headers: Collection[str]) -> Iterator[Path]:
    """What was made with a header that one of these new ones may come before on the compiler's search path.

    A new include/linux/times.h does that to include/uapi/linux/times.h, and changes no file that make knows.
    """
    folders: dict[str, list[Path]] = {}
    for header in map(Path, headers):
        folders.setdefault(header.name, []).append(header.parent)

    @functools.cache
    def namesakes(word: str) -> list[Path]:
        return folders.get(os.path.basename(word), [])

    # Kbuild lists all that went into NAME in .NAME.cmd.
    for listing in objects.rglob(".*.cmd"):
        place = listing.parent.relative_to(objects)
        words = listing.read_text(errors="replace").split()
        if any(
            new == place or new.name == Path(word).parent.name for word in words for new in namesakes(word)
        ):
            yield listing.with_name(listing.stem[1:])


def _forget_since(objects: Path, start: int) -> None:
    (objects / ".config").unlink(missing_ok=True)
    for name in walk(objects):
        # The times of these tell make which options changed. Without them it would keep outdated objects.
        if not name.startswith("include/config/") and (objects / name).lstat().st_mtime_ns >= start:
            (objects / name).unlink()
