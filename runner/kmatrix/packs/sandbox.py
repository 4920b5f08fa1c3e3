"""Running a script inside a pack's folder as its root: no privilege, no network, nothing else in sight."""

import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path

from kmatrix.host import cache, debian, process
from kmatrix.host.errors import Failure

# What a script is given lies here, in memory, so that it leaves no trace in the pack.
GIVEN = "/mnt"

_BWRAP = (
    *("bwrap", "--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0", "--cap-drop", "ALL"),
    *("--die-with-parent", "--hostname", "localhost"),
)
_KERNEL_FOLDERS = ("--dev", "/dev", "--proc", "/proc", "--remount-ro", "/proc")
# A user namespace has one user. fakeroot lets scripts give files to others, and remembers it meanwhile.
# It is Debian's, since the host's may not suit the pack's C library.
_FAKEROOT = (
    *(f"{GIVEN}/fakeroot/usr/bin/fakeroot-sysv", "--faked", f"{GIVEN}/fakeroot/usr/bin/faked-sysv"),
    *("--lib", f"{GIVEN}/fakeroot/usr/lib/x86_64-linux-gnu/libfakeroot/libfakeroot-sysv.so"),
)
_ENVIRONMENT = (
    f"PATH={GIVEN}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    *("HOME=/root", "LC_ALL=C.UTF-8", "TZ=UTC", "FAKEROOTDONTTRYCHOWN=1"),
    *("DEBIAN_FRONTEND=noninteractive", "DEBCONF_NONINTERACTIVE_SEEN=true"),
)


@functools.cache
def obstacle() -> str:
    """Why this host cannot run scripts so, or nothing if it can."""
    try:
        trial = process.run([*_BWRAP, "--ro-bind", "/", "/", *_KERNEL_FOLDERS, "true"], check=False)
    except Failure as failure:
        return str(failure)
    said = trial.stderr.decode(errors="replace").strip()
    return (said or f"bwrap ended with status {trial.returncode}") if trial.returncode else ""


def run(root: Path, script: str, given: Mapping[str, Path]) -> bytes:
    """What the script printed. `given` are files that it can read below `GIVEN`, by their names there."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_text(script, errors="surrogateescape")
        command: list[str | Path] = [*_BWRAP, "--bind", root, "/", *_KERNEL_FOLDERS, "--tmpfs", GIVEN]
        for name, path in {**given, "fakeroot": _fakeroot(), "script": Path(file.name)}.items():
            command += ["--ro-bind", path, f"{GIVEN}/{name}"]
        command += ["--chdir", "/", "/usr/bin/env", "-i", *_ENVIRONMENT, *_FAKEROOT]
        return process.run([*command, "/bin/sh", "-e", f"{GIVEN}/script"]).stdout


def _fakeroot() -> Path:
    packages = debian.archive().packages(["fakeroot", "libfakeroot"])

    def unpack(entry: Path) -> None:
        for deb in debian.archive().download_all(packages):
            debian.unpack(deb, entry)

    return cache.cached("packs", {"packages": [p.sha256 for p in packages]}, unpack, "fakeroot")
