"""Owners and modes. In the cache all of a pack belongs to whoever built it, so these are kept beside it."""

import os
import re
import shlex
import stat
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Ownership(NamedTuple):
    user: int
    group: int
    mode: int


# By absolute path in the pack. What is not listed belongs to root, with the mode that it has in the cache.
Owners = dict[str, Ownership]

# Run under fakeroot, this prints what `settle` reads.
LIST = r"find / -xdev \( -type d -o -type f \) -printf '%U %G %m %p\0'"


def restoring(owners: Owners) -> str:
    """A script that tells a new fakeroot what an earlier one knew."""
    return "".join(
        f"chown {user}:{group} {shlex.quote(path)}; chmod {mode:05o} {shlex.quote(path)}\n"
        for path, (user, group, mode) in owners.items()
    )


def settle(root: Path, listing: bytes) -> Owners:
    """Give each file in `root` a mode that is safe in a cache, and return what it should really have."""
    lists = (root / "var/lib/dpkg/info").glob("*.list")
    shipped = {os.fsdecode(line) for file in lists for line in file.read_bytes().splitlines()}
    entries = (os.fsdecode(line).split(" ", 3) for line in listing.split(b"\0")[:-1])
    seen: Owners = {}
    owners: Owners = {}
    for user, group, octal, path in entries:
        real = root / path[1:]
        if path in ("/dev", "/proc", "/mnt") or not os.path.lexists(real):
            continue
        owner, folder = Ownership(int(user), int(group), int(octal, 8)), real.is_dir()
        if path in shipped:
            # It is public anyway, and a workload that runs as nobody may want to start from it.
            owner = owner._replace(mode=owner.mode | (0o555 if folder else 0o444))
        elif (parent := seen.get(str(PurePosixPath(path).parent))) and parent.user and not owner.user:
            # fakeroot does not note who makes a file, as when a database's own user fills its folder.
            owner = Ownership(parent.user, owner.group or parent.group, owner.mode)
        seen[path] = owner
        safe = owner.mode & 0o755 | (stat.S_IRWXU if folder else 0o600)
        real.chmod(safe)
        if owner not in ((0, 0, safe), (0, 0, safe & ~stat.S_IWUSR)):
            owners[path] = owner
    return owners


def squashfs_actions(owners: Owners) -> str:
    """For mksquashfs, whose -all-root would allow no exception."""
    lines = ["guid(0,0)@true"]
    for path, (user, group, mode) in owners.items():
        # A wildcard stands for whatever its parser would take for syntax.
        pattern = re.sub(rb"[^\w/.-]", b"?", os.fsencode(path[1:])).decode()
        lines += [f"guid({user},{group})@pathname({pattern})", f"chmod({mode:04o})@pathname({pattern})"]
    return "\n".join(lines) + "\n"
