"""Finding this image among the machine's disks. All are opened read-only here."""

import os
from dataclasses import dataclass

from kmatrix.agent.machine import Stop
from kmatrix.formats.journal import SIGNATURE_AT, Journal, Unreadable
from kmatrix.linux import sysfs

_NOT_DISKS = ("loop", "ram", "zram", "sr", "fd", "md", "dm-")


@dataclass(frozen=True)
class Wanted:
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


def present() -> list[str]:
    folders = (path for path in sysfs.children("/sys/block") if sysfs.read(f"{path}/size") not in ("", "0"))
    return [f"/dev/{name}" for name in map(os.path.basename, folders) if not name.startswith(_NOT_DISKS)]


def may_be_late() -> bool:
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
