"""What was asked for against what is there, in one sweep of Debian's kernel on a CPU that Meltdown spares."""

from pathlib import Path

import pytest

from kmatrix.host.cache import file_digest
from kmatrix.results.opening import load_history
from tests.system.harness import STOCK, build, kmatrix, report, sweep

MATRIX = f"""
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


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    image = build(tmp_path_factory.mktemp("épyc, with a comma"), MATRIX)
    sweep(image, "--cpus", 1, cpu="EPYC-Rome", status=1)
    return image


@pytest.fixture(scope="module")
def result(image):
    return report(image)


@pytest.fixture(scope="module")
def recorded_boots(image):
    return {recorded.cell.variant: recorded for recorded in load_history(image).recorded_boots}


def test_firmware_starts_the_launcher_once_and_the_rest_is_kexec(image, recorded_boots):
    assert Path(f"{image}.console.log").read_text().count("the launcher of image") == 1
    assert [recorded.attempt.source == "launcher" for recorded in recorded_boots.values()] == [
        True,
        False,
        False,
        False,
    ]
    for recorded in recorded_boots.values():
        assert f"kmatrix.token={recorded.attempt.token}" in recorded.facts.cmdline
        # The workload fails if it finds the file that it left on an earlier boot.
        assert {m.metric: m.values for m in recorded.measured[1].result.metrics}["answer"] == (42,)


def test_forced_pti_is_seen_though_sysfs_says_not_affected(result, recorded_boots):
    assert recorded_boots["forced"].facts.vulnerabilities["meltdown"] == "Not affected"
    active = {b["variant"]: (b["active"]["pti"], b["active"]["retpoline"]) for b in result["boots"]}
    assert (active["forced"], active["off"], active["empty"][0]) == ((True, True), (False, False), False)


def test_pti_makes_getppid_well_over_three_times_slower(result):
    slowdowns = {c["variant"]: c["slowdown"] for c in result["comparisons"] if c["metric"] == "getppid"}
    assert slowdowns["forced"] > 3


def test_a_boot_that_differs_from_its_variant_is_marked_and_left_out(result):
    statuses = {boot["variant"]: boot["status"] for boot in result["boots"]}
    assert statuses == {"empty": "ok", "forced": "ok", "off": "ok", "impossible": "unverified"}
    assert {c["variant"] for c in result["comparisons"]} == {"empty", "forced"}
    assert result["complete"]
    assert any("virtual machine" in warning for warning in result["warnings"])


def test_each_boot_records_its_machine_and_its_log(recorded_boots):
    facts = recorded_boots["empty"].facts
    assert "EPYC-Rome" in facts.cpu_model
    assert facts.microcode.startswith("0x")
    assert "gcc" in facts.compiler
    assert facts.clocksource in ("tsc", "hpet", "acpi_pm")
    assert facts.smt_active is False
    assert "i6300ESB" in facts.watchdog
    assert f"Linux version {facts.release}" in recorded_boots["empty"].log


def test_build_does_not_overwrite_the_results(image):
    before = file_digest(image)
    assert "holds results" in kmatrix("build", image.with_name("matrix.toml"), "-o", image, status=2).stderr
    assert file_digest(image) == before
