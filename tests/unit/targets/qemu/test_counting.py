"""The guest of `--count`, and what becomes of a sweep that has counted."""

import json
import shlex

import pytest

from kmatrix.agent.next_step import SweepLimits
from kmatrix.cli.main import main
from kmatrix.formats import counting
from kmatrix.formats.journal import frame
from kmatrix.formats.plan import Settings
from kmatrix.image.disk import Disk
from kmatrix.results import durations
from tests.unit.fake_machine import FakeMachine, make_plan
from tests.unit.plan.matrices import STOCK


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def output(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()[1 if status else 0]

    return output


def with_image(folder, pin=()):
    plan = make_plan(settings=Settings(console="ttyS0", pin=pin))
    machine = FakeMachine(folder, plan)
    (folder / "boot").write_bytes(bytes(1 << 20))
    with machine.path.open("w+b") as file:
        disk = Disk(file, folder / "boot")
        disk.add(b"a kernel")
        disk.finish((b"", b""), frame(plan), 1 << 20, None)
    return machine


def begun(folder, cpu):
    machine = with_image(folder)
    machine.limits, machine.changes = SweepLimits(rehearsal=True), lambda: {"cpu_model": cpu}
    machine.power_on()
    return machine


@pytest.mark.parametrize("cpu", ["", "max,-avx", "Cascadelake-Server-noTSX-v5,model-id=mine"])
def test_the_guest_has_one_cpu_whose_name_tells(run, tmp_path, cpu):
    image = with_image(tmp_path, pin=(0,)).path
    words = shlex.split(run("qemu", image, "--count", "--dry-run", f"--cpu={cpu}"))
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
def test_what_cannot_count_is_refused(run, tmp_path, flag, pin, cause):
    image = with_image(tmp_path, pin).path
    assert cause in run("qemu", image, "--count", flag, status=2)
    (tmp_path / "m.toml").write_text(f'workloads = ["syscall"]\n{STOCK}\n[machine]\npin = {list(pin)}')
    assert cause in run("smoke", tmp_path / "m.toml", "-o", tmp_path / "out", "--count", flag, status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("cpu", "same", "other", "remedy"),
    [
        (counting.cpu_name("qemu64"), "--count", "--cpus=1", "Add --count"),
        ("Xeon", "--cpus=1", "--count", "Leave out --count"),
    ],
)
def test_a_sweep_goes_on_only_as_it_began(run, tmp_path, cpu, same, other, remedy):
    image = begun(tmp_path, cpu).path
    before = image.read_bytes()
    assert remedy in run("qemu", image, "--cpu=qemu64", other, status=2)
    assert image.read_bytes() == before
    assert run("qemu", image, "--cpu=qemu64", same, "--dry-run")


@pytest.mark.parametrize("cpu", [counting.cpu_name("qemu64"), "Xeon"])
def test_no_duration_comes_from_a_clock_that_counts(run, tmp_path, cpu):
    machine, timed = begun(tmp_path, cpu), cpu == "Xeon"
    found = json.loads(run("status", machine.path, "--json"))
    assert (found["seconds_left"] is not None) == (found["seconds_used"] is not None) == timed
    assert ("about" in run("status", machine.path)) == timed
    durations.remember_sweep(machine.history())
    assert bool(durations.of_a_boot(machine.history().plan.workloads)) == timed


def test_a_matrix_that_needs_sibling_threads_is_refused(run, tmp_path):
    (tmp_path / "m.toml").write_text(f'workloads = ["syscall"]\n{STOCK}\n[axes]\nsmt = [false, true]')
    assert "smt = true" in run("smoke", tmp_path / "m.toml", "-o", tmp_path / "out", "--count", status=2)
    assert not (tmp_path / "out").exists()
