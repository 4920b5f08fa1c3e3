"""Whether KVM works here. /dev/kvm can exist, open, and yet boot nothing."""

import contextlib
import os
import subprocess
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.console import say
from kmatrix.sweep.guest import Guest

_DEADLINE = 8


def kvm_works(kernel: bytes) -> bool:
    """Boots `kernel` as far as its panic for want of a root. The answer holds until the host reboots."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False

    def trial(entry: Path) -> None:
        say("Trying whether KVM can boot a kernel")
        (entry / "bzImage").write_bytes(kernel)
        boot = ["-no-reboot", "-kernel", "bzImage", "-append", "console=ttyS0 quiet panic=-1"]
        with (
            process.start([*Guest(cpu="host").machine(), *boot], cwd=entry) as qemu,
            contextlib.suppress(subprocess.TimeoutExpired),
        ):
            if b"Unable to mount root" in qemu.communicate(timeout=_DEADLINE)[0]:
                (entry / "works").touch()
        (entry / "bzImage").unlink()

    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return (cache.cached("kvm", {"host boot": boot_id}, trial) / "works").exists()
