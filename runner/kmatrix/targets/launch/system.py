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
from kmatrix.linux.errors import Refused, Untrusted
from kmatrix.targets.stick import devices

_BMC_WAIT = 30


class HostSystem:
    def is_root(self) -> bool:
        return os.geteuid() == 0

    def facts(self) -> Facts:
        return facts.read_facts()

    def volumes(self) -> list[devices.Volume]:
        return devices.volumes()

    def is_blank(self, device: str) -> bool:
        """Whether it has no signature of a file system, an array or a partition table."""
        found = process.run(["wipefs", "--no-act", device], check=False)
        return not (found.returncode or found.stdout)

    def physical_volumes(self) -> list[tuple[str, str, str, int]]:
        """The volume group, path, `major:minor` and free bytes of each of LVM's."""
        columns = "--options=vg_name,pv_name,pv_major,pv_minor,pv_free"
        options = ("--readonly", "--noheadings", "--units=b", "--nosuffix", "--separator=|", columns)
        listing = process.run(["lvm", "pvs", *options], check=False).stdout.decode(errors="replace")
        rows = (line.strip().split("|") for line in listing.splitlines() if line.count("|") == 4)
        return [(group, path, f"{major}:{minor}", int(free)) for group, path, major, minor, free in rows]

    def encrypted_datasets(self) -> set[str]:
        """It asks for all properties, because ZFS before 0.8 would reject the name of this one."""
        listing = process.output(["zfs", "get", "-H", "-t", "filesystem", "-o", "name,property,value", "all"])
        rows = (line.split("\t") for line in listing.splitlines())
        return {row[0] for row in rows if row[1:2] == ["encryption"] and row[2] != "off"}

    def initramfs_files(self) -> list[str]:
        """Of the one that dracut made for the running kernel. Empty if that cannot be found or read."""
        listing = process.run(["lsinitrd"], check=False).stdout.decode(errors="replace")
        return [line.partition(" -> ")[0].rpartition(" ")[2] for line in listing.splitlines()]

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
        """As a service."""
        trial = ["systemd-run", "--quiet", "--collect", "--property=Type=oneshot", "--", *command]
        return process.run(trial, check=False).returncode == 0

    def start_service(self, name: str, properties: Sequence[str], command: Sequence[str]) -> None:
        """One that lasts until the host is down."""
        options = (f"--property={text}" for text in properties)
        process.run(["systemd-run", "--quiet", "--collect", f"--unit={name}", *options, "--", *command])

    def stop_service(self, name: str) -> None:
        process.run(["systemctl", "stop", name], check=False)

    def trusts(self, kernel: bytes) -> bool:
        """Only loading it tells. A kernel that someone else has loaded is left in its place."""
        if "1" in (sysfs.read("/sys/kernel/kexec_loaded"), sysfs.read("/sys/kernel/kexec/loaded")):
            return True
        try:
            kexec.load_bytes(kernel, bytes(4), "")
        except Refused as refusal:
            return not isinstance(refusal, Untrusted)
        finally:
            kexec.unload()
        return True

    def load(self, kernel: bytes, initrd: bytes, cmdline: str) -> None:
        try:
            kexec.load_bytes(kernel, initrd, cmdline)
        except Refused as refusal:
            hint = "It needs CONFIG_KEXEC_FILE, and may insist on a key that it trusts. `dmesg` may say more."
            raise Failure(f"the running kernel would not load the launcher: {refusal}", hint) from None

    def unload(self) -> None:
        kexec.unload()

    def leave(self) -> None:
        """Have systemd stop every service, unmount every file system, and jump."""
        # It may have read kexec.target before that got its time limit.
        process.run(["systemctl", "daemon-reload"], check=False)
        # The shutdown signals this process too, which must not look like a change of mind.
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, signal.SIG_IGN)
        try:
            process.run(["systemctl", "kexec"])
        except Failure:
            if process.run(["systemctl", "is-system-running"], check=False).stdout.strip() != b"stopping":
                raise
