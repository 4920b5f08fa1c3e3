"""The main job on Debian's ready-made kernels, through the real commands."""

import signal
import subprocess
from pathlib import Path

import pytest

from kmatrix.host.cache import file_digest
from kmatrix.sweep.guest import Guest
from kmatrix.sweep.results import load_history
from tests.system.harness import KMATRIX, STOCK, boot, build, kmatrix, report, sweep

WISHES = f"""
rounds = 1
workloads = ["syscall", "hello"]
quick = true
baseline = "off"
{STOCK}
[variants.empty]
[variants.forced]
pti = true
retpoline = true
[variants.off]
pti = false
retpoline = false
[variants.impossible]
spectre_v2 = "eibrs"
[workload.syscall]
metrics = ["getppid"]
[workload.hello]
command = "test ! -e /was-here && touch /was-here && echo @metric answer 42 things higher"
"""
TWO_KERNELS = f"""
rounds = 1
workloads = ["hello"]
{STOCK}
[kernels.newer]
binary = "debian:linux-image-6.12-amd64"
[variants.empty]
[workload.hello]
command = "true"
"""


def processes_with(image):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] * (str(image).encode() in path.read_bytes())
        except OSError:
            continue
    return found


class TestOnACpuThatMeltdownSpares:
    @pytest.fixture(scope="class")
    def image(self, tmp_path_factory):
        image = build(tmp_path_factory.mktemp("épyc, with a comma"), WISHES)
        sweep(image, "--cpus", 1, cpu="EPYC-Rome", status=1)
        return image

    @pytest.fixture(scope="class")
    def result(self, image):
        return report(image)

    @pytest.fixture(scope="class")
    def visits(self, image):
        return {visit.cell.variant: visit for visit in load_history(image).visits}

    def test_firmware_starts_the_launcher_once_and_the_rest_is_kexec(self, image, visits):
        assert Path(f"{image}.console.log").read_text().count("the launcher of image") == 1
        assert [visit.attempt.source == "launcher" for visit in visits.values()] == [
            True,
            False,
            False,
            False,
        ]
        for visit in visits.values():
            assert f"kmatrix.token={visit.attempt.token}" in visit.facts.cmdline
            # The workload fails if it finds the file that it left on an earlier boot.
            assert {m.metric: m.values for m in visit.measured[1].result.metrics}["answer"] == (42,)

    def test_forced_pti_is_seen_though_sysfs_says_not_affected(self, result, visits):
        assert visits["forced"].facts.vulnerabilities["meltdown"] == "Not affected"
        active = {b["variant"]: (b["active"]["pti"], b["active"]["retpoline"]) for b in result["boots"]}
        assert (active["forced"], active["off"], active["empty"][0]) == ((True, True), (False, False), False)

    def test_pti_makes_getppid_well_over_three_times_slower(self, result):
        slowdowns = {c["variant"]: c["slowdown"] for c in result["comparisons"] if c["metric"] == "getppid"}
        assert slowdowns["forced"] > 3

    def test_a_boot_that_differs_from_its_wish_is_marked_and_left_out(self, result):
        statuses = {boot["variant"]: boot["status"] for boot in result["boots"]}
        assert statuses == {"empty": "ok", "forced": "ok", "off": "ok", "impossible": "unverified"}
        assert {c["variant"] for c in result["comparisons"]} == {"empty", "forced"}
        assert result["complete"]
        assert any("virtual machine" in warning for warning in result["warnings"])

    def test_each_boot_records_its_machine_and_its_log(self, visits):
        facts = visits["empty"].facts
        assert "EPYC-Rome" in facts.cpu_model
        assert facts.microcode.startswith("0x")
        assert "gcc" in facts.compiler
        assert facts.clocksource in ("tsc", "hpet", "acpi_pm")
        assert facts.smt_active is False
        assert "i6300ESB" in facts.watchdog
        assert f"Linux version {facts.release}" in visits["empty"].log

    def test_build_does_not_overwrite_the_results(self, image):
        before = file_digest(image)
        assert (
            "holds results" in kmatrix("build", image.with_name("matrix.toml"), "-o", image, status=2).stderr
        )
        assert file_digest(image) == before


def test_an_interrupted_sweep_resumes_and_a_complete_one_changes_nothing(tmp_path):
    image = build(tmp_path, TWO_KERNELS)
    command = [KMATRIX, "qemu", image, "--cpu=Haswell-v4", "--cpus=1", "--firmware=uefi", "--disk=usb"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        assert next(line for line in running.stderr if line.startswith("boot 2 of 2")).endswith(" left\n")
        assert len(processes_with(image)) == 2
        running.send_signal(signal.SIGINT)
        assert running.wait() == 130
    assert not processes_with(image)
    assert not report(image)["complete"]

    boots = [boot for boot in sweep(image, "--cpus", 1)["boots"] if boot["status"] == "ok"]
    assert sorted(boot["release"].split(".")[1] for boot in boots) == ["1", "12"]
    # The empty variant that left PTI off on EPYC-Rome.
    assert all(boot["active"]["pti"] for boot in boots)

    before = file_digest(image)
    with boot(image, guest=Guest(cpus=1)) as machine:
        assert "the sweep is complete" in machine.wait_until_off()
    assert file_digest(image) == before


def test_a_silent_guest_is_given_up_with_a_message(tmp_path):
    image = build(tmp_path, TWO_KERNELS)
    with image.open("r+b") as file:
        file.write(b"\xfa\xf4\xeb\xfd")  # interrupts off, halt
    done = kmatrix("qemu", image, "--cpu=qemu64", "--patience=2", status=1)
    assert "the guest has been silent for 2 s" in done.stderr
    assert not processes_with(image)
