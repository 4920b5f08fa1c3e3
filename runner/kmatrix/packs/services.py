"""The folders that systemd would make for packages' services, at boot or as it starts them."""

import re
from collections.abc import Iterator
from pathlib import Path

from kmatrix.packs import tree
from kmatrix.packs.owners import Owners, Ownership

_UNIT_FOLDERS = {"Runtime": "/run", "State": "/var/lib", "Logs": "/var/log", "Cache": "/var/cache"}


def make_folders(root: Path) -> Owners:
    """Those that are missing. A pack has no systemd, so a workload starts each service itself."""
    users, groups = _numbers(root / "etc/passwd"), _numbers(root / "etc/group")
    made: Owners = {}
    for path, mode, user, group in (*_from_tmpfiles(root), *_from_units(root)):
        if re.fullmatch(r"/(run|var)(/\w[\w.-]*)+", path) and not tree.find(root, path):
            folder = tree.locate(root, path)
            folder.mkdir(0o755, parents=True)
            permissions = int(mode, 8) if re.fullmatch("[0-7]{3,4}", mode) else 0o755
            made[f"/{folder.relative_to(root)}"] = Ownership(
                users.get(user, 0), groups.get(group, 0), permissions
            )
    return made


def _numbers(table: Path) -> dict[str, int]:
    return {
        name: int(number) for name, number in re.findall(r"^([^:]+):[^:]*:(\d+)", table.read_text(), re.M)
    }


def _texts(root: Path, pattern: str) -> Iterator[str]:
    return (path.read_text(errors="replace") for path in sorted(root.glob(pattern)) if not path.is_symlink())


def _from_tmpfiles(root: Path) -> Iterator[tuple[str, ...]]:
    for text in _texts(root, "usr/lib/tmpfiles.d/*.conf"):
        for line in re.findall(r"^[dD]!?[ \t]+(.*)", text, re.M):
            yield (*line.split(), "-", "-", "-", "-")[:4]


def _from_units(root: Path) -> Iterator[tuple[str, ...]]:
    for text in _texts(root, "usr/lib/systemd/system/*.service"):
        settings = dict(re.findall(r"^(\w+)=(.*?)\s*$", text, re.M))
        user = settings.get("User", "")
        for kind, parent in _UNIT_FOLDERS.items():
            mode = settings.get(f"{kind}DirectoryMode", "")
            for name in settings.get(f"{kind}Directory", "").split():
                yield f"{parent}/{name}", mode, user, settings.get("Group", user)
