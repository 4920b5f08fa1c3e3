"""Putting a service of ours among the host's, and taking it away again."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from kmatrix.host import files
from kmatrix.linux import sysfs

FOLDER = "/etc/systemd/system"
# For kexec.target, which lacks the limit that reboot.target has. A service that never stops would hold the
# machine for good, without SSH.
SHUTDOWN_MINUTES = 30
SHUTDOWN_LIMIT = f"[Unit]\nJobTimeoutSec={SHUTDOWN_MINUTES}min\nJobTimeoutAction=reboot-force\n"


def on_host(path: str) -> Path:
    return Path(sysfs.real(path))


def paths(name: str, target: str) -> tuple[Path, Path]:
    """The link by which `target` wants the unit, and the unit."""
    return on_host(f"{FOLDER}/{target}.wants/{name}"), on_host(f"{FOLDER}/{name}")


def enable(name: str, target: str, text: str) -> None:
    """For the next boot. Durable once it returns."""
    link, unit = paths(name, target)
    write(unit, text.encode())
    link.parent.mkdir(exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(f"../{name}")
    files.flush(link.parent)


def write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, [data], 0o644)


def remove(candidates: Iterable[Path]) -> bool:
    """Whether there was any."""
    found = [path for path in candidates if os.path.lexists(path)]
    for path in found:
        path.unlink()
        files.flush(path.parent)
    return bool(found)


def can_run(path: str) -> bool:
    """systemd runs no program with one of these characters in its path, however it is quoted."""
    return not re.search(r"[\"'\\\x00-\x1f\x7f]", path)


def quoted(word: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'


def program(path: str) -> str:
    """As a unit's file has to spell it."""
    return quoted(path.replace("%", "%%"))
