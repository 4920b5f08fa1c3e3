"""Code that is linked into a tree from outside counts as the tree's own, or an edit to it would go unseen.

Links at the top level are left alone. They lead to things such as build folders and disk images.
"""

import os
from pathlib import Path

from kmatrix.host import cache
from kmatrix.kernels.sources import git
from kmatrix.kernels.sources.contents import Contents, InFolder, SourceFile, read_file


def folder_as_it_is(folder: Path) -> InFolder:
    names, followed = [], set()
    for name in git.own_files(folder):
        path = folder / name
        if "/" in name and path.is_symlink() and path.exists():
            target = path.resolve()
            if not (target.is_relative_to(folder) or folder.is_relative_to(target)):
                if target.is_dir():
                    names += [f"{name}/{inner}" for inner in git.own_files(target)]
                    continue
                if target.is_file():
                    followed.add(name)
        names.append(name)
    states = {name: read_file(folder / name, follow=name in followed).state for name in names}
    return InFolder(folder, states, own=False, followed=followed)


def in_place_of_links(contents: Contents) -> dict[str, SourceFile | None]:
    """The changes that do this for a commit, a tarball or a patch.

    Those lie in no folder of the user's, so only a link with an absolute path can reach anything outside.
    """
    changes: dict[str, SourceFile | None] = {}
    for name, link in contents.read(name for name in contents.links() if "/" in name):
        path = Path(os.fsdecode(link.data))
        if not (path.is_absolute() and path.exists()):
            continue
        if path.is_file():
            changes[name] = read_file(path, follow=True)
        elif path.is_dir() and not cache.root().resolve().is_relative_to(path.resolve()):
            outside = folder_as_it_is(path.resolve())
            changes[name] = None
            changes |= {f"{name}/{inner}": file for inner, file in outside.read(outside.states())}
    return changes
