"""Where the journal lies when firmware booted the image: on one of the machine's disks."""

import os
import time
from typing import NamedTuple

from kmatrix.agent.machines.running import RunningKernel
from kmatrix.formats.journal import SIGNATURE_AT, Journal, Unreadable
from kmatrix.linux import sysfs
from kmatrix.linux.errors import Stop

_NOT_DISKS = ("loop", "ram", "zram", "sr", "fd", "md", "dm-")
# Seconds without a new device, after which the launcher takes it that no second copy is about to appear.
_QUIET_TIME = 2.5


class Wanted(NamedTuple):
    """`token` and `offset` name a cell's attempt. `signature` is that of the disk that firmware booted."""

    image: str
    token: str = ""
    offset: int = 0
    signature: str = ""

    def matches(self, journal: Journal) -> bool:
        if journal.plan.id != self.image:
            return False
        if self.token:
            position = journal.resume(self.offset)
            return bool(position and position.pending and position.pending.token == self.token)
        signature = int.from_bytes(os.pread(journal.descriptor, 4, SIGNATURE_AT), "little")
        return self.signature in ("", f"{signature:08x}")


class BootedDisk:
    """Making one finds the disk, or raises Stop. No disk is opened for writing here."""

    def __init__(self, kernel: RunningKernel, wanted: Wanted) -> None:
        self.path = _find(kernel, wanted)

    def check(self) -> None:
        """The image has its disk to itself, so a failing one harms nothing else."""


def _find(kernel: RunningKernel, wanted: Wanted) -> str:
    """A cell's token proves its disk at once. The launcher has to rule out a second copy."""
    verdicts: dict[str, bool] = {}
    began = last_news = last_word = time.monotonic()
    while True:
        if news := kernel.discover():
            last_news = time.monotonic()
        for path in set(present()) - set(verdicts):
            if (verdict := holds(path, wanted)) is not None:
                verdicts[path], last_news = verdict, time.monotonic()
        copies, now = sorted(filter(verdicts.get, verdicts)), time.monotonic()
        settled = now - last_news > _QUIET_TIME if kernel.launcher and _may_be_late() else not news
        if (copies and settled) or now - began > kernel.settings.disk_wait:
            return choose(copies, sorted(verdicts), kernel.settings.disk_wait)
        if now - last_word > 10 and not copies:
            kernel.say("waiting for the disk")
            last_word = now
        time.sleep(0 if news else 0.1)


def present() -> list[str]:
    folders = (path for path in sysfs.children("/sys/block") if sysfs.read(f"{path}/size") not in ("", "0"))
    return [f"/dev/{name}" for name in map(os.path.basename, folders) if not name.startswith(_NOT_DISKS)]


def _may_be_late() -> bool:
    """Whether there is a controller that looks for its disks in the background."""
    folders = ("bus/usb/devices", "class/scsi_host", "class/nvme", "class/mmc_host")
    return any(sysfs.children(f"/sys/{folder}") for folder in folders)


def holds(path: str, wanted: Wanted) -> bool | None:
    """None if the disk cannot be read yet."""
    try:
        with open(path, "rb", buffering=0) as disk:
            return wanted.matches(Journal(disk.fileno()))
    except Unreadable:
        return False
    except OSError:
        return None


def choose(copies: list[str], looked_at: list[str], waited: int) -> str:
    if len(copies) > 1:
        raise Stop(
            f"{' and '.join(copies)} hold the same image, and nothing tells which one was booted. "
            "Remove one, or make each with `kmatrix write`"
        )
    if not copies:
        found = ", ".join(looked_at) or "none"
        raise Stop(
            f"the disk with this image did not appear in {waited} s (found: {found}). "
            "Try another port, or name its driver in the matrix's machine.modules"
        )
    return copies[0]
