"""The few files of Debian's kernel sources that the oracle reads, taken from the package and cached."""

import subprocess
import tempfile
from pathlib import Path

from kmatrix.host import cache, debian
from kmatrix.kernels.sources.contents import InFolder, walk

# Each tree's suite and package.
PACKAGES = {
    "5.10": ("bullseye", "linux-source-5.10"),
    "6.1": ("bookworm", "linux-source-6.1"),
    "6.12": ("bookworm", "linux-source-6.12"),
    "7.3": ("trixie-backports", "linux-source-7.3"),
}
_WANTED = (
    "arch/x86/Kconfig",
    "arch/x86/include/*",
    "arch/x86/kernel/cpu/*",
    "arch/x86/kernel/process.c",
    "arch/x86/lib/cmdline.c",
    "arch/x86/mm/pti.c",
    "include/linux/cpu*.h",
    "include/uapi/linux/prctl.h",
    "kernel/cpu.c",
    "security/Kconfig",
)


def contents(tree: str) -> InFolder:
    return InFolder(files(tree), dict.fromkeys(walk(files(tree)), ""), own=True)


def files(tree: str) -> Path:
    """A folder laid out like the tree."""
    suite, name = PACKAGES[tree]
    archive = debian.archive(suite)
    package = archive.package(name)

    def extract(entry: Path) -> None:
        with tempfile.TemporaryDirectory(dir=entry) as scratch:
            debian.unpack(archive.download(package), Path(scratch))
            tarball = next(Path(scratch).glob("usr/src/linux-source-*.tar.*"))
            options = ["--no-same-owner", "--strip-components=1", "--wildcards", f"--directory={entry}"]
            members = [f"{name}/{pattern}" for pattern in _WANTED]
            subprocess.run(["tar", "--extract", *options, "--file", tarball, *members], check=True)

    manifest = {"name": f"{package.name} {package.version}", "sha256": package.sha256, "files": _WANTED}
    return cache.cached("oracle", manifest, extract)
