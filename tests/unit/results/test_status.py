"""`kmatrix status`, and the duration that `kmatrix plan` estimates."""

import fcntl
import json
from dataclasses import replace

import pytest

from kmatrix.agent.next_step import SweepLimits
from kmatrix.cli.main import main
from kmatrix.formats.records import Extended
from kmatrix.plan.single import single_workload
from kmatrix.results import durations
from kmatrix.results.opening import open_journal
from tests.unit.agent.stopping.noisy_machine import NoisyMachine
from tests.unit.fake_machine import FakeMachine, make_plan
from tests.unit.plan.matrices import STOCK, load

TWO_CELLS = f'{STOCK}\n[variants.a]\ncmdline = "a=1"\n[variants.b]\ncmdline = "b=1"\n'


@pytest.fixture
def run(capsys, own_cache):
    def output(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        text = capsys.readouterr()[1 if status else 0]
        return json.loads(text) if "--json" in arguments else " ".join(text.split())

    return output


def essentials(found):
    return [found[key] for key in ("state", "boots_done", "boots_left", "seconds_left")]


def test_each_state_in_turn(run, tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 1.3})
    assert essentials(run("status", machine.path, "--json")) == ["waiting", 0, 60, None]
    assert "at most 60 boots, the time is not known yet" in run("status", machine.path)

    machine.limits = SweepLimits(deadline=300)
    position = machine.power_on().position
    done, each = position.finished, position.seconds_used / position.finished
    left = pytest.approx((60 - done) * each, abs=1)
    assert essentials(run("status", tmp_path, "--json")) == ["stopped", done, 60 - done, left]
    assert "stopped: the deadline has come" in run("status", tmp_path)
    with machine.path.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert essentials(run("status", machine.path, "--json")) == ["running", done, 60 - done, left]

    machine.limits = SweepLimits()
    machine.power_on()
    found = run("status", machine.path, "--json")
    assert (*essentials(found), found["ended_by"], found["settled"]) == ("complete", 8, 0, 0, "settled", 1)
    assert "complete: it stopped after 4 of at most 30 rounds" in run("status", machine.path)

    with open_journal(machine.path, write=True) as journal:
        journal.replay()
        journal.append(Extended(5))
    assert essentials(run("status", machine.path, "--json"))[:3] == ["waiting", 8, 2]


def test_a_budget_bounds_the_time_that_is_left(run, tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 1}, until="", budget=1000)
    machine.limits = SweepLimits(deadline=300)
    machine.power_on()
    found = run("status", machine.path, "--json")
    assert found["seconds_left"] + found["seconds_used"] == 1000


def test_what_is_no_sweep_is_bad_input(run, tmp_path):
    (tmp_path / "samples.csv").write_text("host,round\n")
    assert "holds no kmatrix journal" in run("status", tmp_path / "samples.csv", status=2)
    assert "cannot open" in run("status", tmp_path / "gone.img", status=2)


def test_an_exported_csv_keeps_allowing_for_the_looks(run, tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 1.3, "c": 1.05})
    machine.power_on()
    run("report", machine.path, "-o", tmp_path / "samples.csv")

    def report(*arguments):
        run("report", *arguments, "-o", tmp_path / "report.json")
        found = json.loads((tmp_path / "report.json").read_text())
        return found["sequential"], [(one["verdict"], one["interval"]) for one in found["comparisons"]]

    assert report(tmp_path / "samples.csv") == report(machine.path) == report(machine.path, "--sequential")
    assert report(machine.path)[0] and report(machine.path) != report(machine.path, "--no-sequential")
    assert report(tmp_path / "samples.csv", tmp_path / "samples.csv")[0]


@pytest.fixture
def matrix(tmp_path):
    (path := tmp_path / "planned.toml").write_text(f"rounds = 10\n{TWO_CELLS}")
    return path


def test_plan_says_that_it_cannot_until_each_workload_was_tried_at_that_size(run, matrix):
    durations.remember_try(single_workload("syscall", quick=True).workload, 1)
    assert run("plan", matrix, "--json")["seconds"] is None
    assert "cannot be estimated: run `kmatrix try syscall" in run("plan", matrix)
    durations.remember_try(single_workload("syscall", quick=False).workload, 45)
    assert run("plan", matrix, "--json")["seconds"] == 20 * (45 + durations.KEXEC_ALLOWANCE)
    assert "about 20 min, at 2 min a round, from `kmatrix try`" in run("plan", matrix)
    matrix.write_text(f'budget = "5m"\n{matrix.read_text()}')
    assert "The budget has room for 2 rounds" in run("plan", matrix)


def test_plan_takes_an_earlier_sweep_that_is_named_or_was_collected(run, tmp_path, matrix):
    workloads = (single_workload("syscall", quick=False).workload,)
    machine = FakeMachine(tmp_path, make_plan("ab", workloads=workloads))
    expected = pytest.approx(machine.power_on().position.seconds_used * 5, abs=1)
    assert run("plan", matrix, "--json", "--like", machine.path)["seconds"] == expected
    assert run("plan", matrix, "--json")["seconds"] is None
    run("collect", machine.path, "-o", tmp_path / "collected")
    assert run("plan", matrix, "--json")["seconds"] == expected

    other = FakeMachine(tmp_path, make_plan("ab", workloads=(replace(workloads[0], parameters={}),)))
    other.power_on()
    assert "cannot be estimated: no boot in" in run("plan", matrix, "--like", other.path)


@pytest.mark.parametrize(("text", "seconds"), [("8h", 28800), ("1h 30m", 5400), (" 90 Minutes", 5400)])
def test_a_budget_as_people_write_it(tmp_path, text, seconds):
    assert load(tmp_path, f'budget = "{text}"\n{STOCK}').budget == seconds


@pytest.mark.parametrize(
    "line", ["budget = 8", 'budget = "8"', 'budget = "0h"', 'budget = ""', "until = true"]
)
def test_anything_else_is_refused_with_the_way_to_write_it(run, matrix, line):
    matrix.write_text(f"{line}\n{STOCK}")
    assert ('"8h"' if "budget" in line else "settled") in run("plan", matrix, status=2)


def test_until_raises_the_default_rounds_and_has_a_limit(run, tmp_path, matrix):
    assert [load(tmp_path, f'until = "settled"\n{r}\n{STOCK}').rounds for r in ("", "rounds = 6")] == [40, 6]
    variants = "".join(f'[variants.v{n}]\ncmdline = "n={n}"\n' for n in range(700))
    matrix.write_text(f'until = "settled"\nprimary = ["syscall/*"]\n{STOCK}\n{variants}')
    assert "and the limit is 2,000" in run("plan", matrix, status=2)
