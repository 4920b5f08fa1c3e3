"""What a report leads with, and what it must not say."""

import fcntl
import math
from dataclasses import replace

import pytest

from kmatrix.formats.records import Ended
from tests.unit.report.made_up import (
    ON_AND_OFF,
    cell,
    factorial,
    only,
    report,
    sweep,
    warned,
    with_workload,
    words,
    yielding,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.bin"


def test_a_running_sweep_is_told_with_what_is_left(path, tmp_path):
    def change(boot):
        boot.ended = Ended("ok", "the last" if boot.round == 2 else "")

    journal = sweep(path, noise=0.05, boots=5, change=change).read_bytes()
    path.write_bytes(journal[: journal.rindex(b"the last") // 4096 * 4096])
    (tmp_path / "copy").write_bytes(path.read_bytes())
    with path.open() as image:
        fcntl.flock(image, fcntl.LOCK_EX)
        found, text = report(path), words(path)
        assert report(tmp_path / "copy", path) == found
    assert (found["running"], found["boots_left"], len(found["boots"])) == (True, 12, 4)
    assert "still running, with 12 boots left" in text
    assert "failed" not in text and "extend" not in text
    assert "unfinished, with 12 boots left" in words(path) and "extend" not in words(path)


@pytest.mark.parametrize(("variants", "where"), [(("off", "on", "x"), ""), (("x",), " of 6.1/x")])
def test_a_workload_that_always_fails_leads_the_findings(path, variants, where):
    def change(boot):
        boot.result = replace(boot.result, error="wrk is missing" * (boot.cell.variant in variants))

    found = report(sweep(path, [*ON_AND_OFF, cell("x")], change=change))
    assert found["findings"][0] == f"The workload syscall failed on every boot{where}: wrk is missing."


def test_so_does_a_cell_that_never_counts(path):
    def change(boot):
        boot.ended = Ended("unverified", "mds is on") if boot.cell.variant == "x" else boot.ended

    found = report(sweep(path, [*ON_AND_OFF, cell("x")], change=change))
    assert found["findings"][0] == "No boot of 6.1/x counts: mds is on."


DEBIAN = "(Debian 12.2.0-14+deb12u1) 12.2.0, GNU ld (GNU Binutils for Debian) 2.40"


@pytest.mark.parametrize(
    ("one", "other", "said"),
    [
        (f"gcc-12 {DEBIAN}", f"x86_64-linux-gnu-gcc-12 {DEBIAN}", ""),
        (f"gcc-12 {DEBIAN}", "gcc version 12.2.0 (Debian 12.2.0-14)", ""),
        (f"gcc {DEBIAN}", f"gcc {DEBIAN}".replace("12.2", "12.3"), "compiler"),
        (f"gcc {DEBIAN}", f"gcc {DEBIAN}".replace("-14", "-3"), "compiler"),
        (f"gcc {DEBIAN}", f"gcc {DEBIAN}".replace("2.40", "2.44"), "linker"),
        ("gcc (GCC) 14.0.6", "clang version 14.0.6", "compiler"),
    ],
)
def test_a_compiler_goes_by_its_version_and_not_its_name(path, one, other, said):
    def change(boot):
        boot.facts = replace(boot.facts, compiler=one if boot.cell.kernel == "6.1" else other)

    found = report(sweep(path, [cell("a"), cell("a", "6.12")], change=change, rounds=2))
    assert [tool for tool in ("compiler", "linker") if warned(found, tool)] == [said] * bool(said)


def test_the_versions_in_a_pack_are_in_text_and_json(path):
    sweep(path, planned=with_workload(packages={"nginx": "1.22.1-9", "passwd": "1:4.13"}), rounds=1)
    assert "packages nginx=1.22.1-9 passwd=1:4.13" in words(path, "--all")
    assert report(path)["images"][0]["workloads"][0]["packages"] == {"nginx": "1.22.1-9", "passwd": "1:4.13"}


@pytest.mark.parametrize("unit", ["\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"])
def test_microseconds_are_readable_in_a_pipe(path, unit):
    assert "syscall/m (us)" in words(sweep(path, change=yielding(lambda boot: [1.5], unit), rounds=1))


def test_a_parameter_that_the_kernel_did_not_know_stands_beside_the_figure(path):
    def change(boot):
        if boot.cell.variant == "on":
            boot.log = (
                '[0.1] Unknown kernel command line parameters "thp=never", will be passed to user space.'
            )

    off, on = ON_AND_OFF
    found = report(sweep(path, [off, replace(on, parameters=("pti=on", "thp=never"))], change=change))
    said = "The kernel did not know thp=never in 6.1/on."
    assert warned(found, "thp=never", "6.1/on") and said in found["findings"][0]
    assert only(found["comparisons"], metric="getppid")["boots"] == 8
    assert only(found["boots"], round=1, variant="on")["unknown_parameters"] == ["thp=never"]
    for form in ("text", "markdown", "html"):
        table = words(path, "--format", form).rpartition("6.1/on against off (boots")[2]
        assert said in table.partition("What was active")[0]


def test_the_costs_beside_a_change_come_from_its_own_rounds(path):
    def change(boot):
        if boot.round < 3 and boot.cell.kernel == "6.12":
            boot.ended = Ended("unverified")
        elif boot.round < 3 and boot.cell.choices["pti"]:
            yielding(lambda boot: [60.001], name="getppid")(boot)

    entry = only(report(factorial(path, change=change))["changes"], name="pti", metric="getppid")
    assert entry["baseline_cost"] == pytest.approx(1.12 * 1.02**0.5, abs=0.003)
    assert entry["cost"] / entry["baseline_cost"] == pytest.approx(entry["slowdown"])


def test_a_variant_beside_the_axes_is_among_the_findings(path):
    prices = {"off": 100, "on": 110, "mine": 150}
    axes = {"off": {"pti": False}, "on": {"pti": True}}
    found = report(sweep(path, (*ON_AND_OFF, cell("mine")), lambda c: {"m": prices[c.variant]}, axes=axes))
    assert [text.split(":")[0] for text in found["findings"][:-1]] == [
        "pti slows syscall/m",
        "6.1/mine is slower than off in syscall/m",
    ]


def test_every_proven_cost_is_among_the_findings(path):
    places = {str(n): {m: bool(n >> i & 1) for i, m in enumerate("vwxyz")} for n in range(32)}

    def costs(cell):
        return {"getppid": math.prod(1.1 + i / 10 for i, on in enumerate(cell.choices.values()) if on)}

    sweep(path, [cell(name, **place) for name, place in places.items()], costs, axes=places, rounds=3)
    assert "A smaller effect is also proven for v." in words(path)
