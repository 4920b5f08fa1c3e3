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
_LINK = "annex.link"
_PREFIX = "kmatrix-"


def needed(root: Path) -> bool:
    return not re.fullmatch(r"[\w/.+@-]+", str(root.resolve()))


def find(root: Path) -> Path | None:
    """The annex of the cache at `root`. Once the system has cleared it, anyone may have taken its name."""
    annex = (root / _LINK).resolve()
    named = annex.parent == Path(_PARENT).resolve() and annex.name.startswith(_PREFIX)
    return annex if named and annex.is_dir() and annex.stat().st_uid == os.getuid() else None


def attach(root: Path) -> Path:
    """A folder with a plain name, to hold `KINDS`. One process at a time may call this."""
    link = root / _LINK
    if annex := find(root):
        # The system deletes old files here one by one. This one is the oldest, so it tells of any loss.
        if (annex / "intact").exists():
            return annex
        for kind in KINDS:
            remove_tree(annex / kind)
        with contextlib.suppress(OSError):
            annex.rmdir()
    if link.is_symlink():
        link.unlink()
    elif link.exists():
        raise Failure(f"{link} is in the way of a link that the cache needs", "Move it elsewhere.")
    annex = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_PARENT)).resolve()
    say(f"Kbuild cannot work in {root}, for its spaces or punctuation. Sources and objects go to {annex}")
    (annex / "intact").touch()
    link.symlink_to(annex)
    return annex
