"""What is installed, so that boots from before and after an upgrade are never taken together."""

import contextlib
import fcntl
import os
import re
import subprocess
import time
from collections.abc import Iterable

from kmatrix.agent.machines.installed.state import Software
from kmatrix.formats.text import words
from kmatrix.linux import libc, sysfs

UPGRADE_WAIT = 1800
_LOCKS = ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/rpm/.rpm.lock")


def read(files: Iterable[str]) -> Software:
    return Software(_dpkg() or _pacman() or _rpm(), {path: _stamp(path) for path in files})


def _stamp(path: str) -> str:
    try:
        status = os.stat(sysfs.real(path))
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def _dpkg() -> dict[str, str]:
    found = {}
    for paragraph in sysfs.read("/var/lib/dpkg/status").split("\n\n"):
        fields = dict(re.findall(r"^(Package|Status|Architecture|Version): (.*)", paragraph, re.MULTILINE))
        if "Version" in fields and not fields["Status"].endswith(("config-files", "not-installed")):
            foreign = fields.get("Architecture", "all") not in ("all", "amd64")
            found[fields["Package"] + (f":{fields['Architecture']}" if foreign else "")] = fields["Version"]
    return found


def _pacman() -> dict[str, str]:
    names = (os.path.basename(path).rsplit("-", 2) for path in sysfs.children("/var/lib/pacman/local"))
    return {name: "-".join(version) for name, *version in names if version}


def _rpm() -> dict[str, str]:
    """Several versions of one package can be installed, as of the kernel."""
    if not sysfs.exists("/usr/bin/rpm"):
        return {}
    query = ["rpm", "--query", "--all", "--queryformat", r"%{NAME} %{VERSION}-%{RELEASE}\n"]
    done = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    found: dict[str, str] = {}
    for name, version in sorted(map(str.split, done.stdout.splitlines())):
        found[name] = f"{found.get(name, '')} {version}".strip()
    return found


def changes(before: Software, after: Software) -> str:
    """Empty if there are none."""
    found = []
    for name in sorted(before.packages | after.packages):
        old, new = before.packages.get(name), after.packages.get(name)
        if old != new:
            fate = f"went from {old} to {new}" if old and new else "was installed" if new else "was removed"
            found.append(f"{name} {fate}")
    found += [
        f"{path} was {'replaced' if after.files[path] else 'removed'}"
        for path, stamp in before.files.items()
        if after.files[path] != stamp
    ]
    return words.some(found)


def being_changed() -> bool:
    """Whether a package manager is at work."""
    for path in _LOCKS:
        with contextlib.suppress(OSError), open(sysfs.real(path), "rb") as file:
            if libc.is_locked(file.fileno(), fcntl.F_RDLCK):
                return True
    return sysfs.exists("/var/lib/pacman/db.lck")


def wait_until_still() -> bool:
    """Whether it came to that. A shutdown in the middle of an upgrade could leave the system unbootable."""
    give_up = time.monotonic() + UPGRADE_WAIT
    while being_changed():
        if time.monotonic() > give_up:
            return False
        time.sleep(1)
    return True
