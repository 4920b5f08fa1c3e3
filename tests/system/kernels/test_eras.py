"""Real trees of three eras: configured, and compiled and booted."""

import itertools

import pytest

from kmatrix.host.files import resource
from kmatrix.kernels.build.builds import configured
from kmatrix.kernels.config.requests import read_fragment
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.plan.kernel_spec import KernelTable, kernel_spec
from kmatrix.plan.load import load_matrix
from tests.system import harness

pytestmark = pytest.mark.optin

TREES = {
    "old": "debian:bullseye/linux-source-5.10",
    "stable": "debian:linux-source-6.1",
    "lts": "debian:linux-source-6.12",
    "new": "debian:trixie-backports/linux-source-7.3",
}
# Only trees before 5.10 have these options, or need that value.
OLDER = {
    *(
        "KEXEC_VERIFY_SIG=n",
        "X86_5LEVEL=n",
        "X86_FAST_FEATURE_TESTS=y",
        "OPTIMIZE_INLINING=y",
        "DOUBLEFAULT=y",
    ),
    *("ORC_UNWINDER=y", "CC_STACKPROTECTOR_NONE=y", "CC_STACKPROTECTOR_STRONG=y"),
}


def matrix_of(folder, config, variants="[variants.plain]"):
    kernels = (f'[kernels.{name}]\nsource = "{tree}"\nconfig = "{config}"\n' for name, tree in TREES.items())
    (folder / "matrix.toml").write_text(f'workloads = ["syscall"]\n{"".join(kernels)}{variants}\n')
    return load_matrix(folder / "matrix.toml")


@pytest.mark.parametrize("config", ["qemu", "metal", "defconfig", "debian"])
def test_every_configuration_holds_on_every_tree(tmp_path, config):
    if config == "debian":
        config = ready_made(kernel_spec("k", KernelTable(binary="debian:linux-image-amd64"), tmp_path)).config
    with configured(matrix_of(tmp_path, config)) as jobs:
        for job in jobs.values():
            on = {name.removeprefix("MITIGATION_") for name, value in job.options.items() if value == "y"}
            assert on >= {"KEXEC_FILE", "PAGE_TABLE_ISOLATION", "RETPOLINE", "RETHUNK"}, job.name
            assert not on & {"DEBUG_INFO", "MODULE_SIG_ALL"}, job.name
            assert not any(".pem" in value for value in job.options.values()), job.name


def test_no_optional_line_of_a_fragment_is_misspelt_or_never_met(tmp_path):
    with configured(matrix_of(tmp_path, "metal")) as jobs:
        for path in resource("kernel-configs").glob("*.config"):
            for line in read_fragment(path):
                if f"{line.name}={line.value}" in OLDER:
                    continue
                assert any(line.name in job.tree.symbols for job in jobs.values()), line
                if path.stem != "foreign":
                    assert any(job.options.get(line.name) == line.value for job in jobs.values()), line


def test_a_chain_through_three_eras(tmp_path):
    harness.kmatrix("build", resource("examples/three-eras.toml"), "-o", tmp_path / "sweep.img")
    boots = harness.sweep(tmp_path / "sweep.img", "--cpus", "1", cpu="max")["boots"]
    assert [boot["status"] for boot in boots] == ["ok"] * 12
    series = [".".join(boot["release"].split(".")[:2]) for boot in boots]
    assert set(series) == {"5.10", "6.12", "7.3"}
    hops = set(itertools.pairwise(series))
    assert {old for old, new in hops if old != new} == {new for old, new in hops if old != new} == set(series)
    for boot in boots:
        assert boot["active"]["pti"] == (boot["variant"] == "only-pti")
        assert not boot["active"]["retpoline"]


@pytest.mark.parametrize("disk", ["nvme", "usb", "ahci"])
def test_metal_reaches_real_kinds_of_disk(tmp_path, disk):
    matrix = f"""
        rounds = 2
        workloads = ["syscall"]
        quick = true
        launcher = "lts"
        kernels.lts.source = "{TREES["lts"]}"
        variants.plain = {{}}
        workload.syscall.metrics = ["getppid"]
    """
    firmware = "uefi" if disk == "nvme" else "bios"
    boots = harness.sweep(harness.build(tmp_path, matrix), "--disk", disk, "--firmware", firmware)["boots"]
    assert [boot["status"] for boot in boots] == ["ok", "ok"]
