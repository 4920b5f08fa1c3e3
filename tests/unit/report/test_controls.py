"""A control is a flag on a metric. Results stored without flags have `user_loop` as theirs."""

import pytest

from kmatrix.formats.workloads import Declared
from tests.unit.report.made_up import HEADER, only, report, run, sweep, table, warned, with_workload, words


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.bin"


def test_the_user_space_control_stays_out_of_the_mean_of_any_workload(tmp_path):
    prices = {"off": (10, 10, 10), "on": (40, 10, 10)}
    rows = [
        ("h", number, "k", variant, "mine", metric, "ns", "lower", price + number / 1e6)
        for variant in prices
        for metric, price in zip(("a", "b", "user_loop"), prices[variant], strict=True)
        for number in range(4)
    ]
    assert "mine (mean of 2)" in words(table(tmp_path / "samples.csv", rows))


@pytest.mark.parametrize("rounds", [1, 8])
def test_the_user_space_loop_is_a_warning_and_no_headline(path, rounds):
    def costs(cell):
        return {"getppid": 100, "user_loop": 70 if cell.variant == "on" else 50}

    found = report(sweep(path, costs=costs, rounds=rounds))
    assert "syscall/user_loop" not in str(found["findings"])
    assert warned(found, "syscall/user_loop", "+40%", "noise")
    assert run(path, "--fail-above", "5").status == (rounds == 1)


def flagged(path, **flags):
    """The metrics in `flags` are 40% slower with PTI, and no other is."""

    def costs(cell):
        return {"a": 100, "b": 100} | dict.fromkeys(flags, 70 if cell.variant == "on" else 50)

    metrics = {name: Declared("ns", "lower", control=flag) for name, flag in flags.items()}
    return sweep(path, costs=costs, planned=with_workload(metrics=metrics))


@pytest.mark.parametrize(
    ("name", "flag", "control", "column"),
    [
        ("idle", True, True, True),
        ("idle", False, False, False),
        ("idle", None, False, False),
        ("user_loop", True, True, False),
        ("user_loop", False, False, True),
        ("user_loop", None, True, False),
    ],
)
def test_the_flag_decides_and_an_export_keeps_it(path, tmp_path, name, flag, control, column):
    export = tmp_path / "samples.csv"
    assert run(flagged(path, **{name: flag}), "-o", export).status == 0
    assert export.read_text().partition("\n")[0] == HEADER + ",control_metric" * column
    for source in (path, export):
        found = report(source)
        assert only(found["summaries"])["metrics"] == 3 - control
        assert (f"besides {name}" in found["findings"][-1]) == control
        assert warned(found, f"syscall/{name}", "noise") == control
        assert run(source, "--fail-above", "5").status == (not control)


def test_of_a_matrixs_own_control_no_more_is_claimed(path):
    assert warned(report(flagged(path, idle=True)), "syscall/idle is a control, yet it differs")
