"""A pack whose packages are only unpacked, with the least that their scripts would have added."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from kmatrix.host import process
from kmatrix.packs import tree
from kmatrix.packs.owners import Owners, Ownership

_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/run/lock")
_LINKS = (("/var/run", "/run"), ("/var/lock", "/run/lock"))


def install(debs: Sequence[Path], root: Path) -> Owners:
    tree.extract(debs, root)
    process.run(["chmod", "-R", "u+rwX,go+rX,go-w,ug-s", root])
    for path in (*_SHARED_FOLDERS, "/srv", "/opt", "/usr/local/bin"):
        (root / path[1:]).mkdir(parents=True, exist_ok=True)
    for link, target in _LINKS:
        (root / link[1:]).rmdir()
        (root / link[1:]).symlink_to(target)
    shutil.copyfile(root / "usr/share/libc-bin/nsswitch.conf", root / "etc/nsswitch.conf")
    scripts = (process.run(["dpkg-deb", "--info", deb, "postinst"], check=False).stdout for deb in debs)
    links = [link for script in scripts for link in alternatives(script.decode(errors="replace"))]
    for _, link, target in sorted(links, reverse=True):
        folder, name = tree.find(root, os.path.dirname(link)), os.path.basename(link)
        if link.startswith("/") and folder and tree.find(root, target) and not os.path.lexists(folder / name):
            (folder / name).symlink_to(target)
    return dict.fromkeys(_SHARED_FOLDERS, Ownership(0, 0, 0o1777))


def alternatives(script: str) -> list[tuple[int, str, str]]:
    """The priority, link and target of each alternative that a postinst spells out: awk, cc, libblas."""
    links = []
    for call in re.findall(
        r"^[^#\n]*update-alternatives\s(.*--install.*)", script.replace("\\\n", " "), re.M
    ):
        if found := re.search(r"--install(?:\s+\S+){3}\s+(-?\d+)", call):
            for link, target in re.findall(r"--(?:install|slave)\s+(\S+)\s+\S+\s+([^\s;]+)", call):
                links.append((int(found[1]), link.strip("\"'"), target.strip("\"'")))
    return links
