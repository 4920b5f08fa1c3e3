"""A pack's files: Debian packages laid out without root and without running their scripts."""

import os
import re
import shutil
from pathlib import Path

from kmatrix.formats.workloads import FILES
from kmatrix.host import debian, elf, process
from kmatrix.host.errors import BadInput

_UNUSED = ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man")
_ETC = {
    "passwd": "root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost\n",
}


def install(debs: list[Path], root: Path) -> None:
    links: list[tuple[int, str, str]] = []
    control = root.parent / "control"
    for deb in debs:
        debian.unpack(deb, root)
        process.run(["dpkg-deb", "--control", deb, control])
        if (control / "postinst").exists():
            links += alternatives((control / "postinst").read_text(errors="replace"))
        shutil.rmtree(control)
    for folder in _UNUSED:
        shutil.rmtree(root / folder, ignore_errors=True)
    for _, link, target in sorted(links, reverse=True):
        path = root / link.lstrip("/")
        inside = path.parent.resolve().is_relative_to(root.resolve()) and path.parent.is_dir()
        if inside and os.path.lexists(root / target.lstrip("/")) and not os.path.lexists(path):
            path.symlink_to(target)
    for folder in ("dev", "proc", "sys", "tmp", FILES.lstrip("/")):
        (root / folder).mkdir(exist_ok=True)
    for name, text in _ETC.items():
        (root / "etc" / name).write_text(text)
    process.run(["chmod", "-R", "u+rwX,go+rX,ug-s", root])


def alternatives(script: str) -> list[tuple[int, str, str]]:
    """The priority, link and target of each alternative that a postinst installs: awk, cc, libblas."""
    links = []
    for call in re.findall(
        r"^[^#\n]*update-alternatives\s(.*--install.*)", script.replace("\\\n", " "), re.M
    ):
        if found := re.search(r"--install(?:\s+\S+){3}\s+(-?\d+)", call):
            for link, target in re.findall(r"--(?:install|slave)\s+(\S+)\s+\S+\s+([^\s;]+)", call):
                links.append((int(found[1]), link.strip("\"'"), target.strip("\"'")))
    return links


def unpack(root: Path, name: str) -> None:
    tarball = (root / name.lstrip("/")).resolve()
    if not (tarball.is_relative_to(root.resolve()) and tarball.is_file()):
        raise BadInput(f"unpack: the pack holds no file {name}", "Give its path as `dpkg -L` shows it.")
    process.run(["tar", "--extract", "--no-same-owner", "--file", tarball], cwd=tarball.parent)
    tarball.unlink()


def kernel_needed(folder: Path) -> tuple[tuple[int, ...], str]:
    """The newest kernel that a program below `folder` asks for in its ELF note, and that program."""
    needed: tuple[tuple[int, ...], str] = ((), "")
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path) and os.access(path, os.X_OK):
                with open(path, "rb") as file:
                    if version := elf.oldest_kernel(file.read(elf.HEAD)):
                        needed = max(needed, (version, os.path.basename(path)))
    return needed
