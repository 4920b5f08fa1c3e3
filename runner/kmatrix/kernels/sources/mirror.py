"""A private copy of a tree, in which only the files that changed get a new time."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from kmatrix.host.files import remove_tree, replace
from kmatrix.kernels.sources.contents import Contents


def update(copy: Path, contents: Contents, only: Callable[[str], bool] | None = None) -> Path:
    """Make `copy/linux` hold these files and no others, and return it.

    A whole tree is made of hard links where it can be. A part is copied, as links share their times.
    """
    wanted = {name: state for name, state in contents.states().items() if not only or only(name)}
    record, tree = copy / "files.json", copy / "linux"
    present: dict[str, str] = json.loads(record.read_text()) if record.exists() else {}
    stale = sorted(name for name in present | wanted if present.get(name) != wanted.get(name))
    if not stale:
        return tree
    # Marked first, so that the next run puts them right if this one is interrupted.
    _write(record, present | dict.fromkeys(stale, "unknown"))
    for name in stale if tree.exists() else ():
        _remove(tree / name)
    new = [name for name in stale if name in wanted]
    copied = [name for name in new if only or not _link(contents.lies_at(name), tree / name)]
    for name, file in contents.read(copied):
        file.write(tree / name)
    # Through a link, make sees the time of the file that it leads to.
    for path in (tree / name for name in new if name in present):
        if path.is_symlink() and path.is_file() and path.resolve().is_relative_to(tree.resolve()):
            os.utime(path)
    _write(record, wanted)
    return tree


def _remove(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
    else:
        remove_tree(path)


def _link(source: Path | None, target: Path) -> bool:
    if not source:
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # not every file system has hard links
        return False
    os.utime(target, follow_symlinks=False)
    return True


def _write(record: Path, states: dict[str, str]) -> None:
    replace(record, [json.dumps(states).encode()])
