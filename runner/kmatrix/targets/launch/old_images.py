"""The limits of an image whose `Plan.agent` is 0. Each of its kernels assembles the host's array."""

import os
import re
import tempfile
from pathlib import Path

from kmatrix.formats.journal import Journal
from kmatrix.formats.plan import KernelInfo
from kmatrix.formats.progress import Position
from kmatrix.host.errors import BadInput
from kmatrix.kernels.prebuilt.bzimage import read_header
from kmatrix.targets.launch.checks import cells_to_boot
from kmatrix.targets.launch.layout import Storage

_REMEDY = "Build the image again, or move it off the array. `kmatrix collect` saves the results that it has."
_FIRST_SOUND_CANDIDATE = 4


def check(journal: Journal, position: Position, where: Storage) -> None:
    if journal.plan.agent or not where.array:
        return
    cause = f"an older kmatrix built the image, whose kernels assemble /dev/{where.name}"
    if where.lockless:
        raise BadInput(f"{cause} and cannot do that with its lockless bitmap", _REMEDY)
    has_block_size = any(member.block_size for member in where.members.values())
    kernels = {"the launcher": _launcher(journal)} | {c.name: c.info for c in cells_to_boot(position)}
    for name, kernel in kernels.items():
        if has_block_size and _version(kernel) < (6, 19):
            flaw = "cannot read the superblocks, which Linux 6.19 or later wrote"
        elif not has_block_size and _may_store_block_size(kernel):
            flaw = "may change the superblocks so that Linux 6.18 and older reject every member"
        else:
            continue
        raise BadInput(f"{cause}, and {name} ({kernel.release}) {flaw}", _REMEDY)


def _may_store_block_size(kernel: KernelInfo) -> bool:
    """Linux does so in any array from commit 62ed1b582246 until a4166f1c4893, which is in 6.19-rc4.

    Before 6.19-rc1 such a tree calls itself 6.18.0, or a candidate for that.
    """
    version, candidate = (
        _version(kernel),
        re.search(r"(?<![a-z])rc(\d+)", f"{kernel.release} {kernel.version}"),
    )
    if version == (6, 18, 0):
        released = "package" in kernel.origin or kernel.origin.get("source", "").startswith("kernel.org:")
        return not released
    if version == (6, 19, 0):
        return candidate is not None and int(candidate[1]) < _FIRST_SOUND_CANDIDATE
    return not version


def _version(kernel: KernelInfo) -> tuple[int, ...]:
    found = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", kernel.release)
    return tuple(map(int, found.groups("0"))) if found else ()


def _launcher(journal: Journal) -> KernelInfo:
    """The plan describes only the cells' kernels."""
    assert journal.plan.launcher
    blob = journal.plan.launcher.kernel
    if same := next((cell for cell in journal.plan.cells if cell.boot.kernel == blob), None):
        return same.info
    with tempfile.NamedTemporaryFile() as file:
        file.write(os.pread(journal.descriptor, blob.size, blob.offset))
        file.flush()
        try:
            header = read_header(Path(file.name))
        except BadInput:
            raise BadInput("the image's launcher is damaged", "Copy the image again.") from None
    return KernelInfo(header.release, header.version)
