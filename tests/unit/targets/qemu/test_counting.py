"""The guest of `--count`, and what becomes of a sweep that has counted."""

import json
import shlex

import pytest

from kmatrix.formats import counting
from kmatrix.results import durations
from tests.unit.plan.matrices import STOCK
from tests.unit.targets.qemu.images import begun, with_image

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.mark.parametrize("cpu", ["", "max,-avx", "Cascadelake-Server-noTSX-v5,model-id=mine"])
def test_the_guest_has_one_cpu_whose_name_tells(kmatrix, tmp_path, cpu):
    image = with_image(tmp_path, pin=(0,)).path
    words = shlex.split(kmatrix("qemu", image, "--count", "--dry-run", f"--cpu={cpu}"))
    name = words[words.index("-cpu") + 1].rpartition(",model-id=")[2]
    assert words[words.index("-smp") + 1] == "1" and "-icount" in words and "kvm" not in words
    assert name.endswith(" counting instructions") and len(name) < 48


@pytest.mark.parametrize(
    ("flag", "pin", "cause"),
    [
        ("--cpu=host", (), "KVM"),
        ("--cpu=host,-smep", (), "KVM"),
        ("--firmware=uefi", (), "BIOS"),
        ("--cpus=4", (), "--cpus"),
        ("--cpus=1", (0, 1), "machine.pin"),
    ],
)
def test_what_cannot_count_is_refused(kmatrix, tmp_path, flag, pin, cause):
    image = with_image(tmp_path, pin).path
    assert cause in kmatrix("qemu", image, "--count", flag, status=2)
    (tmp_path / "m.toml").write_text(f'workloads = ["syscall"]\n{STOCK}\n[machine]\npin = {list(pin)}')
    assert cause in kmatrix("smoke", tmp_path / "m.toml", "-o", tmp_path / "out", "--count", flag, status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("cpu", "same", "other", "remedy"),
    [
        (counting.cpu_name("qemu64"), "--count", "--cpus=1", "Add --count"),
        ("Xeon", "--cpus=1", "--count", "Leave out --count"),
    ],
)
def test_a_sweep_goes_on_only_as_it_began(kmatrix, tmp_path, cpu, same, other, remedy):
    image = begun(tmp_path, cpu).path
    before = image.read_bytes()
    assert remedy in kmatrix("qemu", image, "--cpu=qemu64", other, status=2)
    assert image.read_bytes() == before
    assert kmatrix("qemu", image, "--cpu=qemu64", same, "--dry-run")


@pytest.mark.parametrize("cpu", [counting.cpu_name("qemu64"), "Xeon"])
def test_no_duration_comes_from_a_clock_that_counts(kmatrix, tmp_path, cpu):
    machine, timed = begun(tmp_path, cpu), cpu == "Xeon"
    found = json.loads(kmatrix("status", machine.path, "--json"))
    assert (found["seconds_left"] is not None) == (found["seconds_used"] is not None) == timed
    assert ("about" in kmatrix("status", machine.path)) == timed
    durations.remember_sweep(machine.history())
    assert bool(durations.of_a_boot(machine.history().plan.workloads)) == timed


def test_a_matrix_that_needs_sibling_threads_is_refused(kmatrix, tmp_path):
    (tmp_path / "m.toml").write_text(f'workloads = ["syscall"]\n{STOCK}\n[axes]\nsmt = [false, true]')
    assert "smt = true" in kmatrix("smoke", tmp_path / "m.toml", "-o", tmp_path / "out", "--count", status=2)
    assert not (tmp_path / "out").exists()
