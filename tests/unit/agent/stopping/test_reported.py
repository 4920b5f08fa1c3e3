"""What the report says of a sweep that could end itself, and that an exported CSV says the same."""

import random
from dataclasses import replace

import pytest

from kmatrix.formats.plan import Analysis, Split
from kmatrix.formats.workloads import Metric
from tests.unit.agent.stopping.noisy_machine import NoisyMachine
from tests.unit.fake_machine import die, make_cell
from tests.unit.report.made_up import report, run

PRIMARY = Analysis(baseline="a", primary=("w/time",))


def findings(machine, *options):
    machine.power_on()
    return report(machine.path, *options)["findings"]


def test_what_two_cells_settled_is_told_where_resting_ones_leave_their_axis_unclear(tmp_path):
    effects = {"p0r0": 1, "p0r1": 1.03, "p1r0": 1.5, "p1r1": 1.545}
    axes = {name: {"pti": name[1] == "1", "retpoline": name[3] == "1"} for name in effects}
    machine = NoisyMachine(tmp_path, effects, analysis=replace(PRIMARY, baseline="p0r0", axes=axes))
    pti, retpoline, pair, ending, _ = findings(machine)
    assert machine.boots()["p1r1"] == 4 < machine.boots()["p0r1"] and "all was settled" in ending
    assert pti.startswith("pti slows") and "retpoline is unclear" in retpoline
    assert pair.startswith("k/p0r1 is slower than p0r0")


@pytest.mark.parametrize("until", ["settled", ""])
def test_no_round_is_advised_for_the_control(tmp_path, until):
    analysis = replace(PRIMARY, control="z")
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2, "z": 1}, 5, analysis=analysis, until=until)
    assert findings(machine)[-1] == "In all, 2 comparisons besides the repeated baseline: 2 slower."


@pytest.mark.parametrize(("rounds", "options"), [(3, []), (4, ["--no-sequential"])])
def test_a_few_rounds_with_until_are_not_called_hopeless(tmp_path, rounds, options):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 1.03}, rounds)
    assert "kmatrix extend IMAGE --rounds" in findings(machine, *options)[-1]


def test_rounds_are_advised_for_a_part_that_was_not_settled(tmp_path):
    analysis = replace(PRIMARY, split=Split("leave-one-out", "full", "a", {"pti": "without"}))
    machine = NoisyMachine(tmp_path, {"a": 1, "full": 2, "without": 1.96}, 6, analysis=analysis)
    assert "would settle the unclear costs: kmatrix extend" in findings(machine)[-1]


def test_an_unclear_metric_in_a_settled_sweep_is_explained(tmp_path):
    *_, ending, last = findings(NoisyMachine(tmp_path, {"a": 1, "b": 1}, noise=0.006))
    assert "all was settled" in ending and "1 unclear. Each workload is settled as a whole (1 same)" in last


def test_a_workload_with_a_zero_in_every_metric_is_still_waited_for(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2}, 7, workloads="wx")

    def stalls_once(number, result):
        speed = 0.0 if (number, machine.running) == (1, "b") else machine.random.uniform(90, 110)
        rates = tuple(Metric(name, "ops/s", "higher", (speed,)) for name in ("read", "write"))
        return replace(result, metrics=rates) if result.workload == "x" else result

    machine.alter = stalls_once
    history = machine.power_on()
    assert (history.position.ending, history.review.unsettled) == ("", 2)
    assert machine.agents_verdicts() == machine.reports_verdicts()


def test_so_is_one_whose_cells_share_no_metric(tmp_path):
    machine = NoisyMachine(tmp_path, {"a": 1, "b": 2}, 6, workloads="wx")

    def apart(number, result):
        own = result.metrics[machine.running == "b"]
        return replace(result, metrics=(own,)) if result.workload == "x" else result

    machine.alter = apart
    assert not machine.power_on().position.ending


@pytest.mark.parametrize("seed", range(6))
def test_an_exported_csv_gives_the_same_figures_and_verdicts(tmp_path, seed):
    chance = random.Random(seed)
    effects = {"a": 1, "b": 1.4, "c": 0.96, "z": 1}
    cells = [make_cell(name, kernel=kernel) for kernel in "kl"[: 1 + seed % 2] for name in effects]
    analysis = Analysis(
        baseline=["a", "b", "k/c"][seed % 3], margin=0.03, control="z", primary=("w/r*", "x/e*") * (seed > 2)
    )
    machine = NoisyMachine(tmp_path, effects, 9, seed=seed, workloads="wx", cells=cells, analysis=analysis)

    def alter(number, result):
        errors = Metric("errors", "errors", "lower", (3.0 * (machine.running == "b"),))
        return replace(result, metrics=(*result.metrics, errors), error="no" * (chance.random() < 0.05))

    machine.alter = alter
    machine.fault = lambda step: die() if step == "measure" and chance.random() < 0.05 else None
    machine.power_on()
    (exported := tmp_path / "samples.csv").write_text(run(machine.path, "--format", "csv").out)
    journal, table = report(machine.path), report(exported)
    assert table["sequential"] and journal["comparisons"] and journal["differences"]
    for key in ("comparisons", "differences", "summaries"):
        assert sorted(table[key], key=str) == sorted(journal[key], key=str)
