"""The host's mounted file systems."""

from dataclasses import dataclass
from pathlib import PurePath

from kmatrix.linux import sysfs


@dataclass(frozen=True)
class Mount:
    """`number` is the mount's own, and `device` the major and minor of what is mounted."""

    number: str
    device: str
    point: str
    kind: str
    source: str
    options: str


def mounts() -> list[Mount]:
    found = []
    for line in sysfs.read("/proc/self/mountinfo").splitlines():
        row = [sysfs.unescaped(field) for field in line.split(" ")]
        kind, source = row[row.index("-") + 1 :][:2]
        found.append(Mount(row[0], row[2], row[4], kind, source, f"{row[5]},{row[-1]}"))
    return found


def holding(path: str) -> Mount | None:
    """Of two mounts on one point, the later hides the earlier."""
    above = [mount for mount in mounts() if PurePath(sysfs.resolve(path) or "/").is_relative_to(mount.point)]
    return max(reversed(above), key=lambda mount: len(mount.point), default=None)
