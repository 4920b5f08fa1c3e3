"""Warnings of what differed besides the mitigation that was asked about."""

from dataclasses import replace

import pytest

from kmatrix.formats.mitigations import State
from kmatrix.formats.plan import Split
from tests.unit.report.made_up import (
    cell,
    factorial,
    report,
    sweep,
    warned,
    words,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.bin"


@pytest.mark.parametrize(
    ("trait", "off", "on", "said"),
    [
        ("microcode", "0x1", "0x2", "microcode (0x2 against 0x1)"),
        ("clocksource", "tsc", "hpet", "clocksource (hpet against tsc)"),
        ("compiler", "gcc 12", "gcc 14", "differ in compiler"),
        ("config_sha256", "a", "b", "differ in configuration"),
        ("release", "6.1.1", "6.1.2-insecure", "differ in version"),
        ("cpus_online", 8, 4, "CPU count (4 against 8)"),
    ],
)
def test_what_else_differs_is_named(path, trait, off, on, said):
    def change(boot):
        boot.facts = replace(boot.facts, **{trait: on if boot.cell.variant == "on" else off})

    assert warned(report(sweep(path, change=change)), said, "6.1/on against 6.1/off")


def test_a_switch_that_takes_another_along(path):
    def change(boot):
        boot.states["bhi"] = boot.states["pti"]

    assert warned(report(sweep(path, change=change)), 'also changed the state of "bhi"')


def test_variants_that_turn_out_alike(path):
    def change(boot):
        boot.states["pti"] = State("not affected")

    assert warned(report(sweep(path, change=change)), "6.1/off and 6.1/on had the same mitigations active")


def test_kernels_differ_in_more_than_a_mitigation(path):
    found = report(factorial(path))
    assert warned(found, "6.12 and 6.1 differ in version and configuration") and warned(found, "code layout")


def test_the_machine_and_the_workloads_are_watched(path):
    def change(boot):
        odd = boot.round == 2 and boot.cell.variant == "on"
        boot.facts = replace(boot.facts, virtual=True)
        boot.sensors = {
            "temperature_c": 99.0 if odd else 61.0,
            "throttle_events": 3.0 * odd,
            "energy_j": 12.5,
        }
        boot.result = replace(boot.result, digest="b" if odd else "a", notes={"storage": "ext4 on disk"})

    found = report(sweep(path, change=change))
    assert warned(found, "virtual machine")
    assert warned(found, "throttled", "6.1/on in round 3") and warned(found, "digest", "6.1/on in round 3")
    assert "storage ext4 on disk temperature 61.0 to 99.0 C energy a run 12.5 J throttling 3 events" in words(
        path, "--all"
    )


def test_a_part_of_a_split_that_brings_another_mitigation(path):
    def change(boot):
        boot.states = dict.fromkeys(("retbleed", "vmscape"), State("off" if boot.cell == cells[2] else "on"))

    cells = [cell("all"), cell("only", mitigations=False, retbleed=True), cell("none", mitigations=False)]
    split = Split("one-at-a-time", "all", "none", {"returns": "only"})
    found = report(sweep(path, cells, change=change, split=split))
    assert warned(found, 'also changed the state of "vmscape"', "6.1/only against 6.1/none")


@pytest.mark.parametrize(("asked", "said"), [("smt", False), ("pti", True)])
def test_fewer_cpus_are_expected_only_where_threads_are_switched(path, asked, said):
    def change(boot):
        boot.facts = replace(boot.facts, cpus_online=8 if boot.cell.choices[asked] else 4)

    cells = [cell("off", **{asked: False}), cell("on", **{asked: True})]
    assert warned(report(sweep(path, cells, change=change, rounds=2)), "CPU count") == said


@pytest.mark.parametrize(
    ("asked", "other", "said"),
    [("retpoline", "spectre_v2", False), ("spectre_v2", "retpoline", False), ("pti", "retpoline", True)],
)
def test_a_mitigation_and_one_form_of_it_are_one_switch(path, asked, other, said):
    def change(boot):
        boot.states[other] = boot.states[asked]

    cells = [cell("off", **{asked: False}), cell("on", **{asked: True})]
    assert (
        warned(report(sweep(path, cells, change=change, rounds=2)), f'also changed the state of "{other}"')
        == said
    )


@pytest.mark.parametrize(("options", "name"), [((), "backup.service"), (["--public"], "unit-2")])
def test_the_service_under_test_is_no_doubt_and_a_unit_that_comes_and_goes_is(path, options, name):
    def busy(rounds):
        def change(boot):
            other = ", backup.service" * (boot.round in rounds and boot.cell.variant == "on")
            boot.result = replace(boot.result, notes={"busy units": f"nginx.service{other}"})

        return sweep(path, change=change)

    assert not warned(report(busy(()), *options), "busy")
    assert "busy units nginx.service" in words(path, "--all")
    (warning,) = (text for text in report(busy((2,)), *options)["warnings"] if "busy" in text)
    assert "only 1 boot (6.1/on in round 3)" in warning and warning.endswith(f": {name}")
