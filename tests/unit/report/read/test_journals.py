"""Reports of sweeps: what counts, what is attributed to what, and what is warned of."""

from dataclasses import replace

import pytest

from kmatrix.formats.records import Ended
from tests.unit.report.made_up import (
    ON_AND_OFF,
    cell,
    factorial,
    only,
    report,
    run,
    sweep,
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
    text = words(path, "--all")
    assert "6.1/on is slower than off in 1 of 2 metrics" in text.partition("Comparisons")[0]
    assert "6.1/off (8 verified boots) parameters pti=off active nothing left vulnerable meltdown" in text
    assert all(part in text for part in ("Haswell", "c0ffee" * 6, "Buildroot 2025.02", "boots: 8 each"))
    assert text.count("6.1, image: ") == 1


def test_lost_boots_and_failed_workloads_are_shown_and_not_counted(path):
    def change(boot):
        if boot.cell.variant == "on" and boot.round < 3 and boot.first_try:
            boot.result = replace(boot.result, metrics=(replace(boot.result.metrics[0], values=(1e6,)),))
            if boot.round == 0:
                boot.ended = Ended("unverified", "pti is off")
            elif boot.round == 1:
                boot.ended = Ended("failed", "it panicked", "Kernel panic - not syncing")
            else:
                boot.result = replace(boot.result, error="it timed out", output="its last line")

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
    assert all(part in words(path) for part in ("pti is off", "not syncing", "it timed out", "its last line"))


def test_the_log_of_a_boots_start_does_not_pass_for_the_cause_of_its_loss(path):
    def change(boot):
        if boot.round == 1 and boot.first_try:
            boot.log, boot.ended = "a line of the log", Ended("failed", "it hung")

    sweep(path, change=change)
    assert "it hung" in words(path) and "a line of the log" not in words(path)
    assert "a line of the log" in run(path, "--format", "html").out


@pytest.mark.parametrize("form", ["text", "markdown", "json", "csv", "html"])
@pytest.mark.parametrize("boots", [0, 1])
def test_a_sweep_that_has_hardly_begun(path, form, boots):
    assert run(sweep(path, boots=boots), "--format", form).status == 0
    found = report(path)
    assert (found["complete"], found["comparisons"]) == (False, [])
    assert warned(found, f"{boots} of 16 boots")


def test_what_is_left_vulnerable_goes_by_the_name_of_the_flaw(path):
    files = {"meltdown": "Vulnerable", "new_flaw": "Vulnerable: no fix", "l1tf": "Not affected"}
    found = report(sweep(path, change=facts("off", vulnerabilities=files)))
    assert only(found["boots"], round=1, variant="off")["vulnerable"] == ["meltdown", "new_flaw"]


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


def test_the_export_of_a_second_sweep_counts_once(path, tmp_path):
    second = sweep(tmp_path / "second.bin", (cell("a"), cell("b")), seed=2)
    run(second, "-o", tmp_path / "second.csv")
    alone = report(sweep(path), second)
    assert report(path, second, tmp_path / "second.csv") == alone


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


def test_a_folder_with_an_image_and_a_journal_is_ambiguous(path, tmp_path):
    sweep(path), sweep(tmp_path / "sweep.img")
    assert "holds both" in run(tmp_path).err


def test_a_kernel_that_reports_no_vulnerabilities_is_not_called_safe(path):
    text = words(sweep(path, change=facts("on", vulnerabilities={})), "--all")
    assert text.count("left vulnerable unknown, since this kernel does not say") == 1
    assert "left vulnerable nothing" not in text


def test_a_failed_workloads_last_words_are_not_pushed_out_by_the_kernels(path):
    def change(boot):
        boot.result = replace(boot.result, error="it failed", output="no such database\n")
        boot.later_log = "[ 1.0] loop0: detected capacity change\n" * 9

    assert "rounds 1 and 2 (2 times), syscall failed" in words(sweep(path, change=change, rounds=2))
    assert "capacity change | no such database" in words(path)


def zeroed(data):
    return bytes(len(data))


def without_plan(data):
    return data[:40] + b"!" + data[41:]


@pytest.mark.parametrize("ruin", [zeroed, without_plan, lambda data: b""])
def test_a_ruined_journal_in_a_fleet_costs_only_its_own_host(tmp_path, ruin):
    a, b, c = folders = [tmp_path / "hosts" / host for host in "abc"]
    for seed, folder in enumerate(folders):
        folder.mkdir(parents=True)
        sweep(folder / "journal.bin", host=folder.name, seed=seed)
    # A host with a damaged record looks for a copy of it among the others.
    (a / "journal.bin").write_bytes((a / "journal.bin").read_bytes().replace(b"getppid", b"getppi!", 1))
    (b / "journal.bin").write_bytes(ruin((b / "journal.bin").read_bytes()))
    found = report(tmp_path)
    assert found["comparisons"] == report(a, c)["comparisons"]
    assert warned(found, "the host b is left out", "journal.bin")
    assert warned(report(tmp_path, "--public"), "1 host cannot be read")
    assert [run(*inputs, "--fail-above=50").status for inputs in ([tmp_path], [a, c], folders)] == [1, 0, 2]
    for folder in (a, c):
        (folder / "journal.bin").unlink()
    assert run(tmp_path).status == 2
