"""All that `launch` does to the running system beyond its files. The tests put a fake in its place."""

import os
import re
import signal
import time
from collections.abc import Sequence

from kmatrix.formats.records import Facts
from kmatrix.host import process
from kmatrix.host.errors import Failure
from kmatrix.linux import facts, kexec, sysfs, watchdog
from kmatrix.linux.errors import Refused
from kmatrix.targets.stick import devices

_BMC_WAIT = 30


class HostSystem:
    def is_root(self) -> bool:
        return os.geteuid() == 0

    def facts(self) -> Facts:
        return facts.read_facts()

    def volumes(self) -> list[devices.Volume]:
        return devices.volumes()

    def systemd_version(self) -> int:
        number = re.search(r"\d+", process.output(["systemctl", "--version"]))
        return int(number[0]) if number else 0

    def reach_bmc(self) -> None:
        """The drivers may have been loaded by hand before the launch."""
        if not sysfs.exists(watchdog.BMC):
            process.run(["modprobe", "--all", "ipmi_si", "ipmi_devintf"], check=False)
        give_up = time.monotonic() + _BMC_WAIT
        while not sysfs.exists(watchdog.BMC) and time.monotonic() < give_up:
            time.sleep(0.2)

    def bmc_running(self) -> bool | None:
        return watchdog.bmc_running()

    def set_bmc(self, seconds: int) -> None:
        watchdog.set_bmc(seconds)

    def can_start(self, command: Sequence[str]) -> bool:
        return process.run(command, check=False).returncode == 0

    def start_service(self, name: str, properties: Sequence[str], command: Sequence[str]) -> None:
        """One that lasts until the host is down."""
        options = (f"--property={text}" for text in properties)
        process.run(["systemd-run", "--quiet", "--collect", f"--unit={name}", *options, "--", *command])

    def stop_service(self, name: str) -> None:
        process.run(["systemctl", "stop", name], check=False)

    def load(self, kernel: bytes, initrd: bytes, cmdline: str) -> None:
        try:
            kexec.load_bytes(kernel, initrd, cmdline)
        except Refused as refusal:
            hint = "It needs CONFIG_KEXEC_FILE, and must not insist on signed kernels. `dmesg` may say more."
            raise Failure(f"the running kernel would not load the launcher: {refusal}", hint) from None

    def unload(self) -> None:
        kexec.unload()

    def leave(self) -> None:
        """Have systemd stop every service, unmount every file system, and jump."""
        # The shutdown signals this process too, which must not look like a change of mind.
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, signal.SIG_IGN)
        try:
            process.run(["systemctl", "kexec"])
        except Failure:
            if process.run(["systemctl", "is-system-running"], check=False).stdout.strip() != b"stopping":
                raise
