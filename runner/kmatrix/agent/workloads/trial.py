"""The agent's part in `kmatrix try`: process 1 of a sandbox that has nothing yet but its mounts."""

import contextlib
import os
import sys
from dataclasses import dataclass, replace

from kmatrix.agent.workloads import container, system
from kmatrix.agent.workloads.steps import Surroundings, run_steps
from kmatrix.formats.encoding import codec
from kmatrix.formats.workloads import FILES, WORK, Result, Workload
from kmatrix.linux import libc, paths

SOURCE = f"{system.PRIVATE}/source"
OWN_FILES = f"{system.PRIVATE}/files"


@dataclass(frozen=True)
class Trial:
    """`owners` are for the paths that are not root's. With `one_user`, only the workload's own exists."""

    workload: Workload
    layout: system.Layout
    owners: dict[str, system.Owner]
    one_user: bool
    storage: str
    notes: dict[str, str]


def main() -> None:
    """Reads a `Trial` from standard input, and prints its `Result`."""
    if os.getpid() != 1:
        sys.exit("This runs only in the sandbox of kmatrix try.")
    trial = codec.decode(Trial, sys.stdin.buffer.read())
    try:
        result = run_steps(trial.workload, _surroundings(trial))
    except OSError as error:
        result = Result(trial.workload.name, error=f"its place could not be made ready: {error}")
    sys.stdout.buffer.write(codec.encode(result))


def _surroundings(trial: Trial) -> Surroundings:
    workload, user = trial.workload, system.user(trial.workload)
    made = system.furnish("", SOURCE, trial.layout, OWN_FILES, workload)
    work = paths.resolve("", WORK)
    os.chmod("/dev/shm", 0o1777)
    # In the cache, a file has the owner who put it there.
    owners = {path: trial.owners.get(path, system.Owner(0, 0, owner.mode)) for path, owner in made.items()}
    owners[work] = made[work]
    if trial.one_user:
        owners = {path: _for_one_user(owner, user) for path, owner in owners.items()}
    system.hand_over("", owners)

    def settle() -> None:
        for folder in (trial.layout.on_disk or (WORK,)) if workload.scratch else ():
            _settle(folder, cold=workload.cache == "cold")

    surroundings = Surroundings(
        WORK, f"{FILES}/{workload.name}", trial.storage, settle, in_memory=("/", "/dev/shm")
    )
    notes = trial.notes | trial.layout.notes
    surroundings = replace(surroundings, user=system.ROOT if trial.one_user else user, notes=notes)
    return container.adapted(surroundings, workload, workload.image) if workload.image else surroundings


def _for_one_user(owner: system.Owner, user: system.User) -> system.Owner:
    """Every file is that user's, so its owner's permissions have to be those that the user would have."""
    if user.uid in (0, owner.uid):
        return system.Owner(0, 0, owner.mode)
    granted = owner.mode >> 3 if owner.gid in (user.gid, *user.groups) else owner.mode
    return system.Owner(0, 0, owner.mode & ~0o700 | (granted & 0o007) << 6)


def _settle(work: str, *, cold: bool) -> None:
    """What a sweep does with sync and drop_caches, but for one folder alone."""
    folder = os.open(work, os.O_RDONLY)
    libc.call("syncfs", folder)
    os.close(folder)
    for parent, _, names in os.walk(work) if cold else ():
        for path in (f"{parent}/{name}" for name in names):
            if os.path.isfile(path):
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
