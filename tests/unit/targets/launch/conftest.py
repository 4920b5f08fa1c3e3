import pytest

from kmatrix.host import process
from kmatrix.linux import kexec, watchdog
from tests.unit.fake_root import fake_root
from tests.unit.targets.launch.fake_host import FakeHost


@pytest.fixture(autouse=True)
def nothing_real(tmp_path, monkeypatch):
    """No test here can load a kernel, start a program, talk to a controller or look at the real /."""

    def forbidden(*arguments, **options):
        raise AssertionError("a unit test tried to touch the real system")

    for owner, name in (
        (kexec, "_kexec_file_load"),
        (process, "start"),
        (watchdog, "_ask_bmc"),
    ):
        monkeypatch.setattr(owner, name, forbidden)
    fake_root(monkeypatch, tmp_path / "root")


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FakeHost(tmp_path, monkeypatch)
