"""All that `launch` does to the running system beyond its files. The tests put a fake in its place."""

import ctypes
import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from kmatrix.formats.records import Facts
from kmatrix.host import process
from kmatrix.host.errors import Failure
from kmatrix.linux import facts, kexec, tuning
from kmatrix.targets.launch import bmc
from kmatrix.targets.stick import devices

_KEXEC_FILE_LOAD, _UNLOAD = 320, 1
_BMC, _BMC_WAIT = Path("/dev/ipmi0"), 30


class HostSystem:
    root = Path("/")

    def is_root(self) -> bool:
        return os.geteuid() == 0

    def facts(self) -> Facts:
        return facts.read_facts()

    def acpi_parameters(self) -> list[str]:
        return kexec.acpi_parameters()

    def volumes(self) -> list[devices.Volume]:
        return devices.volumes()

    def systemd_version(self) -> int:
        number = re.search(r"\d+", process.output(["systemctl", "--version"]))
        return int(number[0]) if number else 0

    def reach_bmc(self) -> None:
        """The drivers may have been loaded by hand before the launch."""
        if not _BMC.exists():
            process.run(["modprobe", "--all", "ipmi_si", "ipmi_devintf"], check=False)
        give_up = time.monotonic() + _BMC_WAIT
        while not _BMC.exists() and time.monotonic() < give_up:
            time.sleep(0.2)

    def bmc_running(self) -> bool | None:
        return bmc.running(_BMC)

    def set_bmc(self, seconds: int) -> None:
        bmc.set_timer(_BMC, seconds)

    def can_import(self, module: str) -> bool:
        """Whether this Python finds `module` without the user's environment, as a service has to."""
        command = [sys.executable, "-I", "-c", f"import {module}"]
        return process.run(command, check=False).returncode == 0

    def start_service(self, name: str, properties: Sequence[str], command: Sequence[str]) -> None:
        """One that lasts until the host is down."""
        options = (f"--property={text}" for text in properties)
        process.run(["systemd-run", "--quiet", "--collect", f"--unit={name}", *options, "--", *command])

    def stop_service(self, name: str) -> None:
        process.run(["systemctl", "stop", name], check=False)

    def load(self, kernel: bytes, initrd: bytes, cmdline: str) -> None:
        """By the system call itself, so that the host needs no kexec-tools."""
        with open(os.memfd_create("kernel"), "wb") as first, open(os.memfd_create("initrd"), "wb") as second:
            for file, data in ((first, kernel), (second, initrd)):
                file.write(data)
                file.flush()
            line = cmdline.encode() + b"\0"
            if error := _kexec_file_load(first.fileno(), second.fileno(), line, 0):
                hint = (
                    "It needs CONFIG_KEXEC_FILE, and must not insist on signed kernels. `dmesg` may say more."
                )
                raise Failure(f"the running kernel would not load the launcher: {os.strerror(error)}", hint)

    def unload(self) -> None:
        _kexec_file_load(-1, -1, b"", _UNLOAD)

    def wake_cpus(self) -> None:
        tuning.wake_cpus()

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


def _kexec_file_load(kernel: int, initrd: int, cmdline: bytes, flags: int) -> int:
    """The error number, or 0."""
    numbers = map(ctypes.c_long, (_KEXEC_FILE_LOAD, kernel, initrd, len(cmdline)))
    failed = ctypes.CDLL(None, use_errno=True).syscall(*numbers, cmdline, ctypes.c_long(flags))
    return ctypes.get_errno() if failed else 0
