"""The mitigation table against the kernel's own selection code, on CPUs that no emulator has."""

from dataclasses import replace

import pytest

from kmatrix.host.errors import BadInput
from kmatrix.kernels import code
from kmatrix.kernels.obtain import obtain
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.mitigations.evidence import read_states
from kmatrix.mitigations.table import Limit, rules
from kmatrix.plan.table import load_table
from kmatrix.results.opening import load_history
from kmatrix.targets.qemu.guest import Guest
from tests.oracle import cpus, requests, sources
from tests.oracle.cpus import CPUS
from tests.oracle.judge import Judge
from tests.oracle.kernel import TREES, kernel
from tests.system import harness
from tests.unit.plan.matrices import STOCK, load, with_variant

TABLE = load_table()


@pytest.mark.parametrize("tree", TREES)
def test_kmatrix_and_the_kernel_agree(tree):
    asked = [*requests.singles(TABLE), *requests.pairs(TABLE), *requests.mixtures(TABLE, 1000)]
    findings = Judge(tree, TABLE).judge(asked)
    print(f"\n{tree}: {len(asked):,} requests on {len(CPUS)} CPUs: {dict(findings.counts)}")
    assert findings.faults[:20] == []
    assert len(findings.counts) == 6


def without_exceptions(row):
    return replace(row, rule=replace(row.rule, readings=tuple(r for r in row.rule.readings if not r.when)))


def without_limits(row):
    return replace(row, limits=())


def with_limit(cpus):
    return lambda row: replace(row, limits=(Limit({row.rule.name: (True,)}, cpus, "made up"),))


def misreading(row):
    readings = tuple(replace(r, mode="eibrs") if r.mode == "ibrs" else r for r in row.rule.readings)
    return replace(row, rule=replace(row.rule, readings=readings))


def bringing_nothing(row):
    return replace(row, rule=replace(row.rule, brings=()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage", "asked", "fault"),
    [
        (
            "srso",
            without_exceptions,
            {"its": True, "srso": True},
            "the boot verifies, but the kernel did other",
        ),
        ("tsa", without_exceptions, {"tsa": True}, "the kernel did it, but tsa: wanted on"),
        ("spectre_v2", misreading, {"spectre_v2": "eibrs"}, "on skylake, the boot verifies"),
        ("mds", bringing_nothing, {"mitigations": False, "mds": True}, "but taa: wanted off"),
        ("pti", lambda row: replace(row, on=("pti=yes",)), {"pti": True}, "only CPUs Intel meet it"),
        ("spectre_v2_user", without_limits, {"spectre_v2": True, "spectre_v2_user": "prctl"}, "no CPU meets"),
        (
            "spectre_v2_user",
            without_limits,
            {"spectre_v2": True, "spectre_v2_user": False},
            "without IBPB meet",
        ),
        ("retbleed", without_limits, {"mitigations": False, "retbleed": True}, "only CPUs AMD meet it"),
        ("pti", with_limit("none"), {"pti": True}, "a CPU meets it, yet plan says"),
        ("pti", with_limit("Intel"), {"pti": True}, "yet another meets it"),
    ],
)
def test_the_oracle_finds_a_broken_row(name, damage, asked, fault):
    assert Judge("6.12", TABLE).judge([asked]).faults == []
    faults = Judge("6.12", {**TABLE, name: damage(TABLE[name])}).judge([asked]).faults
    assert any(fault in each for each in faults), faults


@pytest.mark.parametrize("tree", TREES)
def test_a_kernel_whose_log_has_no_names_reads_the_same(tree):
    lines = ("indirect_target_selection=force", "retbleed=stuff", "spectre_v2=retpoline", "retbleed=unret")
    for cpu in CPUS.values():
        for line in (*lines, " ".join(lines[:3]), " ".join(lines[1:3])):
            boot = kernel(tree).boot(cpu, line)
            logs = boot.log, boot.log.replace("return thunk: ", "return thunk: 0x")
            named, bare = (read_states(rules(TABLE), boot.facts(), None, log) for log in logs)
            assert [state.status for state in named.values()] == [state.status for state in bare.values()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "spec_ctrl", "bugs"),
    [
        ("haswell", "Retpolines", 0, "cpu_meltdown l1tf mds srbds"),
        ("skylake", "IBRS", 0x1, "cpu_meltdown l1tf mds taa mmio_stale_data retbleed gds"),
        ("cascade-lake", "Enhanced", 0x1, "taa mmio_stale_data retbleed gds bhi"),
        ("ice-lake", "Enhanced", 0x1, "mmio_stale_data gds bhi"),
        ("sapphire-rapids", "Enhanced", 0x401, "bhi"),
        ("alder-lake", "Enhanced", 0x401, "rfds bhi"),
        ("zen1", "Retpolines", None, "retbleed srso"),
        ("zen2", "Retpolines", 0x2, "retbleed srso"),
        ("zen3", "Retpolines", 0x2, "srso tsa"),
        ("zen4", "Enhanced", 0x2, "srso tsa"),
        ("zen5", "Enhanced", 0x2, "srso"),
    ],
)
def test_a_described_cpu_has_what_its_vendor_lists(name, method, spec_ctrl, bugs):
    telling = "cpu_meltdown l1tf mds taa mmio_stale_data rfds srbds gds retbleed srso tsa bhi"
    boot = kernel("6.12").boot(CPUS[name])
    assert set(boot.bugs) & set(telling.split()) == set(bugs.split())
    assert boot.vulnerabilities["spectre_v2"].startswith(f"Mitigation: {method}")
    assert [registers.get(cpus.SPEC_CTRL) for registers in boot.registers] == [spec_ctrl] * 2
    assert "unchecked MSR access" not in boot.log


def texts_looked_for():
    return {
        text for row in TABLE.values() for limit in row.limits for text in (limit.if_code, limit.unless_code)
    }


@pytest.mark.slow
def test_a_ready_made_kernel_tells_what_its_source_does(tmp_path):
    newer = STOCK.replace("linux-image-amd64", "linux-image-6.12-amd64")
    in_image = code.in_image(ready_made(load(tmp_path, newer).cells[0].kernel).image)
    in_tree = code.in_tree(sources.contents("6.12"))
    found = {text: in_image(text) for text in texts_looked_for()}
    assert found == {text: in_tree(text) for text in found}
    assert set(found.values()) == {True, False}

    assert obtain(load(tmp_path, with_variant('bhi = "vmexit"', newer)))
    with pytest.raises(BadInput, match="the kernel does not know that mode"):
        obtain(load(tmp_path, with_variant('bhi = "vmexit"', STOCK)))


REPLACED = """
rounds = 1
workloads = ["nothing"]
workload.nothing.command = "true"
kernels.new.binary = "debian:linux-image-6.12-amd64"

[variants.both]
its = true
srso = true
"""


@pytest.mark.slow
def test_a_real_boot_says_what_the_oracle_does(tmp_path):
    image = harness.build(tmp_path, REPLACED)
    with harness.boot(image, guest=Guest(cpu="EPYC-Rome", cpus=1)) as machine:
        machine.wait_until_off()
    (real,) = load_history(image).recorded_boots
    # QEMU answers for every register, so the kernel finds SSBD in this one.
    cpu = CPUS["zen2-guest-no-microcode"].with_(threads=1, set_by_firmware={cpus.LS_CFG: 0})
    assert real.facts.vulnerabilities == kernel("6.12").boot(cpu, real.facts.cmdline).vulnerabilities
    assert real.status == "unverified"
    assert "srso: wanted on, but it is off (thunk replaced)" in real.reason
    assert "active return thunk: its_return_thunk" in real.reason
