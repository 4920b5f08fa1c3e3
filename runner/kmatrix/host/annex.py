"""A stand-in for a part of the cache, where Kbuild cannot work in the cache itself.

Kbuild refuses a real path with a space or a colon, and its recipes trip over most other punctuation.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

from kmatrix.host.console import say

KINDS = ("trees", "clones", "copies", "objects")
_PARENT = "/var/tmp"


def needed(root: Path) -> bool:
    return not re.fullmatch(r"[\w/.+@-]+", str(root.resolve()))


def attach(root: Path) -> None:
    """Link each of `KINDS` in `root` to a folder with a plain name. One process at a time may call this."""
    annex = (root / KINDS[0]).resolve().parent
    ours = (root / KINDS[0]).is_symlink() and annex.exists() and annex.stat().st_uid == os.getuid()
    # The system deletes old files here one by one. This one is the oldest, so it tells of any loss.
    if ours and (annex / "intact").exists():
        return
    if ours and annex.parent == Path(_PARENT).resolve():
        shutil.rmtree(annex)
    annex = Path(tempfile.mkdtemp(prefix="kmatrix-", dir=_PARENT))
    say(f"Kbuild cannot work in {root}, for its spaces or punctuation. Sources and objects go to {annex}")
    for kind in KINDS:
        (annex / kind).mkdir()
        if (root / kind).is_symlink():
            (root / kind).unlink()
        elif (root / kind).exists():  # from before the cache was moved here
            shutil.rmtree(root / kind)
        (root / kind).symlink_to(annex / kind)
    (annex / "intact").touch()
