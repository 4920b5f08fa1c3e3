"""The real loop on a fake machine: when a sweep ends itself, and that the report agrees."""

import random
import subprocess
import sys
from dataclasses import replace

import pytest

from kmatrix.agent.next_step import SweepLimits
from kmatrix.agent.stopping import review
from kmatrix.formats.journal import Journal
from kmatrix.formats.plan import Analysis, Split
from kmatrix.formats.records import Attempt, Extended, Reviewed
from kmatrix.formats.workloads import Metric, Result
from kmatrix.report.analysis import analyse
from kmatrix.report.read.inputs import load
from kmatrix.results import amend
from kmatrix.results.history import shortcomings
from kmatrix.results.opening import open_journal
from tests.unit.agent.stopping.noisy_machine import NoisyMachine
from tests.unit.fake_machine import Leave, die, make_cell

LARGE = {"a": 1, "b": 1.3}


@pytest.fixture(autouse=True)
def no_image(monkeypatch):
    """The fake machine has a journal and no image around it."""
    monkeypatch.setattr(amend, "open_image", open_journal)
    monkeypatch.setattr(amend, "_make_room", lambda *_: None)


def primary(*names, **changes):
    return Analysis(baseline="a", primary=names, **changes)


def with_metric(result, name, value, unit="errors"):
    return replace(result, metrics=(*result.metrics, Metric(name, unit, "lower", (value,))))


def test_a_large_effect_ends_the_sweep_at_the_first_chance(tmp_path):
    machine = NoisyMachine(tmp_path, LARGE)
    history = machine.power_on()
    assert (history.complete, machine.boots(), shortcomings(history)) == (True, {"a": 4, "b": 4}, [])
    assert machine.said[-2:] == [
        "it has stopped after 4 of at most 30 rounds, as all was settled",
        "the sweep is complete: 8 of 8 boots finished",
    ]
    assert machine.reports_verdicts() == machine.agents_verdicts() == {("", "w", "k/b", "k/a"): "slower"}


def test_settled_cells_rest_and_their_baseline_goes_on_for_the_others(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 1.5, "c": 1.02, "d": 0.6}, rounds=60)
    history, boots = machine.power_on(), machine.boots()
    assert boots["b"] == boots["d"] == 4
    assert 8 < boots["a"] == boots["c"] < 60
    assert history.position.total == sum(boots.values())
    assert list(machine.reports_verdicts().values()) == ["slower", "slower", "faster"]


def test_cells_that_are_alike_settle_as_the_same(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 1}, noise=0.004)
    assert machine.power_on().position.ending
    assert list(machine.reports_verdicts().values()) == ["same"]


def test_what_stays_unclear_runs_all_rounds(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 1}, rounds=8)
    history = machine.power_on()
    assert (machine.boots(), history.position.ending, history.review.unsettled) == ({"a": 8, "b": 8}, "", 1)


def test_the_control_is_not_waited_for_and_runs_beside_its_baseline(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2, "z": 1}, analysis=Analysis(baseline="a", control="z"))
    machine.power_on()
    assert machine.boots() == {"a": 4, "b": 4, "z": 4}
    assert machine.reports_verdicts() == machine.agents_verdicts()


def test_a_splits_parts_are_waited_for_whatever_the_baseline(tmp_path):
    split = Split("leave-one-out", "full", "a", {"pti": "without"})
    effects = {"a": 1, "full": 2, "without": 1.95}
    machine = NoisyMachine(tmp_path, effects, rounds=60, analysis=Analysis(baseline="a", split=split))
    machine.power_on()
    boots = machine.boots()
    assert boots["a"] == 4 < boots["full"] == boots["without"] < 60
    costs = {a.question.kind: a.verdict for a in analyse(load([machine.path])).costs if a.measure.whole}
    assert (costs["part"], costs["total"]) == ("slower", "slower")


def test_a_skipped_cell_is_not_waited_for(tmp_path, monkeypatch):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2, "c": 1})
    monkeypatch.setattr("kmatrix.agent.sweep.skipped_after", lambda *_: (2,))
    history = machine.power_on()
    assert history.position.ending and machine.boots()["b"] == 4 and machine.boots()["c"] <= 1


@pytest.mark.parametrize("fault", ["unverified", "fails", "negative"])
def test_a_cell_without_samples_is_never_taken_for_settled(tmp_path, fault):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2, "c": 2}, rounds=7)
    spoilt = Result("w", (Metric("time", "ms", "lower", (-1.0,)),), error="no" * (fault == "fails"))
    if fault == "unverified":
        machine.changes = lambda: {"release": "another"} if machine.running == "c" else {}
    else:
        machine.alter = lambda number, result: spoilt if machine.running == "c" else result
    history = machine.power_on()
    assert (machine.boots(), history.position.ending) == ({"a": 7, "b": 4, "c": 7}, "")


def test_a_primary_metric_that_comes_late_is_waited_for(tmp_path):
    machine = NoisyMachine(tmp_path, LARGE, analysis=primary("w/time", "w/late"))
    machine.alter = lambda n, r: with_metric(r, "late", r.metrics[0].values[0], "ms") if n >= 6 else r
    machine.power_on()
    assert machine.boots() == {"a": 10, "b": 10}
    assert list(machine.reports_verdicts().values()) == ["slower", "slower"]


@pytest.mark.parametrize(("errors", "verdict"), [(0, "same"), (3, "slower")])
def test_zeros_are_compared_as_they_are(tmp_path, errors, verdict):
    machine = NoisyMachine(tmp_path, LARGE, analysis=primary("w/errors"))
    machine.alter = lambda number, result: with_metric(result, "errors", errors * (machine.running == "b"))
    assert machine.power_on().position.ending
    assert (
        machine.reports_verdicts() == machine.agents_verdicts() == {("", "w/errors", "k/b", "k/a"): verdict}
    )


def test_a_power_cut_before_any_record_changes_no_decision(tmp_path, monkeypatch):
    effects, append = {"a": 1, "b": 2, "c": 1.07}, Journal.append
    whole = NoisyMachine(tmp_path, effects)
    expected, boots = whole.power_on().review, whole.boots()
    assert boots["b"] < boots["c"]
    cuts = set()

    def cut_once(journal, record, keep_free=0):
        # Each review once, with a torn record left behind, and now and then another record.
        mark = record.rounds if isinstance(record, Reviewed) else journal.end // 4096 % 7 or -journal.end
        if (isinstance(record, Reviewed) or mark < 0) and mark not in cuts:
            cuts.add(mark)
            with open(journal.descriptor, "r+b", closefd=False) as file:
                file.seek(journal.end)
                file.write(b"\x89KMATRIX torn")
            die()
        append(journal, record, keep_free)

    monkeypatch.setattr(Journal, "append", cut_once)
    cut = NoisyMachine(tmp_path, effects)
    assert replace(cut.power_on().review, at=0) == replace(expected, at=0)
    assert cut.boots() == boots and len(cuts) > 10


def test_a_late_review_reads_one_round_and_carries_no_more_than_an_early_one(tmp_path, monkeypatch):
    read, counted_boots = [], review.counted_boots

    def counting(journal, start):
        read.append(len(boots := counted_boots(journal, start)))
        return boots

    monkeypatch.setattr(review, "counted_boots", counting)
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 1}, rounds=30, noise=0.1)
    machine.power_on()
    assert read[-25:] == [2] * 25
    with open_journal(machine.path) as journal:
        sizes = [len(entry.payload) for entry in journal.entries() if entry.kind is Reviewed]
    assert len(sizes) == 30 and sizes[-1] < 1.1 * sizes[2]


def test_a_sweep_without_until_or_budget_is_never_reviewed(tmp_path):
    machine = NoisyMachine(tmp_path, LARGE, rounds=6, until="")
    history = machine.power_on()
    assert (history.review, history.looked_at, machine.boots()) == (None, False, {"a": 6, "b": 6})


def test_and_its_hop_imports_nothing_of_the_rule():
    script = "import sys, kmatrix.agent.main; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "kmatrix.agent.sweep" in modules
    assert not [name for name in modules if name.startswith(("kmatrix.stats", "kmatrix.agent.stopping"))]


@pytest.mark.parametrize("seed", range(20))
def test_the_report_gives_the_agents_verdicts_whatever_happens(tmp_path, seed):
    chance = random.Random(seed)
    effects = {name: chance.choice([1, 1.03, 1.06, 0.9, 1.5]) for name in "abc"}
    cells = [make_cell(name, kernel=kernel) for kernel in "kl"[: 1 + seed % 2] for name in effects]
    analysis = Analysis(
        baseline=chance.choice(["a", "b", "k/c"]),
        margin=chance.choice([0.01, 0.05]),
        primary=chance.choice([(), (), ("w/time", "x/e*"), ("x/*",)]),
    )
    machine = NoisyMachine(
        tmp_path, effects, 10, seed=seed, noise=0.01, workloads="wx", cells=cells, analysis=analysis
    )
    faults = chance.sample(
        ["fails", "negative", "unit", "digest", "coarse", "lacks", "unverified", "lost"], 3
    )
    moves, zero_rate = chance.choice([2, 99, 99, 99]), chance.choice([0, 0.05, 1])

    def strikes(fault):
        return fault in faults and chance.random() < 0.1

    def alter(number, result):
        time, rate = result.metrics
        time = replace(time, values=(-1.0,)) if strikes("negative") else time
        time = replace(time, unit="s", values=(time.values[0] / 1000,)) if strikes("unit") else time
        rate = replace(rate, values=(float(round(rate.values[0] / 100)),)) if "coarse" in faults else rate
        result = replace(result, metrics=(time,) if strikes("lacks") else (time, rate))
        result = with_metric(result, "errors", 0 if chance.random() < zero_rate else 7)
        result = with_metric(result, "user_loop", chance.uniform(1, 2), "ns")
        machine.serial = "second" if number >= moves else machine.serial
        if number == moves and machine.cpu == "old":
            machine.cpu = "new"
            die()
        return replace(result, error="no" * strikes("fails"), digest="odd" * strikes("digest"))

    machine.alter, machine.cpu = alter, "old"
    machine.changes = lambda: {"cpu_model": machine.cpu} | ({"release": "?"} if strikes("unverified") else {})
    machine.fault = lambda step: die() if step == "measure" and strikes("lost") else None
    history = machine.power_on()
    agent, report = machine.agents_verdicts(), machine.reports_verdicts()
    assert agent.keys() == report.keys() and agent
    assert agent == report
    if history.position.ending:
        assert "unclear" not in {verdict for key, verdict in report.items() if key[0] == machine.cpu}


def test_extend_after_the_end_runs_just_those_rounds_of_every_cell(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2, "c": 1.06})
    machine.power_on()
    before = machine.boots()
    assert amend.extend(machine.path, 3).remaining == 9
    history = machine.power_on()
    assert machine.boots() == {name: count + 3 for name, count in before.items()}
    assert history.complete and not shortcomings(history)


def test_extend_after_the_last_round_goes_on_until_it_is_settled(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2, "c": 1.02}, rounds=5)
    machine.power_on()
    assert amend.extend(machine.path, 60).remaining == 120
    assert machine.power_on().position.ending
    assert machine.boots()["b"] == 4 and 5 < machine.boots()["c"] < 65


def test_requeue_after_the_end_runs_the_lost_cell_until_it_is_settled_too(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2, "c": 1.025}, rounds=60)
    machine.fault = lambda step: die() if machine.running == "c" else None
    assert machine.power_on().position.ending.endswith("but for the cells that were set aside")
    assert machine.boots() == {"a": 4, "b": 4, "c": 0}
    assert amend.requeue(machine.path) == 4
    machine.fault = lambda step: None
    assert machine.power_on().position.ending.endswith("all was settled")
    assert machine.boots()["b"] == 4 < machine.boots()["c"] < 60
    assert machine.reports_verdicts() == machine.agents_verdicts()
    assert amend.requeue(machine.path) == 0


@pytest.mark.parametrize("lost", "ab")
def test_a_cell_whose_only_partner_is_set_aside_does_not_go_on_alone(tmp_path, lost):
    machine = NoisyMachine(tmp_path, LARGE)
    machine.fault = lambda step: die() if machine.running == lost else None
    history = machine.power_on()
    assert history.position.finished == 1 and "set aside" in history.position.ending
    assert shortcomings(history) and amend.requeue(machine.path) == 1
    machine.fault = lambda step: None
    assert machine.power_on().position.ending.endswith("all was settled")
    assert machine.boots() == {"a": 4, "b": 4}


def test_requeue_mends_a_damaged_boot_of_a_resting_cell(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2, "c": 1.06})
    expected = machine.power_on().review
    with open_journal(machine.path) as journal:
        at = next(e.offset for e in journal.entries() if e.kind is Attempt and e.record().cell == 1)
    with machine.path.open("r+b") as file:
        file.seek(at + 2 * 4096 + 40)
        file.write(b"damage")
    assert amend.requeue(machine.path) == 1
    again = machine.power_on().review
    assert (again.rounds, again.ended_by) == (expected.rounds, "settled") and again.at > expected.at
    assert machine.reports_verdicts() == machine.agents_verdicts()


@pytest.mark.parametrize("budget", [400, 1000, 1900])
def test_a_budget_ends_the_sweep_in_time_on_a_whole_round(tmp_path, budget):
    machine = NoisyMachine(tmp_path, LARGE, until="", budget=budget)
    machine.fault = lambda step: die() if (step, machine.starts) == ("measure", 1) else None
    history, boots = machine.power_on(), machine.boots()
    assert boots["a"] == boots["b"] < 30 and "over its budget" in history.position.ending
    assert budget - 2.2 * machine.clock / boots["a"] < history.position.seconds_used <= budget
    assert history.position.seconds_used > machine.clock - 100 and history.looked_at
    amend.extend(machine.path, 2)
    machine.power_on()
    assert machine.boots()["a"] == boots["a"] + 2


def test_a_deadline_only_pauses_it_and_the_pause_costs_no_budget(tmp_path):
    machine = NoisyMachine(tmp_path, LARGE, budget=2000)
    machine.limits = SweepLimits(deadline=300)
    history = machine.power_on()
    assert not history.complete and 0 < history.position.finished < 8
    machine.limits, machine.clock = SweepLimits(), 86400
    position = machine.power_on().position
    assert (position.progress.ended_by, position.finished) == ("settled", 8) and position.seconds_used < 800


def test_a_night_without_power_costs_the_budget_little(tmp_path):
    machine = NoisyMachine(tmp_path, LARGE, budget=3000)

    def cut(step):
        if (step, machine.starts) == ("measure", 1):
            machine.clock += 40_000
            raise Leave("off")

    machine.fault = cut
    machine.power_on()
    position = machine.power_on().position
    assert position.progress.ended_by == "settled" and position.seconds_used < 800


def test_rounds_added_before_the_first_boot_are_no_look(tmp_path):
    machine = NoisyMachine(tmp_path, LARGE, rounds=2, until="")
    with open_journal(machine.path, write=True) as journal:
        journal.replay()
        journal.append(Extended(3))
    assert not machine.power_on().looked_at
    amend.extend(machine.path, 1)
    assert load([machine.path]).sequential
