import os
from dataclasses import replace

import pytest

from kmatrix.formats.encoding.packed import packed
from kmatrix.formats.encoding.stacks import fold
from kmatrix.formats.journal import BLOCK, frame
from kmatrix.formats.records import Profiled
from kmatrix.formats.workloads import NOT_KEPT, Workload
from kmatrix.image.disk import Disk
from kmatrix.results.amend import extend
from kmatrix.results.collect import collect
from tests.unit.fake_machine import FakeMachine, die, every_boot, finished, make_plan

pytestmark = pytest.mark.usefixtures("own_cache")

WORKLOAD = Workload("w", 1, keep=("*",), keep_size=400_000, profile=True)


class Keeping(FakeMachine):
    def __init__(self, folder, kept, notes=None, rounds=1):
        super().__init__(folder, make_plan("ab", rounds, workloads=(WORKLOAD, Workload("v", 1))))
        self.kept, self.notes, self.steps = kept, notes or {}, []

    def measure(self, plan, workload, disk):
        self.steps.append(f"time {workload.name}")
        measured = super().measure(plan, workload, disk)
        own = {"kept": self.kept, "notes": self.notes} if workload.keep else {}
        return replace(measured, result=replace(measured.result, **own))

    def profile(self, plan, workload, disk, seconds):
        self.steps.append(f"profile {workload.name}")
        self.fault("profile")
        self.clock += 5000
        return Profiled(workload.name, stacks=fold({("", "a", "b"): 3}, 1000))


def test_profiles_follow_all_timed_passes_and_count_towards_the_time_used(tmp_path):
    history = (machine := Keeping(tmp_path, {})).power_on()
    assert machine.steps == ["time w", "time v", "profile w"] * 2
    assert 10_000 < history.position.seconds_used < 10_500
    collect(machine.path, tmp_path / "out")
    assert [path.read_text() for path in tmp_path.glob("out/profiles/*/w.folded")] == [";a;b 3\n"] * 2


def test_a_kernel_that_dies_under_perf_loses_no_boot(tmp_path):
    machine = Keeping(tmp_path, {}, rounds=6)
    machine.fault = lambda step: step == "profile" and die()
    history = machine.power_on()
    assert finished(history) == every_boot("ab", 6) and len(history.recorded_boots) == 12


def test_names_stay_text_and_stay_in_their_folder(tmp_path, capsys):
    names = ["../../up", "/abs", "d/ü.log", "a\n\x1b[2J", "\udcff", "\ud800", "\x01" * 200, "f", "f/below"]
    kept = dict.fromkeys(names, packed(b"x")) | {"torn": "AAAA"}
    (machine := Keeping(tmp_path, kept, {NOT_KEPT: "nothing matches z"})).power_on()
    collect(machine.path, tmp_path / "out")
    boot = min(tmp_path.glob("out/kept/*")) / "w"
    found = {str(path.relative_to(boot))[:12] for path in boot.rglob("*") if path.is_file()}
    assert found == {"%2E%2E/%2E%2", "%/abs", "d/ü.log", "a%0A%1B[2J", "%FF", "%ED%A0%80", "%01" * 4, "f"}
    told = capsys.readouterr().err
    assert "not kept of w, on 2 of its boots: nothing matches z" in told
    assert "f/below was not written" in told and "torn was not written" in told


def test_collecting_again_leaves_an_edited_file_and_follows_no_link(tmp_path, capsys):
    (machine := Keeping(tmp_path, {"a": packed(b"x")})).power_on()
    collect(machine.path, tmp_path / "out")
    first, second = sorted(tmp_path.glob("out/kept/*/w/a"))
    first.write_text("mine")
    second.unlink()
    second.symlink_to(tmp_path / "elsewhere")
    collect(machine.path, tmp_path / "out")
    assert first.read_text() == "mine" and not (tmp_path / "elsewhere").exists()
    assert capsys.readouterr().err.count("was not written") == 2


def test_extend_makes_room_for_full_files_on_every_boot(tmp_path):
    content = os.urandom(WORKLOAD.keep_size)
    machine = Keeping(tmp_path, {"a": packed(content)})
    plan = machine.history().plan
    (tmp_path / "boot").write_bytes(bytes(1 << 20))
    with machine.path.open("w+b") as file:
        disk = Disk(file, tmp_path / "boot")
        disk.add(b"a kernel")
        disk.finish((b"", b""), frame(plan), BLOCK, None)
    extend(machine.path, 29)
    assert machine.power_on().complete
    collect(machine.path, tmp_path / "out")
    assert [path.read_bytes() == content for path in tmp_path.glob("out/kept/*/w/a")] == [True] * 60
