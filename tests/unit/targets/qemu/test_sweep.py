"""What `qemu` and `smoke` refuse before any guest starts."""

import pytest

from kmatrix.formats.records import Assigned
from tests.unit.plan.matrices import STOCK
from tests.unit.targets.qemu.images import with_image


@pytest.fixture
def smoke(kmatrix, tmp_path, monkeypatch, own_cache):
    """Its refusal, which builds nothing and leaves the earlier results in their place."""
    monkeypatch.setattr("kmatrix.image.build.build_image", lambda *_, **__: pytest.fail("it was built"))
    machine = with_image(tmp_path)
    machine.power_on()
    earlier = machine.path.rename(tmp_path / "sweep.img")

    def refusal(matrix, *flags, status=2):
        (tmp_path / "m.toml").write_text(matrix)
        said = kmatrix("smoke", tmp_path / "m.toml", "-o", tmp_path, *flags, status=status)
        assert earlier.exists()
        return said

    return refusal


def test_smoke_refuses_a_console_that_qemu_cannot_show(smoke):
    assert "could not be followed in QEMU" in smoke(STOCK + '[machine]\nconsole = "tty0"')


def test_smoke_refuses_a_host_that_the_matrix_lacks(smoke):
    assert "Did you mean left?" in smoke('hosts = ["left"]\n' + STOCK, "--host=lft")


@pytest.mark.parametrize(("cpu", "cause"), [("Hasvell", "CPU model 'Hasvell'"), ("Haswell,+pcidd", "pcidd")])
def test_smoke_refuses_a_cpu_that_qemu_lacks(smoke, cpu, cause):
    assert cause in smoke(STOCK, f"--cpu={cpu}").partition(f"--cpu {cpu}: ")[2]


def test_smoke_needs_qemu(smoke, monkeypatch, tmp_path):
    monkeypatch.setattr("kmatrix.host.programs.search_path", lambda: str(tmp_path))
    assert "Install qemu-system-x86" in smoke(STOCK, status=1)


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_one_hosts_complete_sweep_does_not_pass_for_anothers(kmatrix, tmp_path, flags):
    machine = with_image(tmp_path, hosts=("left", "right"))
    machine.record(Assigned("left"))
    assert machine.power_on().complete
    command = ["qemu", machine.path, "--cpu=qemu64", *flags]
    kmatrix(*command, "--host=left")
    assert "has begun its sweep as left" in kmatrix(*command, "--host=right", status=2)
