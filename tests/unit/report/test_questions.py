"""The costs, changes and noise floor that a sweep's design allows."""

import pytest

from kmatrix.formats.plan import Split
from tests.unit.report.made_up import (
    ON_AND_OFF,
    cell,
    factorial,
    only,
    report,
    sweep,
    warned,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.bin"


def test_main_effects_their_interaction_and_their_change(path):
    found = report(factorial(path))

    def cost(name, kernel="6.1"):
        return only(found["costs"], name=name, kernel=kernel, metric="getppid", verdict="slower")["slowdown"]

    assert cost("pti") == pytest.approx(1.12 * 1.02**0.5, abs=0.003)
    assert cost("retpoline", "6.12") == pytest.approx(1.03 * 1.02**0.5, abs=0.003)
    assert cost("pti with retpoline") == pytest.approx(1.02, abs=0.003)
    change = only(found["changes"], name="pti", metric="getppid", verdict="faster")
    assert change["interval"] == pytest.approx([1.05 / 1.12] * 2, abs=0.003)
    assert only(found["changes"], name="retpoline", metric="getppid")["verdict"] == "same"
    assert found["findings"][0].startswith("pti ")


@pytest.mark.parametrize(
    ("method", "parts", "expected"),
    [
        ("one-at-a-time", {"pti": "p", "mds": "m"}, [1.2, 1.1, 1.05, 1.386]),
        ("leave-one-out", {"pti": "m", "mds": "p"}, [1.26, 1.155, 1 / 1.05, 1.386]),
    ],
)
def test_the_total_is_split_with_a_rest(path, method, parts, expected):
    prices = {"none": 100, "p": 120, "m": 110, "all": 138.6}
    split = Split(method, "all", "none", parts)
    found = report(
        sweep(path, [cell(name) for name in prices], lambda c: {"m": prices[c.variant]}, split=split)
    )
    assert [cost["name"] for cost in found["costs"]] == ["pti", "mds", "unexplained", "total"]
    assert [cost["slowdown"] for cost in found["costs"]] == pytest.approx(expected, abs=0.004)
    assert all(cost["interval"] for cost in found["costs"])


@pytest.mark.parametrize("price", [100, 105])
def test_the_control_shows_the_noise_floor(path, price):
    prices = {"off": 100, "on": 120, "again": price}
    cells = [*ON_AND_OFF, cell("again", pti=False)]
    found = report(sweep(path, cells, lambda c: {"m": prices[c.variant]}, control="again"))
    assert any(finding.startswith("Noise floor") for finding in found["findings"])
    assert warned(found, "control differs") == (price != 100)
    assert not warned(found, "same mitigations")
    assert warned(report(path, "--baseline", "on"), "control differs") == (price != 100)


def test_primary_metrics_are_corrected_among_themselves(path, tmp_path):
    def costs(cell):
        return {"m": 103 if cell.variant == "on" else 100} | {f"n{number}": 1 for number in range(40)}

    def verdict(file):
        return only(report(file)["comparisons"], metric="m")["verdict"]

    assert verdict(sweep(path, costs=costs, noise=0.03)) == "unclear"
    assert verdict(sweep(path, costs=costs, noise=0.03, primary=("syscall/m",))) == "slower"
