"""Both root file systems against the contract, and a sweep on one that the user brings."""

import os
from pathlib import Path

import pytest

from kmatrix.host import debian, process
from kmatrix.initramfs import contract, newc
from kmatrix.initramfs.custom import custom_rootfs
from kmatrix.initramfs.debian import debian_rootfs
from kmatrix.results.opening import load_history
from kmatrix.targets.qemu.guest import Guest
from tests.system import harness

MATRIX = """
rounds = 1
quick = true
workloads = ["syscall", "packed"]

[kernels."6.1"]
binary = "debian:linux-image-amd64"

[kernels."6.12"]
binary = "debian:linux-image-6.12-amd64"

[variants.mitigated]
pti = true
retpoline = true
cmdline = "unknown_nmi_panic"

[workload.syscall]
metrics = ["getppid", "fork", "context_switch"]

[workload.packed]
debian = ["hello"]
storage = "disk"
space_mb = 8
user = "nobody"
command = "hello > greeting && cat greeting"
"""


@pytest.fixture(scope="module")
def default():
    return newc.unpack(debian_rootfs().cpio.read_bytes())


def test_the_default_root_file_system_meets_the_contract(default):
    assert contract.breaches(default) + contract.missing_devices(default) == []


def test_it_is_the_same_wherever_the_cache_is(default, tmp_path, monkeypatch):
    packages = debian.archive()
    monkeypatch.setattr(debian, "archive", lambda: packages)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a:b;c d=$e"))
    rootfs = debian_rootfs()
    assert rootfs.cpio.is_relative_to(tmp_path)
    assert newc.unpack(rootfs.cpio.read_bytes()).keys() == default.keys()
    maps = process.output([*rootfs.python, "-c", "print(open('/proc/self/maps').read())"])
    assert {str(tmp_path) in line for line in maps.splitlines() if "libc.so" in line} == {True}


@pytest.mark.optin
@pytest.mark.skipif("KMATRIX_ROOTFS" not in os.environ, reason="KMATRIX_ROOTFS has to name a rootfs.cpio")
def test_a_sweep_on_a_ready_cpio_measures_and_outlives_a_panic(tmp_path):
    cpio = Path(os.environ["KMATRIX_ROOTFS"])
    image = harness.build(tmp_path, MATRIX, "--rootfs", cpio)
    with harness.boot(image, guest=Guest(cpus=1)) as machine:
        machine.wait_for("running syscall")
        machine.ask("inject-nmi")
        machine.wait_until_off()

    report = harness.report(image)
    assert report["complete"], machine.text
    assert [boot["status"] for boot in report["boots"]] == ["failed", "ok", "ok"], machine.text
    assert all(boot["active"]["pti"] and boot["active"]["retpoline"] for boot in report["boots"])
    assert custom_rootfs(cpio).origin["name"] in harness.kmatrix("report", image, "--all").stdout

    panicked, retried, last = load_history(image).recorded_boots
    assert "the kernel panicked" in panicked.ended.reason
    assert {panicked.attempt.call, retried.attempt.call} == {"kexec_file_load", "kexec_load"}
    assert last.attempt.source == retried.cell.name != last.cell.name
    for recorded in (retried, last):
        syscall, packed = (each.result for each in recorded.measured)
        assert (syscall.error, len(syscall.metrics)) == ("", 3)
        assert (packed.error, packed.output.strip()) == ("", "Hello, world!")
        assert packed.notes["storage"].startswith("ext4 on disk")
