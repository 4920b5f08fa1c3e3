"""A pack: a small Debian system with the workload's packages, made without root and without their scripts."""

import json
import os
import re
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

from kmatrix.formats.workloads import FILES
from kmatrix.host import cache, debian, process
from kmatrix.host.console import say
from kmatrix.host.errors import BadInput
from kmatrix.packs import python
from kmatrix.plan.workloads import WorkloadSpec

# The tools that scripts and Debian's packages take for granted.
_BASE = (
    *("bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip"),
    *("libc-bin", "mawk", "perl-base", "sed", "tar", "util-linux"),
)
_UNUSED = ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man")
_ETC = {
    "passwd": "root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost\n",
}
# LZ4 is the quickest to make and to read. Squashfs has had it since Linux 3.19.
_SQUASH = ("-comp", "lz4", "-all-root", "-no-xattrs", "-mkfs-time", "0", "-all-time", "1700000000", "-quiet")
_SQUASHFS_SINCE = (3, 19, 0)
_ABI_NOTE = struct.pack("<III4sI", 4, 16, 1, b"GNU", 0)


@dataclass(frozen=True)
class Pack:
    """`versions` are those of the packages that were named. `because` names what sets `oldest_kernel`."""

    root: Path
    versions: dict[str, str]
    oldest_kernel: tuple[int, ...]
    because: str


def build(spec: WorkloadSpec, files: Path | None) -> Pack:
    """With `files`, they are part of the pack."""
    table, archive = spec.table, debian.archive()
    extras = ["python3"] * bool(table.python) + ["libstdc++6"] * bool(table.python)
    extras += ["e2fsprogs"] * bool(spec.workload.scratch)
    named = {name.partition("=")[0]: name for name in (*_BASE, *extras, *table.debian)}
    packages = archive.closure(named.values())

    def make(entry: Path) -> None:
        say(f"Building the pack for {spec.name}")
        root = entry / "root"
        root.mkdir()
        _install([archive.download(package) for package in packages], root)
        wheels = python.install(table.python, root) if table.python else {}
        python.precompile(root)
        for name in table.unpack:
            _unpack(spec, root, name)
        if files:
            shutil.copytree(files, root / FILES.lstrip("/") / spec.name)
        needed = max(kernel_needed(root), (_SQUASHFS_SINCE, "its pack's format"))
        (entry / "facts.json").write_text(json.dumps({"wheels": wheels, "needed": needed}))

    manifest = {
        "debian": {package.name: package.version for package in packages},
        "python": sorted(table.python),
        "unpack": table.unpack,
        "files": files and [spec.name, files.parent.name],
        "recipe": [cache.file_digest(Path(module)) for module in (__file__, python.__file__)],
    }
    entry = cache.cached("packs", manifest, make)
    facts = json.loads((entry / "facts.json").read_text())
    asked = {name.partition("=")[0] for name in table.debian}
    versions = {p.name: p.version for p in packages if p.name in asked} | facts["wheels"]
    return Pack(entry / "root", versions, tuple(facts["needed"][0]), facts["needed"][1])


def squashed(root: Path) -> Path:
    def make(entry: Path) -> None:
        process.run(["mksquashfs", root, entry / "pack.squashfs", *_SQUASH])

    return cache.cached("packs", {"of": root.parent.name, "options": _SQUASH}, make) / "pack.squashfs"


def _install(debs: list[Path], root: Path) -> None:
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


def _unpack(spec: WorkloadSpec, root: Path, name: str) -> None:
    tarball = (root / name.lstrip("/")).resolve()
    if not (tarball.is_relative_to(root.resolve()) and tarball.is_file()):
        raise BadInput(f"workload.{spec.name}.unpack: its packages hold no file {name}")
    process.run(["tar", "--extract", "--no-same-owner", "--file", tarball], cwd=tarball.parent)
    tarball.unlink()


def kernel_needed(folder: Path) -> tuple[tuple[int, ...], str]:
    """The newest kernel that a program below `folder` asks for in its ELF note, and that program."""
    needed: tuple[tuple[int, ...], str] = ((), "")
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path) and os.access(path, os.X_OK):
                with open(path, "rb") as file:
                    head = file.read(4096)
                version = head.partition(_ABI_NOTE)[2][:12]
                if head.startswith(b"\x7fELF") and len(version) == 12:
                    needed = max(needed, (struct.unpack("<III", version), os.path.basename(path)))
    return needed
