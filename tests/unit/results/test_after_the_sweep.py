import os
import resource
from dataclasses import replace

import pytest

from kmatrix.cli.main import main
from kmatrix.formats.journal import BLOCK, frame
from kmatrix.formats.plan import Plan
from kmatrix.formats.records import Arrived, Attempt, Ended, Measured
from kmatrix.host.errors import BadInput
from kmatrix.image.disk import Disk
from kmatrix.results.collect import collected
from kmatrix.results.opening import load_history, open_journal
from kmatrix.targets.stick.write import check_unswept
from tests.unit.fake_machine import FakeMachine, die, every_boot, finished, make_plan

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def machine(tmp_path):
    """On a partitioned disk whose journal is all but filled by its sweep."""
    plan = make_plan(rounds=16)
    machine = FakeMachine(tmp_path, plan)
    (tmp_path / "boot").write_bytes(bytes(1 << 20))
    with machine.path.open("w+b") as file:
        disk = Disk(file, tmp_path / "boot")
        disk.add(b"a kernel")
        disk.finish((b"", b""), frame(plan), BLOCK, None)
    return machine


def run(*arguments):
    return main(list(map(str, arguments)))


def test_extend_adds_rounds_and_grows_the_image_for_them(machine):
    first = machine.power_on().recorded_boots
    assert run("extend", machine.path, "--rounds", 4) == 0
    assert not machine.history().complete
    history = machine.power_on()
    assert finished(history) == every_boot(rounds=20)
    assert history.recorded_boots[: len(first)] == first


def test_an_image_that_cannot_grow_is_named_and_left_as_it_was(machine, capsys):
    before, limits = machine.path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + BLOCK, limits[1]))
    try:
        assert run("extend", machine.path, "--rounds", 4) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{machine.path}: File too large" in capsys.readouterr().err
    assert machine.path.read_bytes() == before


def test_extend_refuses_past_the_limit(machine, capsys):
    assert run("extend", machine.path, "--rounds", 10**6) == 2
    assert "100000 boots at most" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("installed", "command", "advice"),
    [
        (True, ["extend", "--rounds", 1], "another folder"),
        (True, ["requeue"], "`kmatrix system`"),
        (False, ["extend", "--rounds", 1], "Name the image"),
    ],
)
def test_results_without_an_image_are_refused_with_what_to_do(tmp_path, capsys, installed, command, advice):
    journal = tmp_path / "journal.bin"
    journal.write_bytes(before := 2 * frame(replace(make_plan(), installed=installed)))
    for path in (tmp_path, journal):
        assert run(*command, path) == 2
        assert advice in capsys.readouterr().err
    assert journal.read_bytes() == before


def test_requeue_gives_a_cell_that_was_set_aside_all_its_boots(machine, capsys):
    machine.fault = lambda step: die() if machine.running == "b" else None
    assert finished(machine.power_on()) == every_boot("ac", 16)
    machine.fault = lambda step: None
    assert run("requeue", machine.path) == 0
    assert "Queued 16 boots" in capsys.readouterr().err
    assert finished(machine.power_on()) == every_boot(rounds=16)


def test_collect_copies_everything_and_leaves_the_image_alone(machine, tmp_path):
    history, before = machine.power_on(), machine.path.read_bytes()
    assert run("collect", machine.path, "-o", tmp_path / "out") == 0
    assert (load_history(tmp_path / "out"), machine.path.read_bytes()) == (history, before)
    logs = sorted((tmp_path / "out/logs").iterdir())
    assert len(logs) == 48
    assert f"log of {history.recorded_boots[0].cell.variant}" in logs[0].read_text()


def test_results_count_as_collected_only_while_the_copy_is_whole(machine, tmp_path):
    def is_collected():
        with open_journal(machine.path) as journal:
            return collected(journal)

    machine.power_on()
    assert not is_collected()
    run("collect", machine.path, "-o", tmp_path / "out")
    assert is_collected()
    run("extend", machine.path, "--rounds", 1)
    machine.power_on()
    assert not is_collected()
    assert run("collect", machine.path, "-o", tmp_path / "out") == 0
    (tmp_path / "out/journal.bin").unlink()
    assert not is_collected()


def test_collect_does_not_replace_another_sweep(machine, tmp_path, capsys):
    (tmp_path / "other").mkdir()
    other = FakeMachine(tmp_path / "other", make_plan("xy"))
    history = other.power_on()
    assert run("collect", machine.path, "-o", tmp_path / "other") == 2
    assert "another sweep" in capsys.readouterr().err
    assert other.history() == history


@pytest.mark.parametrize("command", ["qemu {}", "collect {} -o {}.out", "extend {} --rounds 1", "requeue {}"])
@pytest.mark.parametrize("content", [None, b"", b"rounds = 1"])
def test_what_is_no_image_is_bad_input(tmp_path, capsys, command, content):
    if content is not None:
        (tmp_path / "x").write_bytes(content)
    assert run(*command.replace("{}", str(tmp_path / "x")).split()) == 2
    assert str(tmp_path / "x") in capsys.readouterr().err


def test_an_image_that_is_cut_short_is_read_but_not_amended(machine, capsys):
    history = machine.power_on()
    os.truncate(machine.path, machine.path.stat().st_size - BLOCK)
    assert load_history(machine.path).recorded_boots[:40] == history.recorded_boots[:40]
    assert run("extend", machine.path, "--rounds", 1) == 2
    assert "is cut short" in capsys.readouterr().err


def test_an_image_whose_sweep_is_complete_is_not_written_to_a_stick(machine):
    with open_journal(machine.path) as journal:
        check_unswept(journal, machine.path)
    machine.power_on()
    with open_journal(machine.path) as journal, pytest.raises(BadInput, match="is complete"):
        check_unswept(journal, machine.path)


def damage(machine, kind, number, blocks=1, junk=b"\0"):
    """Overwrites the image from the start of its `number`th record of `kind`."""
    with open_journal(machine.path, write=True) as journal:
        offsets = [0] * (kind is Plan) + [entry.offset for entry in journal.entries() if entry.kind is kind]
        os.pwrite(journal.descriptor, junk * BLOCK * blocks, journal.start + offsets[number])


@pytest.mark.parametrize(
    ("kind", "blocks", "lost"), [(Attempt, 1, 1), (Arrived, 1, 1), (Measured, 1, 1), (Ended, 3, 2)]
)
def test_a_boot_that_damage_took_is_missing_until_it_is_queued_and_run_again(
    machine, capsys, kind, blocks, lost
):
    machine.power_on()
    damage(machine, kind, 4, blocks)
    assert run("qemu", machine.path) == 1
    assert "results are missing for" in capsys.readouterr().err
    assert run("requeue", machine.path) == 0
    assert f"Queued {lost} boot" in capsys.readouterr().err
    history = machine.power_on()
    assert finished(history) == every_boot(rounds=16)
    assert all(
        len(v.measured) == 2 and v.status == "ok" for v in history.recorded_boots if v.status != "failed"
    )
    assert run("qemu", machine.path) == 0


def test_records_behind_a_long_run_of_zeros_are_read_and_not_written_over(machine):
    run("extend", machine.path, "--rounds", 24)
    machine.power_on()
    damage(machine, Attempt, 10, blocks=300)
    assert len(finished(load_history(machine.path))) == 60
    run("requeue", machine.path)
    starts = len(load_history(machine.path).recorded_boots)
    history = machine.power_on()
    assert (finished(history), len(history.recorded_boots) - starts) == (every_boot(rounds=40), 60)


@pytest.mark.parametrize("copy", [0, 1])
@pytest.mark.parametrize("junk", [b"\0", b"x"])
def test_either_copy_of_the_plan_is_enough(machine, tmp_path, copy, junk):
    damage(machine, Plan, copy, junk=junk)
    assert finished(machine.power_on()) == every_boot(rounds=16)
    assert run("collect", machine.path, "-o", tmp_path / "out") == 0
    assert finished(load_history(tmp_path / "out")) == every_boot(rounds=16)


def test_collect_copies_a_journal_without_a_plan(machine, tmp_path, capsys):
    machine.power_on()
    damage(machine, Plan, 0, blocks=2, junk=b"x")
    assert run("collect", machine.path, "-o", tmp_path / "out") == 1
    assert "is copied to" in capsys.readouterr().err
    assert (tmp_path / "out/journal.bin").read_bytes().count(b'"metric":"time"') == 96


def test_of_two_copies_of_a_record_collect_keeps_the_whole_one(machine, tmp_path):
    history, image = machine.power_on(), machine.path.read_bytes()
    for number in (3, 9):
        machine.path.write_bytes(image)
        damage(machine, Measured, number)
        assert run("collect", machine.path, "-o", tmp_path / "out") == 0
    assert load_history(tmp_path / "out") == history


def test_collect_keeps_what_the_user_edited_and_renews_what_it_wrote(machine, tmp_path, capsys):
    machine.fault = lambda step: (
        1 / 0 if len(machine.history().recorded_boots) == 2 and step == "measure" else None
    )
    machine.reset = lambda: machine.finish(saved=False)
    machine.power_on()
    damage(machine, Ended, 1)
    run("collect", machine.path, "-o", tmp_path / "out")
    edited = [tmp_path / "out/matrix.toml", next((tmp_path / "out/logs").glob("0001-*"))]
    for path in edited:
        path.write_text("mine")
    machine.fault = lambda step: None
    machine.power_on()
    assert run("collect", machine.path, "-o", tmp_path / "out") == 0
    assert [path.read_text() for path in edited] == ["mine", "mine"]
    assert capsys.readouterr().err.count("has been edited") == 2
    assert "hung, reset or lost power" in next((tmp_path / "out/logs").glob("0002-*")).read_text()


def test_collect_needs_no_cache_and_masks_secrets_in_logs(machine, tmp_path, monkeypatch):
    machine.log = lambda: "Command line: rd.iscsi.password=hunter2 ro\n"
    machine.power_on()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "boot"))
    assert run("collect", machine.path, "-o", tmp_path / "out") == 0
    assert "rd.iscsi.password=*** ro" in next((tmp_path / "out/logs").iterdir()).read_text()


def test_the_boot_in_hand_of_a_running_sweep_has_not_failed(machine):
    seen = []

    def look(step):
        if step == "measure" and len(machine.history().recorded_boots) == 3:
            with open_journal(machine.path, write=True):
                seen.append(load_history(machine.path))
            seen.append(load_history(machine.path))

    machine.fault = look
    machine.power_on()
    assert [[recorded.status for recorded in history.recorded_boots] for history in seen[:2]] == [
        ["ok", "ok"],
        ["ok", "ok", "failed"],
    ]
    assert seen[0].remarks() == ["the sweep is running, with 2 of 48 boots done and 46 left, about 31 min"]
