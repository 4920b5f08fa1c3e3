"""An installed Debian as a folder, with a systemd that only keeps notes. The real agent runs at each boot."""

import os
import signal
import time
import types
from dataclasses import replace

import pytest

from kmatrix.agent.machines.installed import activity, systemd, workloads
from kmatrix.agent.machines.installed.parts import SERVICE
from kmatrix.agent.machines.installed.state import SystemOptions
from kmatrix.cli.system import show
from kmatrix.formats.records import Facts
from kmatrix.formats.workloads import Metric, Result
from kmatrix.host.errors import Failure
from kmatrix.linux import facts, kernel_log, kexec
from kmatrix.linux.cpu import msr
from kmatrix.linux.modules import drivers
from kmatrix.plan.load import load_matrix
from kmatrix.results.opening import load_history
from kmatrix.targets.system import service, services
from kmatrix.targets.system.start import start_sweep
from tests.files import write_files
from tests.unit.kernels.fake_linux.scripts.kbuild import bzimage

USUAL, OTHER = "6.1.0-50-amd64", "6.12.9-amd64"
COMMAND_LINE = f"BOOT_IMAGE=/boot/vmlinuz-{USUAL} root=UUID=1 ro console=ttyS1 init=/sbin/own -- single"
MATRIX = f"""
rounds = 2
workloads = ["query"]
[kernels.usual]
binary = "host"
[kernels.other]
binary = "installed:{OTHER}"
[axes]
pti = [false, true]
[workload.query]
command = "query"
"""
_CONFIG = "CONFIG_PAGE_TABLE_ISOLATION=y\nCONFIG_EXT4_FS=m\n"


class Lost(BaseException):
    """The kernel is gone, as by a panic or a power cut."""


def status_of(packages):
    return "\n".join(
        f"Package: {name}\nStatus: install ok installed\nArchitecture: amd64\nVersion: {version}\n"
        for name, version in packages.items()
    )


class FakeSystem:
    """Also stands for `HostSystem`. `during` is called with the name of each step, and may raise Lost.

    `boots` has "usual" or the command line for each. `registers` outlive a jump, and `usual_registers` are
    as the usual kernel sets them.
    """

    def __init__(self, folder, monkeypatch):
        self.root, self.matrix = folder / "root", folder / "matrix.toml"
        self.results = self.root / "srv/results"
        self.during, self.boots, self.said, self.failed = lambda step: None, [], [], []
        self.usual, self.usual_registers, self.clock, self.used = USUAL, {}, 0.0, 0.0
        self.load, self.shown, self.distrusted = 0.0, {}, []
        self.write(
            {
                "proc/self/mountinfo": "28 1 8:1 / / rw - ext4 /dev/sda1 rw",
                "sys/kernel/kexec_loaded": 0,
                "run/systemd/system/x": "",
                "etc/systemd/system/x": "",
                "boot/grub/grub.cfg": f"menuentry 'Debian' {{\nlinux /boot/vmlinuz-{USUAL} root=UUID=1\n}}",
                "var/lib/dpkg/status": status_of({"nginx": "1.22"}),
            }
        )
        for release in (USUAL, OTHER):
            self.install(release)
        self._boot(None)
        for owner, name, fake in (
            (systemd, "systemctl", self._systemctl),
            (facts, "read_facts", lambda sysctls=(): self.facts()),
            (kexec, "load_bytes", self._load),
            (kexec, "unload", lambda: setattr(self, "loaded", None)),
            (workloads, "run", self._measure),
            (drivers, "load", lambda *names: None),
            (kernel_log, "say", self.said.append),
            (kernel_log, "Reader", lambda: types.SimpleNamespace(new=str)),
            (msr, "read", lambda names: (dict(self.registers), set())),
            (msr, "write", self._write_registers),
            (time, "sleep", self._sleep),
            (time, "monotonic", lambda: self.clock),
            (signal, "signal", lambda *arguments: None),
            (os, "sync", lambda: None),
            (services, "python", lambda: str(self.root / "usr/bin/python3")),
            ("kmatrix.targets.launch.guards.program", None, lambda module: b""),
        ):
            monkeypatch.setattr(*filter(None, (owner, name)), fake)
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        monkeypatch.delenv("NOTIFY_SOCKET", raising=False)

    def write(self, files):
        write_files(self.root, files)

    def install(self, release, version="#1 SMP"):
        self.write(
            {
                f"boot/initrd.img-{release}": f"initramfs of {release}",
                f"boot/config-{release}": _CONFIG,
                f"lib/modules/{release}/modules.dep": "kernel/fs/ext4/ext4.ko:",
            }
        )
        image = bzimage(f"{release} (me@here) {version}", b"")
        (self.root / f"boot/vmlinuz-{release}").write_bytes(image)

    def start(self, matrix=MATRIX, *, dry_run=False, confirmed=True, host=None, **options):
        self.matrix.write_text(matrix)
        limits, loaded = SystemOptions(**options), load_matrix(self.matrix)
        return start_sweep(
            self, loaded, self.results, limits, host=host, confirmed=confirmed, dry_run=dry_run, show=show
        )

    def refusal(self, *arguments, **options):
        """Its words. Nothing has changed."""
        before = self.files()
        with pytest.raises(Failure) as refused:
            self.start(*arguments, **options)
        assert self.files() == before and not self.started
        return f"{refused.value} {refused.value.hint}"

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.root.rglob("*")}

    def left_behind(self):
        return [path for path in self.root.rglob("*kmatrix*") if not path.is_relative_to(self.root / "run")]

    def run(self):
        """Until the machine stays up."""
        while len(self.boots) < 100:
            try:
                if self.started:
                    with pytest.raises(SystemExit):
                        service.run()
                if self.target:
                    self.during("shutdown")
            except Lost:
                self.target = "reboot.target"
            if not self.target:
                return load_history(self.results)
            self._boot(self.loaded if self.target == "kexec.target" else None)
        raise AssertionError("an endless loop of boots")

    def _boot(self, loaded):
        self.release, self.cmdline = loaded or (self.usual, COMMAND_LINE)
        self.registers = self.registers if loaded else dict(self.usual_registers)
        self.loaded = self.target = None
        self.boots.append(self.cmdline if loaded else "usual")
        self.write({"proc/cmdline": self.cmdline, "proc/sys/kernel/random/boot_id": len(self.boots)})
        (self.root / "run/kmatrix-system-altered").unlink(missing_ok=True)
        self.started = (self.root / f"etc/systemd/system/multi-user.target.wants/{SERVICE}").exists()
        self._sleep(1)

    def _sleep(self, seconds):
        self.clock, self.used = self.clock + seconds, self.used + seconds * self.load
        self.write({"proc/stat": f"cpu {round(self.used * 100)} 0 0 0 0 0 0"})
        self.during("sleep" if seconds == activity.WINDOW else f"sleep {seconds}")

    def _systemctl(self, verb, *arguments):
        self.during(f"systemctl {verb}")
        if verb == "is-system-running":
            return True, "stopping" if self.target else "running"
        if verb == "list-units":
            return True, "\n".join(f"{unit} loaded failed failed" for unit in self.failed)
        if verb == "show" and arguments[-1] == "--":
            return True, "FinishTimestampMonotonic=40000000\nRuntimeWatchdogUSec=0"
        if verb == "show":
            return True, "\n\n".join(self.shown[name] for name in arguments if name in self.shown)
        if verb == "start" and arguments[-1].endswith(".target"):
            self.target = self.target or arguments[-1]
        elif SERVICE in arguments:
            self.started = verb == "start"
        return True, ""

    def _load(self, kernel, initrd, cmdline):
        self.during("load")
        release = initrd.decode().split()[-1]
        assert release.encode() in kernel
        self.loaded = release, cmdline

    def _measure(self, workload, plan, private):
        self.during("measure")
        self._sleep(10)
        return Result(workload.name, (Metric("wall", "s", "lower", (10.0,)),))

    def _write_registers(self, changes):
        self.during("write")
        for name, (mask, value) in changes.items():
            self.registers[name] = self.registers[name] & ~mask | value & mask

    def facts(self):
        off = "nopti" in self.cmdline
        found = Facts(self.release, "#1 SMP", cmdline=self.cmdline, cpus_online=1, memory=1 << 34)
        meltdown = "Vulnerable" if off else "Mitigation: PTI"
        spectre = "Vulnerable" if "nospectre_v2" in self.cmdline else "Mitigation: IBRS"
        files = {"meltdown": meltdown, "spectre_v2": spectre}
        return replace(found, cpu_flags=() if off else ("pti",), vulnerabilities=files)

    def is_root(self):
        return True

    def volumes(self):
        return []

    def encrypted_datasets(self):
        return set()

    def systemd_version(self):
        return 252

    def can_start(self, command):
        return True

    def bmc_running(self):
        return None

    def trusts(self, kernel):
        return not any(release.encode() in kernel for release in self.distrusted)


def once(host, step, deed, *, after=0):
    """Do it at that step of a cell, once it has been passed `after` times."""
    passed, earlier = [], host.during

    def during(name):
        earlier(name)
        if name == step:
            passed.append(name)
            if len(passed) == after + 1:
                deed()

    host.during = during


def lose():
    raise Lost
