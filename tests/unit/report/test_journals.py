"""Reports of sweeps: what counts, what is attributed to what, and what is warned of."""

import math
from dataclasses import replace

import pytest

from kmatrix.formats.mitigations import State
from kmatrix.formats.plan import Split
from kmatrix.formats.records import Ended
from tests.unit.report.made_up import (
    ON_AND_OFF,
    cell,
    factorial,
    only,
    report,
    run,
    sweep,
    table,
    warned,
    words,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.bin"


def facts(variant=None, **changes):
    def change(boot):
        if variant in (None, boot.cell.variant):
            boot.facts = replace(boot.facts, **changes)

    return change


def test_a_clean_sweep(path):
    found = report(sweep(path))
    assert (found["format"], found["complete"], found["warnings"]) == (1, True, [])
    assert [boot["round"] for boot in found["boots"]] == sorted([*range(1, 9)] * 2)
    boot = only(found["boots"], round=1, variant="on")
    assert (boot["status"], boot["active"], boot["cmdline"]) == ("ok", {"pti": True}, "pti=on")
    assert only(found["comparisons"], metric="getppid", verdict="slower")["slowdown"] == pytest.approx(
        1.2, 0.005
    )
    assert only(found["comparisons"], metric="loop")["verdict"] == "same"
    text = words(path)
    assert "6.1/on is slower than off in 1 of 2 metrics" in text.partition("Comparisons")[0]
    assert "6.1/off (8 verified boots) parameters pti=off active nothing left vulnerable meltdown" in text
    assert all(part in text for part in ("Haswell", "c0ffee" * 6, "Buildroot 2025.02", "boots: 8 each"))


def test_lost_boots_and_failed_workloads_are_shown_and_not_counted(path):
    def change(boot):
        if boot.cell.variant == "on" and boot.round < 3 and boot.first_try:
            boot.result = replace(boot.result, metrics=(replace(boot.result.metrics[0], values=(1e6,)),))
            if boot.round == 0:
                boot.ended = Ended("unverified", "pti is off")
            elif boot.round == 1:
                boot.ended = Ended("failed", "it panicked", "Kernel panic - not syncing")
            else:
                boot.result = replace(boot.result, error="it timed out", output="last words")

    found = report(sweep(path, change=change))
    assert [b["status"] for b in found["boots"] if b["variant"] == "on"][:4] == [
        "unverified",
        "failed",
        "ok",
        "ok",
    ]
    assert only(found["comparisons"], metric="getppid", boots=6)["slowdown"] == pytest.approx(1.2, 0.005)
    assert warned(found, "1 unverified boot") and warned(found, "1 failed boot")
    assert warned(found, "workload syscall failed on 1 boot")
    assert all(part in words(path) for part in ("pti is off", "not syncing", "it timed out", "last words"))


@pytest.mark.parametrize("form", ["text", "markdown", "json", "csv", "html"])
@pytest.mark.parametrize("boots", [0, 1])
def test_a_sweep_that_has_hardly_begun(path, form, boots):
    assert run(sweep(path, boots=boots), "--format", form).status == 0
    found = report(path)
    assert (found["complete"], found["comparisons"]) == (False, [])
    assert warned(found, f"{boots} of 16 boots")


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

    assert warned(report(sweep(path, change=change)), 'took "bhi" along')


def test_what_is_left_vulnerable_goes_by_the_name_of_the_flaw(path):
    files = {"meltdown": "Vulnerable", "new_flaw": "Vulnerable: no fix", "l1tf": "Not affected"}
    found = report(sweep(path, change=facts("off", vulnerabilities=files)))
    assert only(found["boots"], round=1, variant="off")["vulnerable"] == ["meltdown", "new_flaw"]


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
        path
    )


def test_hosts_are_taken_together_but_cpu_models_never(tmp_path):
    a, b = (sweep(tmp_path / host, host=host, seed=ord(host)) for host in "ab")
    zen = sweep(tmp_path / "c", costs=lambda cell: {"getppid": 70}, host="c", change=facts(cpu_model="Zen"))
    found = report(a, b, zen)
    assert only(found["comparisons"], metric="getppid", cpu="Haswell", boots=16)["verdict"] == "slower"
    assert only(found["comparisons"], metric="getppid", cpu="Zen", boots=8)["verdict"] == "same"
    assert warned(found, "never pooled") and warned(found, "hosts disagree")


def test_the_same_boot_counts_once(path, tmp_path):
    sweep(path)
    early, exported = tmp_path / "early.bin", tmp_path / "samples.csv"
    early.write_bytes(path.read_bytes()[: 4096 * 19])
    run(path, "-o", exported)
    assert not report(early)["complete"]
    assert report(exported, early, path, tmp_path, path) == report(path)
    assert report(exported, exported) == report(exported)


def test_two_sweeps_of_one_host_add_up(path, tmp_path):
    found = report(sweep(path), sweep(tmp_path / "second", seed=2))
    assert only(found["comparisons"], metric="getppid")["boots"] == found["boots"][-1]["round"] == 16


@pytest.mark.parametrize(
    "analysis",
    [{}, {"baseline": "p1r1"}, {"baseline": "6.12/p0r1"}, {"margin": 0.05, "primary": ("syscall/fork",)}],
)
def test_the_exported_csv_gives_the_same_comparisons(tmp_path, analysis):
    images = [
        factorial(tmp_path / cpu, host=cpu, change=facts(cpu_model=cpu), rounds=3, noise=0.03, **analysis)
        for cpu in ("Haswell", "Zen")
    ]
    assert run(*images, "-o", tmp_path / "samples.csv").status == 0
    first, again = (report(*inputs)["comparisons"] for inputs in (images, [tmp_path / "samples.csv"]))
    assert len(first) >= 28 and first == again


def test_the_gate(path):
    sweep(path)
    assert run(path, "--fail-above", "25").status == 0
    failed = run(path, "--fail-above", "10%")
    assert failed.status == 1 and "syscall/getppid of 6.1/on" in failed.err and "Findings" in failed.out
    assert run(path, "--fail-above", "10", "--baseline", "on").status == 0
    assert run(sweep(path, rounds=1), "--fail-above", "25").status == 1


def test_the_gate_does_not_pass_a_cell_that_never_counted(path):
    def change(boot):
        boot.ended = Ended("unverified" if boot.cell.variant == "patched" else "ok")

    failed = run(sweep(path, [*ON_AND_OFF, cell("patched")], change=change), "--fail-above", "25")
    assert failed.status == 1 and "6.1/patched" in failed.err


def test_slips_are_refused_and_lose_nothing(path, tmp_path):
    before = sweep(path).read_bytes()
    assert "Did you mean off?" in run(path, "--baseline", "of").err
    for arguments in ([path, "-o", path], [tmp_path, "-o", path], [tmp_path / "absent"], ["/dev/zero"]):
        assert run(*arguments).status == 2
    assert path.read_bytes() == before


def test_options_are_checked_before_anything_is_written(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep(path)
    assert run(path, "-o", "-").out.startswith("Findings")
    for options in (["-o", "plot.png"], ["--plots", path], ["--plots", path / "below"]):
        done = run(path, *options)
        assert (done.status, done.out) == (2, "")
    with pytest.raises(SystemExit, match="2"):
        run(path, "--margin", "150", "-o", "wide.csv")
    assert list(tmp_path.iterdir()) == [path]
    run(path, "-o", "bug.markdown")
    assert (tmp_path / "bug.markdown").read_text().startswith("## Findings")


def test_a_table_in_an_input_folder_is_not_overwritten(path, tmp_path):
    samples = tmp_path / "tables" / "samples.csv"
    samples.parent.mkdir()
    run(sweep(path), "-o", samples)
    assert "is also an input" in run(samples.parent, "--format", "json", "-o", samples).err
    assert len(report(samples)["boots"]) == 16


def test_the_export_of_a_second_sweep_counts_once(path, tmp_path):
    second = sweep(tmp_path / "second.bin", (cell("a"), cell("b")), seed=2)
    run(second, "-o", tmp_path / "second.csv")
    alone = report(sweep(path), second)
    assert report(path, second, tmp_path / "second.csv") == alone


def test_the_gate_does_not_pass_a_workload_that_fails_in_one_cell(tmp_path):
    rows = [
        ("h", number, "k", variant, workload, "wall", "s", "lower", 10 + number)
        for variant, workload in (("base", "short"), ("base", "long"), ("patched", "short"))
        for number in range(3)
    ]
    done = run(table(tmp_path / "samples.csv", rows), "--fail-above", "5")
    assert done.status == 1
    assert "k/patched for a slowdown in long" in done.err


def test_a_variant_beside_the_axes_is_among_the_findings(path):
    prices = {"off": 100, "on": 110, "mine": 150}
    axes = {"off": {"pti": False}, "on": {"pti": True}}
    found = report(sweep(path, (*ON_AND_OFF, cell("mine")), lambda c: {"m": prices[c.variant]}, axes=axes))
    assert [text.split(":")[0] for text in found["findings"][:-1]] == [
        "pti slows syscall/m",
        "6.1/mine is slower than off in syscall/m",
    ]


def test_a_part_of_a_split_that_brings_another_mitigation(path):
    def change(boot):
        boot.states = dict.fromkeys(("retbleed", "vmscape"), State("off" if boot.cell == cells[2] else "on"))

    cells = [cell("all"), cell("only", mitigations=False, retbleed=True), cell("none", mitigations=False)]
    split = Split("one-at-a-time", "all", "none", {"returns": "only"})
    found = report(sweep(path, cells, change=change, split=split))
    assert warned(found, 'took "vmscape" along', "6.1/only against 6.1/none")


def test_a_cpu_that_cannot_meet_the_baseline_keeps_its_other_comparisons(path, tmp_path):
    def older(boot):
        boot.facts = replace(boot.facts, cpu_model="Sandy Bridge")
        if boot.cell.variant == "eibrs":
            boot.ended = Ended("unverified")

    cells = (cell("eibrs"), *ON_AND_OFF)
    images = sweep(path, cells, host="a"), sweep(tmp_path / "b.bin", cells, host="b", change=older)
    found = report(*images)
    pairs = [(c["cpu"], c["variant"], c["baseline_variant"]) for c in found["comparisons"][::2]]
    assert pairs == [("Haswell", "off", "eibrs"), ("Haswell", "on", "eibrs"), ("Sandy Bridge", "on", "off")]
    assert warned(found, "6.1/eibrs has no boot that counts on Sandy Bridge")
    run(*images, "-o", tmp_path / "both.csv")
    assert report(tmp_path / "both.csv")["comparisons"] == found["comparisons"]


def test_a_damaged_journal_is_not_overwritten_by_a_report(path, tmp_path):
    damaged = bytearray(sweep(path).read_bytes())
    damaged[100] ^= 1
    (tmp_path / "old").write_bytes(damaged)
    assert "holds the results of a sweep" in run(path, "-o", tmp_path / "old").err
    assert (tmp_path / "old").read_bytes() == damaged


def test_a_folder_with_an_image_and_a_journal_is_ambiguous(path, tmp_path):
    sweep(path), sweep(tmp_path / "sweep.img")
    assert "holds both" in run(tmp_path).err


def test_a_margin_that_looks_like_a_fraction_is_questioned(path):
    assert "means 0.02%" in run(sweep(path), "--margin", "0.02").err
    assert run(path, "--margin", "0.02%").err == ""


def test_every_proven_cost_is_among_the_findings(path):
    places = {str(n): {m: bool(n >> i & 1) for i, m in enumerate("vwxyz")} for n in range(32)}

    def costs(cell):
        return {"getppid": math.prod(1.1 + i / 10 for i, on in enumerate(cell.choices.values()) if on)}

    sweep(path, [cell(name, **place) for name, place in places.items()], costs, axes=places, rounds=3)
    assert "A smaller effect is also proven for v." in words(path)


def test_the_user_space_control_stays_out_of_the_mean_of_any_workload(tmp_path):
    prices = {"off": (10, 10, 10), "on": (40, 10, 10)}
    rows = [
        ("h", number, "k", variant, "mine", metric, "ns", "lower", price + number / 1e6)
        for variant in prices
        for metric, price in zip(("a", "b", "user_loop"), prices[variant], strict=True)
        for number in range(4)
    ]
    assert "mine (mean of 2)" in words(table(tmp_path / "samples.csv", rows))
