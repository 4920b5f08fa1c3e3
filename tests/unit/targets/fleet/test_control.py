"""The controller, against hosts that refuse, hang and resume, and killed at every moment."""

import fcntl
import itertools
import os
import shutil

import pytest

from kmatrix.formats.records import Launched
from kmatrix.results import amend
from kmatrix.results.opening import load_history, open_image
from kmatrix.targets.fleet import hosts
from kmatrix.targets.fleet.folder import FleetFolder
from kmatrix.targets.fleet.hosts import FleetHost, Stage
from kmatrix.targets.fleet.messages import Answer
from tests.unit.report import made_up
from tests.unit.targets.fleet import fake_launch
from tests.unit.targets.fleet.simulated import Fleet
from tests.unit.targets.fleet.stand_ins import make_image

CHECKS = ["check a", "check b", "check c"]
WHOLE = [*CHECKS, "rehearse a", "start a", "start b", "start c"]


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    return Fleet(tmp_path, monkeypatch)


def sweeping(fleet):
    return lambda step, name: "start c" in fleet.deeds


def test_all_are_checked_then_one_rehearses_and_each_has_its_own_order(fleet):
    status, said = fleet.command(typed="yes\n")
    assert (status, fleet.deeds, fleet.left_behind()) == (0, WHOLE, [])
    assert said.index("3 of 3 go down") < said.index("Type yes") < said.index("a: back from the rehearsal")
    orders = [
        [b.cell.variant for b in load_history(fleet.results / "hosts" / n).recorded_boots] for n in "abc"
    ]
    assert [len(set(at_once)) for at_once in zip(*orders, strict=True)] == [3] * 6
    assert {boot["host"] for boot in made_up.report(fleet.results)["boots"]} == set("abc")
    assert (fleet.command()[0], fleet.deeds) == (0, WHOLE)


@pytest.mark.parametrize(
    ("options", "typed", "status", "deeds"),
    [(["--dry-run"], None, 0, CHECKS), ([], "no\n", 1, CHECKS), ([], None, 2, [])],
)
def test_without_a_yes_no_host_goes_down_or_keeps_a_file(fleet, options, typed, status, deeds):
    assert (fleet.command(*options, typed=typed)[0], fleet.deeds, fleet.left_behind()) == (status, deeds, [])
    make_image(fleet.image, rounds=1)
    assert "a complete, 3 of 3 boots" in fleet.command("--yes")[1]


@pytest.mark.parametrize(("options", "most"), [([], 3), (["--max-down", 2], 2), (["--max-down", 1], 1)])
def test_a_host_between_two_resumes_is_waited_for_and_counts_as_down(fleet, options, most):
    fleet.machines["a"].resumes = True
    status, said = fleet.command("--yes", "--no-rehearsal", *options)
    assert (status, fleet.most_down, fleet.collected()) == (0, most, list("abc"))
    assert "a: sweeping, 1 of 6 boots done" in said and "rehearse a" not in fleet.deeds


def test_hosts_that_fail_cost_only_their_own_results_and_the_next_run_gets_those(tmp_path, monkeypatch):
    fleet = Fleet(tmp_path, monkeypatch, ["shy", "late", "good", "far", "hung"])
    shy, late, _, far, hung = fleet.machines.values()
    shy.refuses, late.refuses, far.reachable, hung.hangs = ["check"], ["rehearse"], False, ["start"]
    status, said = fleet.command("--yes")
    assert (status, fleet.collected(), fleet.left_behind()) == (1, ["good"], ["hung"])
    assert "kmatrix: shy, late: no watchdog is to be seen Load its driver." in said
    assert "kmatrix: far: No route to host Once Ansible reaches it" in said
    assert "kmatrix: hung: No route to host Look at its console" in said
    before = fleet.now
    assert "hung not back" in fleet.command("--limit", "hung")[1] and fleet.now == before
    shy.refuses, late.refuses, far.reachable, hung.back = [], [], True, 0
    assert (fleet.command("--yes")[0], len(fleet.collected()), fleet.left_behind()) == (0, 5, [])
    assert [machine.deeds.count("start") for machine in fleet.machines.values()] == [1] * 5


@pytest.mark.parametrize("fault", [{"hangs": ["rehearse"]}, {"error": "it exited with 1"}])
def test_a_failed_rehearsal_spares_the_rest_until_the_command_is_run_again(fleet, fault):
    vars(fleet.machines["a"]).update(fault)
    status, said = fleet.command("--yes")
    assert (status, fleet.deeds) == (1, [*CHECKS, "rehearse a"])
    assert "kmatrix: b, c: the rehearsal on a failed" in said and not {"b", "c"} & set(fleet.left_behind())
    assert fleet.command("--yes")[0] == 1
    assert fleet.deeds[4:] == ["check b", "check c", "rehearse b", "start b", "start c"]


def test_a_host_that_comes_back_wiped_from_the_rehearsal_spares_the_rest(fleet):
    def wipe(step, name):
        if step == "look" and f"rehearse {name}" in fleet.deeds:
            shutil.rmtree(fleet.machines[name].home, ignore_errors=True)

    fleet.during = wipe
    status, said = fleet.command("--yes")
    assert (status, fleet.deeds) == (1, [*CHECKS, "rehearse a"])
    assert "a: its folder kmatrix-fleet is gone" in said and "b, c: the rehearsal on a failed" in said


def test_the_report_names_a_host_that_is_back_without_a_boot(fleet):
    def in_vain(name, boots):
        with open_image(fleet.machines[name].journal, write=True) as journal:
            amend.assign(journal, name)
            journal.append(Launched("token", 1.0))

    fleet.machines["secret"] = fleet.machines.pop("c")
    fleet.machines["secret"]._leave = in_vain
    assert fleet.command("--yes")[0] == 1
    assert made_up.warned(made_up.report(fleet.results), "secret: the sweep is unfinished, with 0 of 6")
    assert "secret" not in str(made_up.report(fleet.results, "--public")["warnings"])


@pytest.mark.parametrize(
    ("lost", "state", "kept"),
    [("plan", "unreadable", []), ("partition table", "refused", ["b"])],
)
def test_a_ruined_journal_costs_only_its_own_results(tmp_path, monkeypatch, lost, state, kept):
    fleet = Fleet(tmp_path, monkeypatch, report=True)
    image = fleet.machines["b"].journal

    def ruin(step, name):
        if (step, name) == ("start", "b") and "start b" in fleet.deeds:
            with open_image(image, write=True) as journal:
                plans = [journal.start + offset + 40 for offset in list(journal.record_offsets())[:2]]
                for offset in plans if lost == "plan" else [446]:
                    os.pwrite(journal.descriptor, bytes(66), offset)

    fleet.during = ruin
    status, said = fleet.command("--yes")
    assert (status, fleet.left_behind(), fleet.now < 3600) == (1, kept, True)
    assert f"b {state}" in said and "kmatrix: b: " in said and "report.html" in said
    assert {boot["host"] for boot in made_up.report(fleet.results)["boots"]} == {"a", "c"}
    remains = image if kept else fleet.results / "hosts/b/journal.bin"
    assert remains.read_bytes().count(b'"wall"') == 6


def test_a_host_that_is_not_back_keeps_its_place_among_those_that_are_down(fleet):
    fleet.machines["b"].hangs = ["start"]
    status, said = fleet.command("--yes", "--max-down", 1, "--patience", "20m")
    assert (status, fleet.most_down, fleet.collected(), fleet.left_behind()) == (1, 1, ["a"], ["b"])
    assert "kmatrix: c: --max-down 1 is used up" in said
    status, said = fleet.command("--yes", "--max-down", 1, "--limit", "a,c")
    assert status == 0 and "leaves out hosts that have begun, and may be down: b" in said


def test_a_host_that_is_gone_when_its_turn_comes_is_not_waited_for(fleet):
    fleet.during = lambda step, name: setattr(fleet.machines["b"], "reachable", "start a" not in fleet.deeds)
    status, said = fleet.command("--yes", "--max-down", 1)
    assert (status, fleet.collected(), fleet.now < 3600) == (1, ["a", "c"], True)
    assert "b unreachable" in said and "Files of the fleet may be left on it" in said


def test_a_cell_is_left_alone_until_its_boot_ends_and_is_missed_only_from_then():
    answer = Answer("running", fleet="f", name="a", uptime=100, usual_uptime=43_200)
    host = hosts.seen(FleetHost("a"), answer, "f", 1000, 3600)
    assert [hosts.due(host, now) for now in (44_000, 44_200)] == [False, True]
    stages = [(host := hosts.seen(host, Answer(), "f", now, 3600)).stage for now in (44_200, 47_700, 47_900)]
    assert stages == [Stage.AWAY, Stage.AWAY, Stage.LOST]


def test_a_start_whose_answer_the_shutdown_cuts_off_is_not_repeated(fleet):
    fleet.cut_off = ("rehearse", "start")
    assert (fleet.command("--yes")[0], fleet.deeds) == (0, WHOLE)


def test_killed_at_any_moment_it_takes_up_where_it_was(tmp_path, monkeypatch):
    for moment in itertools.count():
        (path := tmp_path / str(moment)).mkdir()
        fleet, moments = Fleet(path, monkeypatch), itertools.count(-moment)
        options = ("--yes", "--max-down", 2, "--poll", "5m")
        if not fleet.kill_at(lambda step, name, moments=moments: not next(moments), *options):
            break
        assert (fleet.command(*options)[0], fleet.left_behind(), fleet.most_down) == (0, [], 2), moment
        assert [deed for deed in fleet.deeds if "check" not in deed] == WHOLE[3:], moment
        assert [load_history(fleet.results / "hosts" / name).position.finished for name in "abc"] == [6] * 3
        shutil.rmtree(path)
    assert moment > 50


def test_a_copy_of_the_folder_on_another_desk_starts_nothing_twice(fleet, tmp_path):
    assert fleet.kill_at(lambda step, name: step == "start", "--yes", "--no-rehearsal")
    copy = shutil.copytree(fleet.results, tmp_path / "copy")

    def meanwhile(step, name):
        if step == "start":
            assert fleet.kill_at(sweeping(fleet), "--yes", "--no-rehearsal", "-o", copy)
            fleet.now, fleet.private = fleet.now + 1000, fleet.results / ".fleet"

    fleet.during = meanwhile
    assert fleet.command("--yes", "--no-rehearsal")[0] == 0
    status, said = fleet.command("--yes", results=copy)
    assert status == 1 and "a, b, c: its folder kmatrix-fleet is gone" in said
    assert [deed for deed in fleet.deeds if "check" not in deed] == WHOLE[4:]


def test_a_second_controller_is_refused_by_the_folder_or_by_the_hosts(fleet, tmp_path):
    assert fleet.kill_at(sweeping(fleet), "--yes")
    fleet.now += 1000
    with FleetFolder(fleet.results).taken(cancel=False):
        assert fleet.command("--yes")[0] == 1
    for options in (["--yes"], ["--cancel"]):
        status, said = fleet.command(*options, results=tmp_path / "other")
        assert status == 1 and "a, b, c: it belongs to a fleet with another results folder" in said
    assert (fleet.command()[0], fleet.deeds, fleet.collected()) == (0, WHOLE, list("abc"))


def test_a_second_name_for_a_machine_is_refused_before_and_after_the_start(fleet):
    fleet.machines["twin"] = fleet.machines["a"]
    assert "twin: it is the same machine as a" in fleet.command("--dry-run")[1]
    assert fleet.kill_at(sweeping(fleet), "--yes")
    fleet.now += 1000
    status, said = fleet.command("--yes")
    assert status == 1 and "twin: it is the same machine as a" in said
    assert "twin: it is the same machine as a" in fleet.command("--yes")[1]
    assert (fleet.deeds[3:], fleet.collected()) == (WHOLE, list("abc"))


def test_a_wrong_address_that_the_dry_run_shows_can_be_corrected(fleet):
    right, fleet.machines["b"] = fleet.machines["b"], fleet.machines["a"]
    assert "b: it is the same machine as a" in fleet.command("--dry-run")[1]
    fleet.machines["b"] = right
    assert fleet.kill_at(sweeping(fleet), "--yes")
    assert (fleet.command("--yes")[0], fleet.collected()) == (0, list("abc"))


def test_cancelling_waits_for_a_host_that_is_away_and_keeps_what_there_is(fleet):
    fleet.machines["b"].resumes = True
    assert fleet.kill_at(lambda step, name: "start b" in fleet.deeds, "--yes", "--max-down", 2)
    status, said = fleet.command("--cancel")
    assert (status, fleet.collected(), fleet.left_behind()) == (0, ["a", "b"], [])
    assert "b stopped, 1 of 6 boots" in said and "c not started" in said and "start c" not in fleet.deeds


def test_a_controller_gives_way_to_a_cancel(fleet, monkeypatch):
    real = fcntl.flock

    def waits(file, operation):
        if operation == fcntl.LOCK_EX:
            raise InterruptedError
        real(file, operation)

    def meanwhile(step, name):
        if step == "rehearse":
            with monkeypatch.context() as patch, pytest.raises(InterruptedError):
                patch.setattr(fcntl, "flock", waits)
                FleetFolder(fleet.results).taken(cancel=True).__enter__()

    fleet.during = meanwhile
    status, said = fleet.command("--yes")
    assert (status, fleet.deeds) == (1, WHOLE[:4]) and "--cancel` has taken over" in said


def test_bad_input_is_refused_before_any_host_is_touched(fleet, tmp_path):
    def refusal(*options, **keywords):
        fleet.during = lambda step, name: pytest.fail(step)
        status, said = fleet.command(*options, **keywords)
        fleet.during = lambda step, name: None
        assert status == 2
        return said

    assert "is not the folder of a fleet" in refusal("--cancel")
    assert "holds other files" in refusal("--yes", results=tmp_path)
    assert "are for a matrix" in refusal("--busy", 50)
    make_image(fleet.image, hosts=["a", "b", "see"])
    assert "the inventory has c, which the matrix's hosts do not name" in refusal("--yes")
    assert "also names see" in fleet.command("--yes", "--limit", "b,a")[1]
    make_image(fleet.image, rounds=3)
    assert "holds the sweep of another image" in refusal("--yes")
    fake_launch.boot(make_image(fleet.image, hosts="abc"), "a", 1)
    assert "has been run" in refusal("--yes")


def test_every_name_has_a_folder_of_its_own_among_the_hosts(tmp_path):
    names = [
        ".",
        "..",
        "%2E",
        "a/b",
        "a%2Fb",
        "/",
        "-o",
        "x" * 300,
        "x" * 301,
        "ü" * 100,
        "\n",
        "web1.example",
    ]
    places = [FleetFolder(tmp_path).results(name) for name in names]
    for place in places:
        place.mkdir(parents=True)
    assert sorted((tmp_path / "hosts").iterdir()) == sorted(places) and places[-1].name == "web1.example"
