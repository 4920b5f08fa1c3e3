"""Skipping the parts of a split that a machine has no use for, from the agent's loop to the report."""

import random
from dataclasses import replace

import pytest

from kmatrix.formats.plan import round_order
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Assigned, Ended, Extended
from kmatrix.results import amend
from kmatrix.results.history import shortcomings
from kmatrix.results.opening import open_journal
from tests.unit.fake_machine import die, finished
from tests.unit.plan.matrices import STOCK
from tests.unit.report.made_up import only, report, run, warned, words
from tests.unit.splitting import METHODS, Described, planned

PRICES = {"pti": 1.2, "mds": 1.1, "ibrs": 1.3, "retpoline": 1.05}


def running(cell, flaws):
    """As on Skylake, IBRS needs two switches. With one of them off, there are retpolines or nothing."""
    on = {name for name in flaws if cell.choices.get(name, cell.choices.get("mitigations", True))}
    method = "ibrs" if {"spectre_v2", "retbleed"} <= on else "retpoline" if "spectre_v2" in on else ""
    return on - {"spectre_v2", "retbleed"} | {method} - {""}


def machine(folder, plan, *flaws):
    def shown(cell):
        on = running(cell, flaws)
        lines = {
            "meltdown": ("pti", "pti" in on and "PTI"),
            "mds": ("mds", "mds" in on and "Clear CPU buffers"),
            "retbleed": ("retbleed", "ibrs" in on and "IBRS"),
            "spectre_v2": ("spectre_v2", "IBRS" if "ibrs" in on else "retpoline" in on and "Retpolines"),
        }
        files = {
            file: f"Mitigation: {text}" if text else "Vulnerable" if flaw in flaws else "Not affected"
            for file, (flaw, text) in lines.items()
        }
        return {"vulnerabilities": files, "cpu_model": "+".join(flaws)}

    def price(cell):
        value = 100.0
        for name in running(cell, flaws):
            value *= PRICES[name]
        return value

    made = Described(folder, plan, shown, price)
    made.serial = "+".join(flaws)
    return made


SKYLAKE, ZEN = ("pti", "mds", "spectre_v2", "retbleed"), ("mds", "spectre_v2")


def boots(method, *groups, rounds=range(3)):
    prefix = "without" if method == "leave-one-out" else "only"
    variants = ["default", "all-off", *(f"{prefix}-{group}" for group in groups)]
    return sorted((number, variant) for number in rounds for variant in variants)


def parts(found, **where):
    costs = (cost for cost in found["costs"] if cost["kind"] != "total" and where.items() <= cost.items())
    return {cost["name"]: pytest.approx(cost["slowdown"], abs=0.003) for cost in costs}


@pytest.mark.parametrize("method", METHODS)
def test_only_what_applies_is_booted_and_the_parts_add_up(tmp_path, method):
    made = machine(tmp_path, planned(tmp_path, method, {}), *SKYLAKE)
    history = made.power_on()
    assert finished(history) == boots(method, "pti", "buffers", "spectre_v2+returns")
    assert history.complete and not shortcomings(history) and not history.remarks()
    assert made.said[-1].endswith("15 of 15 boots finished") and any("skipping" in line for line in made.said)
    found = report(made.path)
    assert parts(found) == {"pti": 1.2, "buffers": 1.1, "spectre_v2+retbleed": 1.3, "unexplained": 1}
    assert (found["complete"], found["boots_left"], found["warnings"], len(found["skipped"])) == (
        True,
        0,
        [],
        10,
    )
    assert "spectre_v2 (ibrs) + retbleed" in words(made.path) and "buffers (mds)" in words(made.path)
    assert run(made.path, "--fail-above", "100").status == 0


@pytest.mark.parametrize("method", METHODS)
def test_a_lone_group_is_the_total_and_takes_no_variant(tmp_path, method):
    made = machine(tmp_path, planned(tmp_path, method, {}), "spectre_v2")
    assert finished(made.power_on()) == boots(method)
    assert parts(report(made.path)) == {"spectre_v2": 1.05}


def test_the_baseline_is_never_skipped(tmp_path):
    plan = planned(tmp_path, METHODS[0], {}, f'baseline = "without-pti"\n{STOCK}')
    assert (0, "without-pti") in finished(machine(tmp_path, plan, *ZEN).power_on())


def test_each_kernel_decides_for_itself(tmp_path):
    plan = planned(tmp_path, METHODS[0], {}, STOCK + STOCK.replace("stock", "other"))
    made, older = machine(tmp_path, plan, "pti", *ZEN), machine(tmp_path / "b", plan, *ZEN).shown
    newer = made.shown
    made.shown = lambda cell: (older if cell.kernel == "other" else newer)(cell) | {"cpu_model": "one"}
    names = {boot.cell.name for boot in made.power_on().recorded_boots}
    assert "stock/without-pti" in names and "other/without-pti" not in names and len(names) == 9
    assert {change["name"] for change in report(made.path)["changes"]} >= {"buffers", "spectre_v2", "total"}


def test_an_unverified_boot_decides_nothing(tmp_path):
    made = machine(tmp_path, planned(tmp_path, METHODS[0], {}), *ZEN)
    shown, wrong = (
        made.shown,
        lambda cell: cell.variant == "default" and not made.history().position.finished > 1,
    )
    made.shown = lambda cell: shown(cell) | ({"release": "another"} if wrong(cell) else {})
    history = made.power_on()
    assert len([boot for boot in finished(history) if boot[0] == 0]) == len(history.plan.cells)
    assert [boot for boot in finished(history) if boot[0] == 2] == boots(
        METHODS[0], "buffers", "spectre_v2", rounds=[2]
    )
    assert history.position.finished == history.position.total
    assert set(parts(report(made.path))) == {"buffers", "spectre_v2", "unexplained"}


@pytest.mark.parametrize("seed", range(5))
def test_the_decision_survives_power_cuts(tmp_path, seed):
    made, rng = (
        machine(tmp_path, replace(planned(tmp_path, METHODS[0], {}), seed=seed), *ZEN),
        random.Random(seed),
    )
    made.fault = lambda step: die() if rng.random() < 0.06 else None
    history = made.power_on()
    assert made.starts > 1 and not shortcomings(history)
    assert finished(history) == boots(METHODS[0], "buffers", "spectre_v2")


def test_extend_and_requeue_add_no_skipped_boot(tmp_path, monkeypatch):
    monkeypatch.setattr(amend, "open_image", open_journal)
    monkeypatch.setattr(amend, "_make_room", lambda *_: None)
    made = machine(tmp_path, planned(tmp_path, METHODS[0], {}), *ZEN)
    made.power_on()
    assert amend.requeue(made.path) == 0
    assert amend.extend(made.path, 2).remaining == 8
    assert finished(made.power_on()) == boots(METHODS[0], "buffers", "spectre_v2", rounds=range(5))


def test_an_image_that_moves_decides_anew(tmp_path):
    plan = planned(tmp_path, METHODS[0], {})
    first, second = machine(tmp_path, plan, *ZEN), machine(tmp_path / "b", plan, *SKYLAKE)
    first.power_on()
    first.record(Extended(6))
    second.path = first.path
    history = second.power_on()
    expected = boots(METHODS[0], "pti", "buffers", "spectre_v2+returns", rounds=[4, 5])
    assert [boot for boot in finished(history) if boot[0] > 3] == expected
    assert (3, "without-pti") in finished(history) and (2, "without-pti") not in finished(history)
    assert (history.position.remaining, history.position.total) == (0, history.position.finished)


@pytest.mark.parametrize("method", METHODS)
def test_hosts_with_different_cpus_each_have_their_own_parts(tmp_path, method):
    plan = planned(tmp_path, method, {}, f'hosts = ["a", "b"]\n{STOCK}')
    hosts = {"a": machine(tmp_path / "a", plan, *SKYLAKE), "b": machine(tmp_path / "b", plan, *ZEN)}
    for name, made in hosts.items():
        made.record(Assigned(name))
        assert len(made.power_on().recorded_boots) == {"a": 15, "b": 12}[name]
    paths = [made.path for made in hosts.values()]
    found = report(*paths)
    assert parts(found, cpu="+".join(ZEN)) == {"buffers": 1.1, "spectre_v2": 1.05, "unexplained": 1}
    assert parts(found, cpu="+".join(SKYLAKE)).keys() == {
        "pti",
        "buffers",
        "spectre_v2+retbleed",
        "unexplained",
    }
    assert not warned(found, "add up") and run(*paths, "--fail-above", "100").status == 0


def released(folder, method):
    """As the first release planned it: no members, and no joined part."""
    plan = planned(folder, method, {})
    split = plan.analysis.split
    kept = {group: variant for group, variant in split.parts.items() if group not in split.joined}
    analysis = replace(plan.analysis, split=replace(split, parts=kept, members={}, joined={}))
    return replace(plan, analysis=analysis, cells=tuple(c for c in plan.cells if "+" not in c.variant))


def test_an_older_image_boots_all_in_its_order_and_its_parts_are_named_truly(tmp_path):
    made = machine(tmp_path, released(tmp_path, "one-at-a-time"), *SKYLAKE)
    history = made.power_on()
    assert [b.attempt.cell for b in history.recorded_boots] == [
        c for n in range(3) for c in round_order(7, n, 14)
    ]
    found, text = report(made.path), words(made.path)
    assert parts(found) == {"pti": 1.2, "spectre_v2": 1.05, "buffers": 1.1, "unexplained": 1.3 / 1.05}
    assert "spectre_v2 (retpoline)" in text and "includes spectre_v2 (ibrs), retbleed (ibrs)" in text
    assert "only-returns" in text.partition("left out")[2].partition("switched nothing")[0]
    assert warned(found, "which the total does not")


def test_older_parts_that_overlap_say_so(tmp_path):
    made = machine(tmp_path, released(tmp_path, "leave-one-out"), *SKYLAKE)
    made.power_on()
    found = report(made.path)
    switched = only(found["costs"], group="returns")["switched"]
    assert only(switched, name="spectre_v2") == {
        "name": "spectre_v2",
        "mode": "ibrs",
        "baseline_mode": "retpoline",
    }
    assert warned(found, "spectre_v2 (ibrs over retpoline) + retbleed", "do not add up")


def test_a_record_that_skips_no_cell_of_the_plan_is_damage(tmp_path):
    made = machine(tmp_path, planned(tmp_path, METHODS[0], {}), *ZEN)
    made.record(Ended("ok", skipped=(99,)))
    assert made.history().damaged and made.history().position == Position.start(made.history().plan)
