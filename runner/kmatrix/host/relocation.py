"""A stand-in for a part of the cache, where Kbuild cannot work in the cache itself.

Kbuild refuses a real path with a space or a colon, and its recipes trip over most other punctuation.
"""

import contextlib
import os
import re
import tempfile
from pathlib import Path

from kmatrix.host.console import say
from kmatrix.host.errors import Failure
from kmatrix.host.files import remove_tree

KINDS = ("trees", "clones", "copies", "objects")
_PARENT = "/var/tmp"
# Caches on disk have these two names.
LOCK, _LINK = "annex", "annex.link"
_PREFIX = "kmatrix-"


def needed(root: Path) -> bool:
    return not re.fullmatch(r"[\w/.+@-]+", str(root.resolve()))


def find(root: Path) -> Path | None:
    """The stand-in for the cache at `root`. Once the system clears it, anyone may take its name."""
    folder = (root / _LINK).resolve()
    named = folder.parent == Path(_PARENT).resolve() and folder.name.startswith(_PREFIX)
    return folder if named and folder.is_dir() and folder.stat().st_uid == os.getuid() else None


def attach(root: Path) -> Path:
    """A folder with a plain name, to hold `KINDS`. One process at a time may call this."""
    link = root / _LINK
    if folder := find(root):
        # The system deletes old files here one by one. This one is the oldest, so it tells of any loss.
        if (folder / "intact").exists():
            return folder
        for kind in KINDS:
            remove_tree(folder / kind)
        with contextlib.suppress(OSError):
            folder.rmdir()
    if link.is_symlink():
        link.unlink()
    elif link.exists():
        raise Failure(f"{link} is in the way of a link that the cache needs", "Move it elsewhere.")
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_PARENT)).resolve()
    say(f"Kbuild cannot work in {root}, for its spaces or punctuation. Sources and objects go to {folder}")
    (folder / "intact").touch()
    link.symlink_to(folder)
    return folder
