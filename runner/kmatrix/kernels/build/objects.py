"""A folder of objects that is kept from one compile to the next, however the last one ended."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from kmatrix.host import cache
from kmatrix.host.files import replace
from kmatrix.kernels.sources.contents import walk


@contextlib.contextmanager
def kept(lineage: cache.Manifest, config: Path, files: Iterable[str]) -> Iterator[Path]:
    """make's O= folder for a tree of these files, with that .config in it."""
    with cache.workspace("objects", lineage) as folder:
        objects, running = folder / "build", folder / "running"
        objects.mkdir(exist_ok=True)
        # make removes a half-written file when it is interrupted, but cannot when it is killed.
        if running.exists():
            _forget_since(objects, running.stat().st_mtime_ns)
        _forget_removed(objects, folder / "sources.json", files)
        # A newer one would have Kconfig run again.
        if not (objects / ".config").exists() or (objects / ".config").read_bytes() != config.read_bytes():
            (objects / ".config").write_bytes(config.read_bytes())
        running.touch()
        try:
            yield objects
        finally:
            running.unlink()


def _forget_removed(objects: Path, record: Path, files: Iterable[str]) -> None:
    """make would link an object whose source is gone, where a fresh build fails."""
    sources = {name for name in files if name.endswith((".c", ".S", ".rs"))}
    earlier = set(json.loads(record.read_text())) if record.exists() else set()
    for name in earlier - sources:
        (objects / name).with_suffix(".o").unlink(missing_ok=True)
    if earlier != sources:
        replace(record, [json.dumps(list(sources)).encode()])


def _forget_since(objects: Path, start: int) -> None:
    (objects / ".config").unlink(missing_ok=True)
    for name in walk(objects):
        # The times of these tell make which options changed. Without them it would keep outdated objects.
        if not name.startswith("include/config/") and (objects / name).lstat().st_mtime_ns >= start:
            (objects / name).unlink()
