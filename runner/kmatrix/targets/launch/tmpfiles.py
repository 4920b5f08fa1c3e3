"""What systemd-tmpfiles removes when the host boots, or soon after. tmpfiles.d(5) has the rules."""

import fnmatch
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kmatrix.linux import sysfs

# The first that has a file's name counts.
_FOLDERS = ("etc", "run", "usr/local/lib", "usr/lib", "lib")
_SPECIFIERS = {
    "%": "%",
    "C": "/var/cache",
    "h": "/root",
    "L": "/var/log",
    "S": "/var/lib",
    "t": "/run",
    "T": "/tmp",
    "V": "/var/tmp",
}
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "M": 2.6e6, "y": 3e7}
# An image's times stand still during a sweep, which may take days.
_SHORTEST_AGE = 7 * 86400


@dataclass(frozen=True)
class _Rule:
    file: str
    line: str
    kind: str
    pattern: Path
    age: str

    def matches(self, path: Path) -> bool:
        parts = self.pattern.parts
        return len(path.parts) == len(parts) and all(map(fnmatch.fnmatchcase, path.parts, parts))


def remover(path: Path) -> str:
    """The rule that would remove `path`, with its file. Empty if there is none."""
    real = path.resolve()
    if real.is_block_device():
        return ""
    rules = list(_rules())
    spared = any(rule.kind == "x" and any(map(rule.matches, (real, *real.parents))) for rule in rules)
    for rule in rules:
        itself, above = rule.matches(real), any(map(rule.matches, real.parents))
        aged = rule.kind in "devqQC" and not spared and _seconds(rule.age) < _SHORTEST_AGE
        if (itself and rule.kind in "rR") or (above and (rule.kind in "DR" or aged)):
            return f"`{rule.line}` in {rule.file}"
    return ""


def _rules() -> Iterator[_Rule]:
    found = (path for folder in reversed(_FOLDERS) for path in sysfs.matching(f"/{folder}/tmpfiles.d/*.conf"))
    files = {os.path.basename(path): path for path in found}
    made = set()
    for _, name in sorted(files.items()):
        file = Path(sysfs.real(name))
        for line in file.read_text(errors="replace").splitlines() if file.is_file() else ():
            try:
                kind, path, _, _, _, age = (*shlex.split(line, comments=True), "-", "-", "-", "-")[:6]
            except ValueError:
                continue
            pattern = re.sub("%(.)", lambda found: _SPECIFIERS.get(found[1], "*"), path).rstrip("/")
            kind = kind.strip("!-=~^$+?")
            # Of two lines that make the same folder, the first counts.
            if kind in tuple("dDvqQ"):
                if pattern in made:
                    continue
                made.add(pattern)
            if len(kind) == 1 and pattern.startswith("/"):
                real = Path(os.path.realpath(sysfs.real(pattern)))
                yield _Rule(name, " ".join(line.split()), kind, real, age)


def _seconds(age: str) -> float:
    """Infinite where there is no age. What stands before a colon says which of a file's times count."""
    parts = re.findall(r"(\d+(?:\.\d+)?) *([a-zA-Z]*)", age.rpartition(":")[2])
    return sum(float(count) * _unit(unit) for count, unit in parts) if parts else float("inf")


def _unit(name: str) -> float:
    name = "M" if name.startswith("month") else name
    return _SECONDS.get(name[:2]) or _SECONDS.get(name[:1], 1)
