import pytest

from kmatrix.host import process
from kmatrix.linux import tuning
from kmatrix.targets.launch import bmc, system
from tests.unit.targets.launch.fake_host import FakeHost


@pytest.fixture(autouse=True)
def nothing_real(monkeypatch):
    """No test here can load a kernel, start a program, talk to a controller or look at the real /."""

    def forbidden(*arguments, **options):
        raise AssertionError("a unit test tried to touch the real system")

    for owner, name in (
        (system, "_kexec_file_load"),
        (process, "start"),
        (bmc, "_ask"),
        (tuning, "wake_cpus"),
    ):
        monkeypatch.setattr(owner, name, forbidden)
    monkeypatch.setattr(system.HostSystem, "root", property(forbidden))


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FakeHost(tmp_path, monkeypatch)
