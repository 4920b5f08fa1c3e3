"""The gate's last line, and the flags that choose what it holds to."""

import json
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from kmatrix.cli.main import main
from kmatrix.formats.records import Ended
from kmatrix.formats.workloads import Declared, Result, Workload
from kmatrix.report.gate import decide
from kmatrix.results.opening import load_history
from kmatrix.targets.qemu import sweep as qemu_sweep
from tests.unit.report.made_up import cell, columns, report, run, sweep, table, words, yielding
from tests.unit.report.simulation import World


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results"


def ending(done):
    """The exit status, and the words that the last line begins with."""
    outcome, _, reason = done.err.splitlines()[-1].partition(": ")
    assert reason
    return done.status, outcome


def gate(*arguments):
    return ending(run(*arguments, "--fail-above", "5"))


def patched(path, slowdown=1.0, **more):
    """Two kernels with PTI off and on. That costs 40%, and the second kernel slows one metric."""
    cells = [cell(name, kernel, pti=name == "on") for kernel in ("old", "new") for name in ("off", "on")]

    def costs(cell):
        pti = 1.4 if cell.variant == "on" else 1
        return {
            "getppid": 100 * pti * slowdown ** (cell.kernel == "new"),
            "read_1": 200 * pti,
            "read_4k": 900,
        }

    return sweep(path, cells, costs, axes={"off": {"pti": False}, "on": {"pti": True}}, **more)


@pytest.mark.parametrize(
    ("new", "plain", "strict"),
    [
        ([101.1, 100.9, 101.2], (0, "pass"), (0, "pass")),
        ([50.2, 80.1, 60.3], (0, "cannot tell"), (1, "cannot tell")),
        ([50.2, 52.1, 51.3], (0, "pass"), (0, "pass")),
        # Proven, and perhaps above the limit.
        ([104.1, 104.9, 104.5], (0, "cannot tell"), (1, "cannot tell")),
        ([110.2, 150.1, 130.3], (0, "cannot tell"), (1, "cannot tell")),
        ([130.2, 130.9, 130.3], (1, "fail"), (1, "fail")),
        ([130.2, None, None], (1, "cannot tell"), (1, "cannot tell")),
    ],
)
def test_each_verdict_and_its_status(path, new, plain, strict):
    columns(path, base=[100.1, 99.9, 100.0], new=new)
    assert gate(path) == plain and gate(path, "--fail-unclear") == strict
    assert report(path)["gate"] is None and not run(path).err


def test_trimmed_rounds_cannot_make_a_pass(path):
    base = [100.1, 99.8, 100.3, 99.9, 100.0, 100.2, 99.7, 100.1]
    columns(path, base=base, new=[value * 1.03 for value in base[:0:-1]] + [150])
    (found,) = report(path)["comparisons"]
    assert found["interval"][1] < 1.05 < found["untrimmed"]["interval"][1]
    assert gate(path) == (0, "cannot tell")


@pytest.mark.parametrize(
    ("unit", "better", "off", "on", "outcome"),
    [
        ("errors", "lower", [0, 0, 0], [0, 0, 0], "pass"),
        ("errors", "lower", [500, 501, 502], [0, 0, 0], "pass"),
        ("errors", "lower", [0, 2, 1], [1, 0, 2], "cannot tell"),
        ("s", "lower", [0, 0, 0], [0, 0, 0], "cannot tell"),
        ("ops/s", "higher", [0, 0, 0], [500, 501, 499], "pass"),
        ("ops/s", "higher", [500, 501, 499], [0, 0, 0], "fail"),
    ],
)
def test_zeros(path, unit, better, off, on, outcome):
    values = {"off": off, "on": on}
    sweep(path, rounds=3, change=yielding(lambda boot: [values[boot.cell.variant][boot.round]], unit, better))
    assert gate(path)[1] == outcome


@pytest.mark.parametrize(("rounds", "metrics"), [(2, 1), (3, 1), (5, 1), (3, 10)])
def test_ten_percent_of_noise_never_lets_thirty_percent_pass(rounds, metrics):
    sweeps = World(rounds=rounds, metrics=metrics, noise=0.1).reports(100, effect=1.3)
    assert {decide(results, 5).outcome for results in sweeps} == {"fail", "cannot tell"}


def test_a_quiet_sweep_with_no_slowdown_passes():
    outcomes = Counter(decide(results, 5).outcome for results in World(rounds=5, noise=0.005).reports(20))
    assert outcomes == {"pass": 20}


def test_an_error_ends_with_the_verdict_too(path, tmp_path):
    done = run(table(path, [("h", 1, "k", "a", "w", "m", "s", "lower", "x")] * 2), "--fail-above", "5")
    assert ending(done) == (2, "cannot tell") and "Mend or remove" in done.err
    assert gate(tmp_path / "missing") == (2, "cannot tell")
    assert ending(run(sweep(path), "--fail-unclear")) == (2, "cannot tell")


def test_the_verdict_is_last_in_a_log_of_both_streams(path):
    command = [sys.executable, "-m", "kmatrix", "report", sweep(path), "--fail-above=25", "--public"]
    log = subprocess.run(
        [*command, "--format=csv"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert log.stdout.startswith("host,") and log.stdout.splitlines()[-1].startswith("pass: ")


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_the_report_has_the_verdict(path, form):
    assert "fail: slower by more than 5%" in words(sweep(path), "--fail-above=5", "--format", form)


@pytest.mark.parametrize("baseline", [(), ("--baseline", "old/off"), ("--baseline", "on")])
def test_a_mitigation_need_not_keep_the_gate_red(path, baseline):
    done = run(patched(path), "--fail-above=5")
    assert ending(done) == (1, "fail") and "--compare kernels" in done.err
    assert gate(path, "--compare=kernels", "--fail-unclear", *baseline) == (0, "pass")
    assert gate(patched(path, 1.1), "--compare=kernels", *baseline) == (1, "fail")


def pairs(found):
    keys = ("kernel", "variant", "baseline_kernel", "baseline_variant")
    return {
        "{}/{} {}/{}".format(*map(entry.get, keys)) for entry in found["comparisons"] + found["summaries"]
    }


@pytest.mark.parametrize("more", [(), ("--public",), ("--baseline=old/off",)])
def test_compare_narrows_the_report(path, more):
    kernels, variants = (report(patched(path, 1.1), "--compare", k, *more) for k in ("kernels", "variants"))
    assert pairs(kernels) == {"new/off old/off", "new/on old/on"} and not kernels["costs"]
    assert pairs(variants) == {"old/on old/off", "new/on new/off"} and variants["costs"]
    assert not kernels["changes"] + variants["changes"] and report(path)["changes"]
    assert "pti" not in " ".join(kernels["findings"])


def test_a_variant_that_one_kernel_alone_has_is_no_gap(path):
    sweep(path, [cell("a", "old"), cell("a", "new"), cell("b", "new")])
    assert gate(path, "--compare=kernels") == gate(path, "--compare=variants") == (0, "pass")
    assert "no comparison" not in words(path, "--compare=kernels")


def test_a_kernel_that_never_counted_is_a_gap(path):
    def change(boot):
        boot.ended = Ended("unverified" if boot.cell.kernel == "new" else "ok")

    assert gate(patched(path, change=change), "--compare=kernels") == (1, "cannot tell")


def test_nothing_to_compare_is_refused(path):
    assert gate(sweep(path), "--compare=kernels") == (2, "cannot tell")
    sweep(path, [cell("a", "old"), cell("a", "new"), cell("twin", "new")], control="twin")
    assert run(path, "--compare=variants").status == 2


@pytest.mark.parametrize(
    ("patterns", "metrics"),
    [
        (["syscall/read_*"], {"read_1", "read_4k"}),
        (["getppid"], {"getppid"}),
        (["syscall"], {"getppid", "read_1", "read_4k"}),
        (["*/getppid", "read_4?"], {"getppid", "read_4k"}),
    ],
)
def test_metrics_narrow_the_report_and_the_gate(path, patterns, metrics):
    flags = ["--compare=kernels", *(f"--metrics={pattern}" for pattern in patterns)]
    found = report(patched(path, 1.1, primary=("syscall/getppid",)), *flags)
    assert {entry["metric"] for entry in found["comparisons"]} == metrics
    assert "primary" not in " ".join(found["warnings"])
    assert {row.split(",")[5] for row in run(path, *flags, "--format=csv").out.split()[1:]} == metrics
    assert gate(path, *flags)[1] == ("fail" if "getppid" in metrics else "pass")


@pytest.mark.parametrize("pattern", ["syscall/getpid", "", "[", "getppid,read_1", "other/*"])
def test_a_pattern_that_matches_nothing_is_refused_even_beside_one_that_does(path, pattern):
    done = run(patched(path), "--metrics=getppid", "--metrics", pattern)
    assert done.status == 2 and "matches no metric" in done.err and not done.out


def test_a_name_with_brackets_matches_itself(path):
    sweep(path, change=yielding(lambda boot: [random.Random(boot.round).uniform(9, 10)], name="sort[8]"))
    assert len(report(path, "--metrics=syscall/sort[8]")["comparisons"]) == 1


def test_a_workload_that_always_failed_counts_only_if_it_is_chosen(path):
    def planned(plan):
        failing = Workload("db", 9, metrics={"tps": Declared("tps", "higher")})
        return replace(plan, workloads=(*plan.workloads, failing))

    patched(path, planned=planned)
    assert gate(path, "--compare=kernels") == (1, "cannot tell")
    assert gate(path, "--compare=kernels", "--metrics=syscall") == (0, "pass")
    assert gate(path, "--compare=kernels", "--metrics=syscall", "--metrics=db/tps") == (1, "cannot tell")


MATRIX = """
workloads = ["syscall"]
[kernels.stock]
binary = "debian:linux-image-amd64"
[variants.default]
"""


@pytest.mark.parametrize(
    "flag",
    ["--fail-unclear", "--compare=kernels", "--metrics=syscall/getpid", "--metrics=x", "--baseline=none"],
)
def test_smoke_checks_its_flags_before_it_builds(tmp_path, flag):
    (tmp_path / "m.toml").write_text(MATRIX)
    assert main(["smoke", str(tmp_path / "m.toml"), "-o", str(tmp_path / "out"), flag]) == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("broken", "limit", "status", "last"),
    [
        (False, None, 0, None),
        (True, None, 1, "warning"),
        (False, "25", 0, "pass"),
        (False, "5", 1, "fail"),
        (True, "25", 1, "cannot tell"),
        (True, "5", 1, "fail"),
    ],
)
def test_smoke_never_says_pass_and_exits_1(tmp_path, monkeypatch, capsys, broken, limit, status, last):
    def change(boot):
        if broken and not boot.round:
            boot.result = Result("syscall", error="it crashed")

    def swept(matrix, folder, *_, **__):
        return load_history(sweep(folder / qemu_sweep.SMOKE_IMAGE, change=change))

    monkeypatch.setattr(qemu_sweep, "smoke", swept)
    (tmp_path / "m.toml").write_text(MATRIX)
    flags = ["--format=json", *["--fail-above", limit] * bool(limit)]
    assert main(["smoke", str(tmp_path / "m.toml"), "-o", str(tmp_path), *flags]) == status
    out, err = capsys.readouterr()
    assert (err.splitlines()[-1].partition(":")[0] if err else None) == last
    assert (json.loads(out)["gate"] or {}).get("outcome") == (last if limit else None)
