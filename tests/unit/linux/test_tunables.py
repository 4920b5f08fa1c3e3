import pytest

from kmatrix.linux.tunables import Tunables
from tests.unit.fake_root import fake_root

FILES = {
    "proc/sys/vm/swappiness": "7",
    "proc/sys/kernel/ns_last_pid": "1",
    "sys/devices/system/cpu/cpu1/online": "1",
    "sys/kernel/mm/transparent_hugepage/enabled": "always [madvise] never",
    "sys/devices/system/cpu/vulnerabilities/mds": "Mitigation",
}


@pytest.fixture(autouse=True)
def nothing_real(tmp_path, monkeypatch):
    fake_root(monkeypatch, tmp_path)


def tunables(root, changes):
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
        (root / name).chmod(0o444 if "vulnerabilities" in name else 0o644)
    before = Tunables()
    for name, text in changes.items():
        mode = (root / name).stat().st_mode
        (root / name).unlink()
        (root / name).write_text(text)
        (root / name).chmod(mode)
    return before


def test_what_a_workload_set_is_put_back_and_what_the_kernel_counts_is_left(tmp_path):
    before = tunables(tmp_path, dict.fromkeys(list(FILES)[:3], "0"))
    assert before.put_back() == (["/sys/devices/system/cpu/cpu1/online", "vm.swappiness"], [])
    assert [(tmp_path / name).read_text().strip() for name in list(FILES)[:3]] == ["7", "0", "1"]


def test_what_cannot_be_put_back_is_named(tmp_path):
    name = "sys/devices/system/cpu/vulnerabilities/mds"
    assert tunables(tmp_path, {name: "Vulnerable"}).put_back() == ([f"/{name}"], [f"/{name}"])
