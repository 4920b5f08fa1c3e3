"""What differs is never pooled, separate runs are separate boots, and the same boot counts once."""

import random
from dataclasses import replace

import pytest

from kmatrix.formats.blob import Blob
from kmatrix.formats.plan import Settings
from kmatrix.formats.workloads import Declared, Steps
from tests.unit.report.made_up import (
    HEADER,
    ON_AND_OFF,
    cell,
    columns,
    only,
    report,
    run,
    sweep,
    warned,
    with_workload,
    words,
    yielding,
)

OFF, ON = ON_AND_OFF


def compared(found):
    return {
        "{kernel}/{variant} {baseline_kernel}/{baseline_variant}".format(**entry): entry
        for entry in found["comparisons"]
        if entry["metric"] == "getppid"
    }


def priced(**prices):
    return lambda cell: {"getppid": prices[cell.variant]}


@pytest.fixture
def first(tmp_path):
    return sweep(tmp_path / "first.bin", costs=priced(off=100, on=120))


@pytest.fixture
def second(tmp_path):
    return lambda *cells, **more: sweep(tmp_path / "second.bin", cells or ON_AND_OFF, seed=2, **more)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"parameters": ("pti=on", "nosmt")}, "boot parameters (pti=on nosmt against pti=on)"),
        ({"sysctls": {"vm.swappiness": "1"}}, "sysctls (vm.swappiness=1 against none)"),
        ({"choices": {"pti": True, "mds": False}}, "mitigations"),
        ({"microcode": {"306c3": (40,)}}, "microcode"),
        ({"info": replace(ON.info, image_sha256="other")}, "build"),
    ],
)
def test_a_variant_that_differs_gets_its_own_name(first, second, change, said):
    found = report(first, second(OFF, replace(ON, **change), costs=priced(off=100, on=180)))
    slowdowns = {name: entry["slowdown"] for name, entry in compared(found).items()}
    expected = {"6.1/on 6.1/off": 1.2, "6.1/on#2 6.1/off": 1.8, "6.1/on#2 6.1/on": 1.5}
    assert slowdowns == pytest.approx(expected, 0.01)
    assert warned(found, "on#2", said, "drift")


def other_image(plan):
    info = replace(OFF.info, release="6.12.0", image_sha256="other")
    return replace(plan, cells=tuple(replace(each, info=info) for each in plan.cells))


@pytest.mark.parametrize(
    ("planned", "said"),
    [
        (other_image, "kernel image (6.12.0 other against 6.1.0 6.1)"),
        (lambda plan: replace(plan, settings=Settings(governor="powersave")), "governor"),
        (lambda plan: replace(plan, settings=Settings(turbo=False)), "turbo"),
        (lambda plan: replace(plan, settings=Settings(pin=(1,))), "pinned CPUs"),
        (lambda plan: replace(plan, rootfs={"name": "Debian"}), "root file system"),
    ],
)
def test_so_does_a_kernel_and_the_gate_sees_it(first, second, tmp_path, planned, said):
    other = second(costs=priced(off=150, on=180), planned=planned)
    found = report(first, other)
    entry = compared(found)["6.1#2/off 6.1/off"]
    assert (entry["slowdown"], entry["method"]) == (pytest.approx(1.5, 0.01), "host")
    assert compared(found)["6.1#2/on 6.1#2/off"]["method"] == "paired"
    assert warned(found, "6.1#2", said, "drift")
    assert run(first, other, "--fail-above", "30").status == 1
    run(first, other, "-o", tmp_path / "both.csv")
    assert report(tmp_path / "both.csv")["comparisons"] == found["comparisons"]
    assert report(first, other, tmp_path / "both.csv") == found


def test_a_cell_is_compared_with_the_baseline_of_each_sweep(first, second):
    found = report(first, second(replace(OFF, parameters=("x",)), ON, costs=priced(off=60, on=120)))
    assert compared(found)["6.1/on 6.1/off#2"]["slowdown"] == pytest.approx(2, 0.01)
    assert compared(found)["6.1/on 6.1/off"]["slowdown"] == pytest.approx(1.2, 0.01)


@pytest.mark.parametrize(
    "planned",
    [
        with_workload(steps=Steps(("other",))),
        with_workload(parameters={"size": "2"}),
        with_workload(packages={"nginx": "1.26"}),
        with_workload(pack=Blob(0, 1, 7)),
        with_workload(pack_digest="00ff"),
        with_workload(cache="cold"),
        with_workload(metrics={"getppid": Declared("ns", "lower", r"p99 (\d+)")}),
        lambda plan: replace(plan, quick=True),
    ],
)
def test_a_workload_that_differs_is_another(first, second, planned):
    found = report(first, second(costs=priced(off=10, on=30), planned=planned))
    slowdowns = {entry["workload"]: entry["slowdown"] for entry in found["comparisons"]}
    assert slowdowns == pytest.approx({"syscall": 1.2, "syscall#2": 3}, 0.01)
    assert warned(found, "syscall#2", "neither pooled nor compared")


@pytest.mark.parametrize(("files", "names"), [("aa", {"syscall"}), ("bb", {"syscall", "syscall#2"})])
def test_files_tell_workloads_apart_and_the_bytes_of_like_packs_do_not(tmp_path, second, files, names):
    def built(digest, checksum):
        return with_workload(files_digest=digest, pack_digest="00ff", pack=Blob(0, 1, checksum))

    found = report(sweep(tmp_path / "one.bin", planned=built("aa", 1)), second(planned=built(files, 2)))
    assert {entry["workload"] for entry in found["comparisons"]} == names


def test_what_changes_no_measurement_is_pooled(first, second):
    def planned(plan):
        return replace(with_workload(timeout=5)(plan), settings=Settings(watchdog=30, disk_wait=9))

    found = report(first, second(OFF, ON, cell("new"), planned=planned, rounds=3))
    assert compared(found)["6.1/on 6.1/off"]["boots"] == 11 and not warned(found, "#2")


def test_a_metric_in_another_unit_is_converted(first, second):
    def micro(boot):
        return [0.1203 if boot.cell.variant == "on" else 0.1001]

    (entry,) = report(first, second(change=yielding(micro, "\xb5s", name="getppid")))["comparisons"]
    assert (entry["unit"], entry["boots"], entry["value"]) == ("ns", 16, pytest.approx(120, 0.01))


@pytest.mark.parametrize("other", [("cycles", "lower"), ("ns", "higher")])
def test_or_kept_apart_if_it_cannot_be(tmp_path, other):
    def change(boot):
        yielding(lambda boot: [5.001], *(other if boot.cell.variant == "on" else ()))(boot)

    path = sweep(tmp_path / "journal.bin", change=change)
    assert report(path)["comparisons"] == [] and warned(report(path), "syscall/m#2", "neither pooled")
    assert run(path, "--fail-above", "5").status == 1


def digests(of):
    def change(boot):
        boot.result = replace(boot.result, digest=of(boot))

    return change


def test_cells_that_did_different_work_are_not_compared(tmp_path):
    cells = [*ON_AND_OFF, cell("lazy")]
    change = digests(lambda boot: "b" if boot.cell.variant == "lazy" else "a")
    path = sweep(tmp_path / "journal.bin", cells, change=change, rounds=3)
    found = report(path)
    assert list(compared(found)) == ["6.1/on 6.1/off"]
    assert "different work on 3 boots (6.1/lazy in rounds 1, 2 and 3)" in found["findings"][0]
    assert run(path, "--fail-above", "50").status == 1
    run(path, "-o", tmp_path / "samples.csv")
    assert report(tmp_path / "samples.csv")["comparisons"] == found["comparisons"]


def test_one_boot_that_did_is_left_out_and_named(tmp_path):
    change = digests(lambda boot: "b" if (boot.cell.variant, boot.round) == ("off", 0) else "a")
    found = report(sweep(tmp_path / "journal.bin", change=change))
    assert only(found["comparisons"], metric="getppid")["baseline_boots"] == 7
    assert warned(found, "6.1/off in round 1", "left out")


def table_of_a_run(path, seed, rounds=4):
    rng = random.Random(seed)
    return columns(path, **{name: [rng.gauss(100, 1) for _ in range(rounds)] for name in ("base", "new")})


def test_two_runs_that_both_count_rounds_from_the_start(tmp_path):
    a, b = (table_of_a_run(tmp_path / f"{name}.csv", name) for name in "ab")
    found = report(a, b)
    assert [boot["round"] for boot in found["boots"] if boot["variant"] == "new"] == list(range(8))
    assert only(found["comparisons"], boots=8, method="paired") and warned(
        found, "b.csv holds a separate run"
    )
    assert report(tmp_path) == report(a, b, a, b) == found
    joined, exported = tmp_path / "joined.csv", tmp_path / "exported.csv"
    joined.write_text(a.read_text() + b.read_text())
    run(a, b, "-o", exported)
    for inputs in ([joined], [exported], [exported, b, a], [b, exported], [joined, exported]):
        assert report(*inputs)["comparisons"] == found["comparisons"]
    joined.write_text(a.read_text() + b.read_text().removeprefix(HEADER))
    assert warned(report(joined), "line 11: round 0 of k/base comes again", "repeat the header")


def test_coarse_runs_that_agree_by_chance_are_still_two(tmp_path):
    a = columns(tmp_path / "a.csv", base=[22, 23, 22], new=[25, 24, 25])
    b = columns(tmp_path / "b.csv", base=[22, 23, 22], new=[25, 25, 25])
    assert len(report(a, b)["boots"]) == 12


def test_an_edited_copy_is_no_second_run(tmp_path):
    a, b = (table_of_a_run(tmp_path / f"{name}.csv", 1) for name in "ab")
    b.write_text(b.read_text().replace("lower,", "lower,1", 1))
    assert report(a, b)["comparisons"] == report(a)["comparisons"]
    assert warned(report(a, b), "other values for 1 boot")


@pytest.mark.parametrize("column", [1, 3, 5])
def test_one_run_in_several_files_is_one_run(tmp_path, column):
    whole, folder = tmp_path / "whole.csv", tmp_path / "parts"
    run(sweep(tmp_path / "journal.bin"), "-o", whole)
    parts = {}
    for line in whole.read_text().splitlines()[1:]:
        parts.setdefault(line.split(",")[column], [HEADER]).append(line)
    folder.mkdir()
    for name, lines in parts.items():
        (folder / f"{name}.csv").write_text("\n".join(lines))
    assert report(folder)["comparisons"] == report(whole)["comparisons"]
    assert warned(report(folder), "paired by their round numbers", "drift") == (column == 3)


def test_the_export_of_another_sweep_adds_its_boots(first, second, tmp_path):
    other, exported = second(costs=priced(off=100, on=120)), tmp_path / "exported.csv"
    run(other, "-o", exported)
    assert report(first, exported)["comparisons"] == report(first, other)["comparisons"]
    run(first, other, "-o", exported)
    assert "32 boots in 16 rounds (16 verified, 16 from a CSV" in words(other, exported)


def test_a_run_appended_without_its_header_is_another_run(tmp_path):
    a, b, joined = (tmp_path / f"{name}.csv" for name in ("a", "b", "joined"))
    run(sweep(tmp_path / "a.bin"), "-o", a)
    run(sweep(tmp_path / "b.bin", seed=2, rounds=5), "-o", b)
    joined.write_text(a.read_text() + b.read_text().removeprefix(HEADER))
    assert len(report(joined)["boots"]) == 26
    assert report(joined)["comparisons"] == report(a, b)["comparisons"]


@pytest.mark.parametrize(
    "order", [lambda n, row: n % 3, lambda n, row: n * 37 % 96, lambda n, row: float(row.split(",")[-1])]
)
def test_one_run_in_another_order_stays_one_run(tmp_path, order):
    path = tmp_path / "a.csv"
    run(sweep(tmp_path / "a.bin"), "-o", path)
    rows = sorted(enumerate(path.read_text().splitlines()[1:]), key=lambda item: order(*item))
    path.write_text("\n".join([HEADER, *(row for _, row in rows)]))
    assert len(report(path)["boots"]) == 16
