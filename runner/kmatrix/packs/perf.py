"""The pack that a profile is taken with: Debian's perf and the libraries that it loads, and nothing else."""

import shutil
from pathlib import Path

from kmatrix.host import cache, debian, elf
from kmatrix.host.console import say
from kmatrix.host.errors import Failure
from kmatrix.packs import tree

_PACKAGE = "linux-perf"


def build() -> Path:
    """The folder. `agent.workloads.profile.perf` knows its layout."""

    def make(entry: Path) -> None:
        say("Building the pack for perf")
        unpacked, root = entry / "unpacked", entry / "root"
        needed = debian.archive().closure([_PACKAGE])
        libraries = [p for p in needed if p.name == _PACKAGE or p.name.startswith(("lib", "zlib"))]
        for deb in debian.archive().download_all(libraries):
            debian.unpack(deb, unpacked)
        (root / "lib").mkdir(parents=True)
        copied = [Path(shutil.copy(unpacked / "usr/bin/perf", root))]
        for program in copied:
            needs = elf.needs(program.read_bytes())
            for name in needs.libraries if needs else ():
                if not (target := root / "lib" / name).exists():
                    shutil.copy(_library(unpacked, name), target)
                    copied.append(target)
        shutil.rmtree(unpacked)
        for path in (root, root / "lib", *copied):
            path.chmod(0o755)

    # Only perf's own version counts, since asking apt for all that it needs takes seconds.
    manifest = {_PACKAGE: debian.archive().package(_PACKAGE).sha256, "recipe": cache.recipe(__file__)}
    return cache.cached("packs", manifest, make, "perf") / "root"


def _library(unpacked: Path, name: str) -> Path:
    places = (tree.find(unpacked, f"{folder}/{name}") for folder in (*debian.LIBRARY_FOLDERS, "usr/lib"))
    if not (found := next(filter(None, places), None)):
        raise Failure(f"perf needs {name}, which none of the libraries that {_PACKAGE} depends on holds")
    return found
