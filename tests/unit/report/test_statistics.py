"""Known answers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.unit.report.made_up import columns, only, report, run, table, warned, words

BASE = [100.0, 103.1, 98.2, 101.5, 104.9, 99.3, 102.2, 97.6]
SLOW = [106.3, 108.0, 105.1, 106.2, 112.4, 104.1, 109.9, 103.0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "samples.csv"


def test_three_servers_differ_and_their_variants_do_not(path):
    square = {
        "A": {"base": 330794, "mitigations-off": 330549, "smt-off": 330497},
        "B": {"mitigations-off": 326474, "smt-off": 326391, "base": 326085},
        "C": {"smt-off": 321704, "base": 321557, "mitigations-off": 321702},
    }
    rows = [
        (host, number, "6.1", variant, "simulation", "framerate", "fps", "higher", value)
        for host, boots in square.items()
        for number, (variant, value) in enumerate(boots.items())
    ]
    found = report(table(path, rows))
    assert [(c["variant"], c["verdict"]) for c in found["comparisons"]] == [
        ("mitigations-off", "same"),
        ("smt-off", "same"),
    ]
    assert only(found["hosts"], host="C", baseline_host="A")["slowdown"] == pytest.approx(1.028, abs=0.001)
    assert "C is slower than A in simulation/framerate, +2.8%" in words(path)


def test_the_laptop_gives_ratios_and_proves_nothing(path):
    kernels = {
        ("4.13", "stock"): (568.18, 528),
        ("4.15", "stock"): (283.95, 570),
        ("4.16", "insecure"): (597.01, 515),
    }
    rows = [
        ("x220", 0, *cell, "compilebench", "read-tree", "MB/s", "higher", v[0]) for cell, v in kernels.items()
    ]
    rows += [("x220", 0, *cell, "kernel-build", "make", "s", "lower", v[1]) for cell, v in kernels.items()]
    found = report(table(path, rows))
    assert [round(c["slowdown"], 2) for c in found["comparisons"]] == [2.0, 1.08, 0.95, 0.98]
    judged = {(c["baseline_kernel"], c["interval"], c["verdict"]) for c in found["comparisons"]}
    assert judged == {("4.13", None, "unclear")}
    assert warned(found, "single figures prove nothing")
    assert warned(found, "version changes together with the variant", "4.16/insecure")
    assert warned(found, "4.15 and 4.13 differ in version")
    assert warned(found, "not verified")
    assert {boot["status"] for boot in found["boots"]} == {"unverified"}


def test_the_interval_is_the_paired_t_interval(path):
    (found,) = report(columns(path, base=BASE, slow=SLOW))["comparisons"]
    expected = np.exp(stats.ttest_rel(np.log(SLOW), np.log(BASE)).confidence_interval())
    assert found["interval"] == pytest.approx(expected)
    assert found["verdict"] == "slower"


def test_a_wild_boot_is_trimmed_and_named(path):
    wild = [*SLOW[:-1], 300]
    found = report(columns(path, base=BASE, slow=wild))
    expected = np.exp(stats.trim_mean(np.log(wild) - np.log(BASE), 1 / 8))
    assert only(found["comparisons"], verdict="slower")["slowdown"] == pytest.approx(expected)
    assert warned(found, "trimmed", "w/m of k/slow")


def test_samples_within_a_boot_add_no_certainty_and_their_tail_counts(path):
    rows = [("h", n, "k", "base", "w", "m", "ns", "lower", value) for n, value in enumerate(BASE)]
    for number, value in enumerate(SLOW):
        rows += [
            ("h", number, "k", "slow", "w", "m", "ns", "lower", value * f) for f in [0.9] * 45 + [1.9] * 5
        ]
    many = report(table(path, rows))["comparisons"][0]["interval"]
    assert many == pytest.approx(report(columns(path, base=BASE, slow=SLOW))["comparisons"][0]["interval"])


def test_a_lower_rate_is_a_slowdown(path):
    cells = {"base": BASE, "slow": SLOW}
    rows = [("h", n, "k", c, "w", "m", "/s", "higher", 1 / v) for c in cells for n, v in enumerate(cells[c])]
    rate = report(table(path, rows))["comparisons"][0]["interval"]
    assert rate == pytest.approx(report(columns(path, **cells))["comparisons"][0]["interval"])


def test_drift_cancels_when_boots_are_missing(path):
    base = [value * 1.3**number for number, value in enumerate(BASE)]
    slow = [None] * 4 + [value * 1.1 for value in base[4:]]
    (found,) = report(columns(path, base=base, slow=slow))["comparisons"]
    assert (found["slowdown"], found["boots"], found["baseline_boots"]) == (pytest.approx(1.1), 4, 8)


def test_cells_with_no_round_in_common_get_a_two_sample_interval(path):
    found = report(columns(path, base=BASE, slow=[None] * 8 + SLOW))
    expected = np.exp(stats.ttest_ind(np.log(SLOW), np.log(BASE)).confidence_interval())
    assert found["comparisons"][0]["interval"] == pytest.approx(expected)
    assert warned(found, "drift over time does not cancel")


def test_a_cell_on_a_host_of_its_own_proves_nothing(path):
    cells = {"base": BASE, "slow": SLOW}
    rows = [(c, n, "k", c, "w", "m", "ns", "lower", v) for c in cells for n, v in enumerate(cells[c])]
    found = report(table(path, rows))
    assert only(found["comparisons"], verdict="unclear")["interval"] is None
    assert warned(found, "different hosts")


def test_a_single_boot_gives_no_interval(path):
    (found,) = report(columns(path, base=BASE, slow=[150]))["comparisons"]
    assert (found["slowdown"], found["interval"], found["verdict"]) == (pytest.approx(1.5), None, "unclear")


def test_data_without_noise(path):
    found = report(columns(path, base=[22] * 3, same=[22] * 3, slow=[24] * 3))
    assert [c["verdict"] for c in found["comparisons"]] == ["same", "slower"]
    assert warned(found, "no spread at all")


def test_same_goes_before_slower_and_the_margin_decides(path):
    columns(path, base=BASE, near=[value * (1.005 + number * 1e-4) for number, value in enumerate(BASE)])
    assert report(path)["comparisons"][0]["verdict"] == "same"
    assert report(path, "--margin", "0.2%")["comparisons"][0]["verdict"] == "slower"


def test_a_noisy_cell_does_not_blur_a_quiet_pair(path):
    found = report(
        columns(path, base=[100, 100.1, 99.9, 100], quiet=[100.1, 100, 100, 99.9], loud=[70, 140, 90, 115])
    )
    assert [c["verdict"] for c in found["comparisons"]] == ["same", "unclear"]


def test_hosts_that_disagree_are_named(path):
    rows = [
        (host, number, "k", variant, "w", "m", "ns", "lower", value * (factor if variant == "slow" else 1))
        for host, factor in (("a", 1), ("b", 1.2))
        for variant, values in (("base", BASE), ("slow", SLOW))
        for number, value in enumerate(values)
    ]
    assert warned(report(table(path, rows)), "hosts disagree", "+6.0% on a and +27% on b")
    rows = [(host, *row[1:]) for host in "ab" for row in rows[:16]]
    assert not warned(report(table(path, rows)), "disagree")


def test_a_cost_on_one_host_of_five_is_not_trimmed_away(path):
    rng = np.random.default_rng(1)
    prices = {(host, variant): 100 for host in "abcde" for variant in ("base", "v")} | {("a", "v"): 130}
    rows = [
        (host, number, "k", variant, "w", "m", "ns", "lower", price * rng.normal(1, 0.002))
        for (host, variant), price in prices.items()
        for number in range(10)
    ]
    found = report(table(path, rows))
    assert only(found["comparisons"], verdict="slower")["slowdown"] == pytest.approx(1.3**0.2, abs=0.002)
    assert warned(found, "hosts disagree")


def test_a_workload_is_summed_up_by_its_geometric_mean(path):
    rows = [
        ("h", number, "k", variant, "w", metric, "ns", "lower", value * (factor if variant == "slow" else 1))
        for metric, factor in (("a", 1), ("b", 4))
        for variant, values in (("base", BASE), ("slow", SLOW))
        for number, value in enumerate(values)
    ]
    found = report(table(path, rows))
    # The two metrics move as one, so their mean is no surer than either.
    expected = [2 * end for end in only(found["comparisons"], metric="a")["interval"]]
    assert only(found["summaries"], workload="w")["interval"] == pytest.approx(expected)


def test_which_cells_are_compared(path):
    cells = [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y"), ("c", "z")]
    table(path, [("h", 0, *cell, "w", "m", "ns", "lower", 1) for cell in cells])

    def compared(*options):
        keys = ("kernel", "variant", "baseline_kernel", "baseline_variant")
        return " ".join("".join(c[key] for key in keys) for c in report(path, *options)["comparisons"])

    assert compared() == "ayax bybx bxax byay czax"
    assert compared("--baseline", "y") == "axay bxby bxax byay czay"
    assert compared("--baseline", "b/y") == "axby ayby bxby czby"


ROW = st.tuples(
    st.sampled_from("AB"),
    st.integers(0, 6),
    st.sampled_from("kl"),
    st.sampled_from("xyz"),
    st.just("w"),
    st.sampled_from("mn"),
    st.just("ns"),
    st.just("lower"),
    st.sampled_from([1, 1, 2, 3.5, 1e-90, 1e90]),
)


@settings(max_examples=25)
@given(st.lists(ROW, min_size=1, max_size=8) | st.lists(ROW, min_size=40, max_size=90))
def test_any_ragged_design_gives_a_sound_report(tmp_path_factory, rows):
    path = table(tmp_path_factory.getbasetemp() / "ragged.csv", rows)
    found = report(path)
    for entry in (entry for key in ("comparisons", "summaries", "changes", "hosts") for entry in found[key]):
        low, high = entry["interval"] or [entry["slowdown"]] * 2
        assert 0 < low <= entry["slowdown"] <= high < np.inf
        assert entry["interval"] or entry["verdict"] == "unclear"
        assert entry["verdict"] not in ("slower", "faster") or not low <= 1 <= high
    assert max(map(len, run(path).out.splitlines())) < 80
