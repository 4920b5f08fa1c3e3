"""Whether KVM works here. /dev/kvm can exist, open, and yet boot nothing."""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.console import say
from kmatrix.host.errors import Failure
from kmatrix.targets.qemu.guest import Guest

# Seconds. Where KVM boots nothing, every run waits for a trial, so one that follows a timeout is brief.
_DEADLINE, _BRIEF_DEADLINE = 8, 3
_BRIEF_FOR = 600


def kvm_works(kernel: bytes) -> bool:
    """A yes holds until the host reboots. A no may come of a busy moment, so it is never kept."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    with contextlib.ExitStack() as held:
        try:
            notes = held.enter_context(cache.workspace("kvm", {"host boot": boot_id}))
        except Failure:  # running an image needs no cache
            notes = Path(held.enter_context(tempfile.TemporaryDirectory()))
        works, timed_out = notes / "works", notes / "timed-out"
        if works.exists():
            return True
        brief = timed_out.exists() and time.time() - timed_out.stat().st_mtime < _BRIEF_FOR
        say("Trying whether KVM can boot a kernel")
        try:
            if _boots(kernel, notes, _BRIEF_DEADLINE if brief else _DEADLINE):
                works.touch()
                return True
        except subprocess.TimeoutExpired:
            if not brief:
                timed_out.touch()
    say("KVM did not boot it, so this guest is emulated. `--cpu host` uses KVM without a trial.")
    return False


def _boots(kernel: bytes, folder: Path, deadline: float) -> bool:
    """Whether it gets as far as its panic for want of a root."""
    boot = ["-no-reboot", "-kernel", "bzImage", "-append", "console=ttyS0 quiet panic=-1"]
    try:
        (folder / "bzImage").write_bytes(kernel)
        with process.start([*Guest(cpu="host").machine(), *boot], cwd=folder) as qemu:
            return b"Unable to mount root" in qemu.communicate(timeout=deadline)[0]
    finally:
        (folder / "bzImage").unlink(missing_ok=True)
