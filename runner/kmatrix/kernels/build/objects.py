"""A folder of objects that is kept from one compile to the next, however the last one ended."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kmatrix.host import cache
from kmatrix.kernels.sources.contents import walk


@contextlib.contextmanager
def kept(lineage: cache.Manifest, config: Path) -> Iterator[Path]:
    """make's O= folder, with that .config in it."""
    with cache.workspace("objects", lineage) as folder:
        objects, running = folder / "build", folder / "running"
        objects.mkdir(exist_ok=True)
        # make removes a half-written file when it is interrupted, but cannot when it is killed.
        if running.exists():
            _forget_since(objects, running.stat().st_mtime_ns)
        # A newer one would have Kconfig run again.
        if not (objects / ".config").exists() or (objects / ".config").read_bytes() != config.read_bytes():
            (objects / ".config").write_bytes(config.read_bytes())
        running.touch()
        try:
            yield objects
        finally:
            running.unlink()


def _forget_since(objects: Path, start: int) -> None:
    (objects / ".config").unlink(missing_ok=True)
    for name in walk(objects):
        # The times of these tell make which options changed. Without them it would keep outdated objects.
        if not name.startswith("include/config/") and (objects / name).lstat().st_mtime_ns >= start:
            (objects / name).unlink()
