"""`kmatrix bisect` from end to end: real git, make and images, on the miniature tree and a fake target."""

import hashlib
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from kmatrix.bisect import session
from kmatrix.bisect.state import opened
from kmatrix.cli.main import main
from kmatrix.host.errors import Failure
from kmatrix.image import build
from kmatrix.initramfs.debian import debian_rootfs
from kmatrix.results.opening import load_history
from tests.unit.bisect import fake_target
from tests.unit.kernels.workshop import Workshop

KMATRIX = shlex.quote(str(Path(sys.executable).with_name("kmatrix")))
TARGET = shlex.join([sys.executable, str(Path(__file__).with_name("fake_target.py"))])
MATRIX = """
rounds = 3
workloads = ["other", "w"]
launcher = "k"
profile = {profile}
{top}
[kernels.k]
source = "{source}"
config = "qemu"
[workload.other]
command = "true"
[workload.w]
command = "true"
metric.time = {{ unit = "ms", better = "lower" }}
metric.rate = {{ unit = "ops/s", better = "higher" }}
{rest}
"""
# What each commit's code says of itself. The others change nothing that runs.
HISTORY = {
    1: "",
    2: "costs 20%",
    3: "",
    4: "#error",
    5: "hangs at boot",
    6: "",
    7: "costs 10%",
    9: "",
    10: "",
    11: "breaks the workload",
    12: "costs 5%",
    13: "costs -50%",
    14: "takes no time",
    15: "",
    16: "costs 30%",
}


class Bisection:
    def __init__(self, shop, commits, folder, capfd):
        self.shop, self.commits, self.folder, self.capfd = shop, commits, folder, capfd
        self.output = folder / "it's $(here) now"

    def arguments(self, good, bad, *more, run=TARGET, metric="w/time", **keys):
        matrix = self.shop.folder / "matrix.toml"
        matrix.write_text(
            MATRIX.format(**{"top": "", "rest": "", "profile": "false", "source": "linux"} | keys)
        )
        ends = ["--good", self.commits[good], "--bad", self.commits[bad]]
        ends += ["--run", run] if run else []
        return ["bisect", str(matrix), *ends, "--metric", metric, "-o", str(self.output), *more]

    def text(self, *arguments, status=0, **keywords):
        ended = main(self.arguments(*arguments, **keywords))
        out, self.said = self.capfd.readouterr()
        assert ended == status, self.said
        return out

    def json(self, good, bad, *more, **keywords):
        return json.loads(self.text(good, bad, "--json", *more, **keywords))

    def named(self, culprits):
        return [[self.commits.index(commit) for commit in each["commits"]] for each in culprits]

    @property
    def boots(self):
        log = self.folder / "boots"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The tests share one cache, so that each commit is compiled once."""
    rootfs, shop = debian_rootfs(), Workshop(tmp_path_factory.mktemp("history"))
    commits = [shop.commit()]
    for number in range(1, max(HISTORY) + 1):
        (shop.tree / "README").write_text(str(number))
        if (words := HISTORY.get(number)) is not None:
            code = words if words == "#error" else f'const char note_{number}[] = "{words}";'
            with (shop.tree / ("kernel/fork.c" if "costs" in words else "kernel/passing.c")).open(
                "a" if "costs" in words else "w"
            ) as file:
                print(code, file=file)
            if "costs" in words:
                (shop.tree / "kernel/passing.c").write_text("")
        commits.append(shop.commit())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shop.folder / "cache"))
        for module in (session, build):
            patch.setattr(module, "debian_rootfs", lambda: rootfs)
        yield shop, commits


@pytest.fixture
def bisect(history, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("BOOTS", str(tmp_path / "boots"))
    return Bisection(*history, tmp_path, capfd)


def fingerprint(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in files}


def test_two_culprits_are_found_past_broken_commits_and_the_checkout_is_left_alone(bisect):
    bisect.shop.git("checkout", "-q", "--detach", "HEAD~3")
    (bisect.shop.tree / "kernel/main.c").write_text("#error not committed\n")
    before = fingerprint(bisect.shop.tree)
    result = bisect.json(0, 9, "--per-image", "1")
    assert fingerprint(bisect.shop.tree) == before
    assert bisect.named(result["culprits"]) == [[2], [7]]
    assert [each["slowdown"] for each in result["culprits"]] == pytest.approx([1.2, 1.1], rel=0.005)
    assert all(each["interval"][0] < each["slowdown"] < each["interval"][1] for each in result["culprits"])
    assert {bisect.commits.index(each["commit"]): each["reason"] for each in result["passed_over"]} == {
        4: "does not build",
        5: "does not boot: it never came up",
    }
    booted = {line.split()[2] for line in bisect.boots}
    assert (result["builds"], result["boots"]) == (len(booted) + 1, len(bisect.boots))
    assert "to narrow down 9 commits" in bisect.said
    assert not list(bisect.output.glob("*.img"))

    plan = load_history(bisect.output / "sweep-02").plan
    assert [(workload.name, list(workload.metrics)) for workload in plan.workloads] == [("w", ["time"])]

    text = bisect.text(0, 9, run="false")
    assert re.search(rf"Culprit: {bisect.commits[2][:12]} change\n  \+(20|19\.9)[.\d]*% \(", text)
    assert len(bisect.boots) == result["boots"] and "Compiling" not in bisect.said


def test_a_rate_one_variant_and_one_host_of_several(bisect):
    top, rest = (
        'hosts = ["a", "b"]\nuntil = "settled"\nbaseline = "y"',
        "[variants.x]\n[variants.y]\npti = false",
    )
    result = bisect.json(0, 3, "--host", "b", metric="w/rate", top=top, rest=rest)
    (culprit,) = result["culprits"]
    assert bisect.named([culprit]) == [[2]]
    assert [culprit[key] for key in ("slowdown", "before", "after")] == pytest.approx(
        [1.2, 900, 750], rel=0.005
    )
    assert {line.split()[3] for line in bisect.boots} == {"y"}
    history = load_history(bisect.output / "sweep-02")
    assert len(history.plan.cells) == 4 and history.position.progress.host == "b"


def test_a_range_is_named_where_a_commit_gives_no_figure(bisect):
    text = bisect.text(10, 12)
    assert f"among 2 commits of {bisect.commits[10][:12]}..{bisect.commits[12][:12]}" in text
    assert f"{bisect.commits[11][:12]} boots, but its workload does not count: it crashed" in text


def test_a_figure_of_0_is_refused_at_an_end_and_passed_over_between_them(bisect):
    bisect.text(13, 14, status=2)
    assert f"w/time was 0 on a boot of {bisect.commits[14][:12]}" in bisect.said
    result = bisect.json(13, 16)
    assert bisect.named(result["culprits"]) == [[16]]
    assert result["culprits"][0]["slowdown"] == pytest.approx(1.3, rel=0.005)
    assert result["passed_over"] == [
        {"commit": bisect.commits[14], "reason": "boots, but gives 0 for w/time"}
    ]


def test_a_culprit_with_its_parents_code_is_distrusted(bisect, monkeypatch):
    monkeypatch.setenv("JINXED", bisect.commits[8])
    result = bisect.json(7, 8)
    assert (result["culprits"], bisect.named(result["distrusted"])) == ([], [[8]])
    assert "the same code" in bisect.text(7, 8)


@pytest.mark.parametrize(("good", "bad", "verdict"), [(7, 10, "same"), (10, 13, "faster")])
def test_ends_that_are_not_slower_end_it(bisect, good, bad, verdict):
    result = bisect.json(good, bad)
    assert (result["culprits"], result["builds"], result["verdict"]) == ([], 2, verdict)


def test_nothing_is_booted_twice_however_often_it_is_cut_off(bisect, monkeypatch):
    """Each file that is put in place is a point at which to die, and so is every fifth boot."""
    monkeypatch.setenv("LIMIT", "5")
    replace, deeds = Path.replace, []

    def die_after(self, target):
        replace(self, target)
        if Path(target).parent == bisect.output and (deed := target.read_bytes()[:100_000]) not in deeds:
            deeds.append(deed)
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", die_after)
    statuses = []
    while 0 not in statuses:
        statuses.append(main(bisect.arguments(1, 2, "--json", run=f'{TARGET} "$1"; exit 3')))
        assert len(statuses) < 40
    result = json.loads(bisect.capfd.readouterr().out)
    assert {130, 1} < set(statuses) and bisect.named(result["culprits"]) == [[2]]
    assert len(set(bisect.boots)) == len(bisect.boots) == result["boots"] == 12


def test_a_guest_that_falls_silent_in_a_commit_is_started_again(bisect, monkeypatch):
    guests = []

    def hang_once(image, options):
        if not guests:
            fake_target.hang(image)
            guests.append(options)
            raise Failure("the guest has been silent for 5 min")
        fake_target.sweep(image, -1)

    monkeypatch.setattr(session, "run_sweep", hang_once)
    result = bisect.json(1, 2, "--cpu", "EPYC", "--memory", "2048", run=None)
    assert (bisect.named(result["culprits"]), result["boots"]) == ([[2]], 13)
    assert (guests[0].cpu, guests[0].memory) == ("EPYC", 2048)


def test_a_guest_that_never_starts_is_a_failure(bisect, monkeypatch):
    def dead(image, options):
        raise Failure("QEMU ended")

    monkeypatch.setattr(session, "run_sweep", dead)
    bisect.text(1, 2, run=None, status=1)
    assert "QEMU ended" in bisect.said and "The good commit is the launcher" in bisect.said


def test_the_source_may_be_a_url(bisect):
    result = bisect.json(1, 2, source=f"git:{bisect.shop.tree.as_uri()}#main")
    assert bisect.named(result["culprits"]) == [[2]]


def test_two_runs_cannot_share_a_folder(bisect):
    with opened(bisect.output, {}):
        bisect.text(1, 2, status=1)
    assert "another kmatrix is using" in bisect.said


def test_a_command_that_stops_early_is_run_again(bisect, monkeypatch):
    monkeypatch.setenv("LIMIT", "4")
    assert bisect.json(1, 2)["boots"] == len(bisect.boots) == 12


def test_results_may_come_back_as_a_collected_folder(bisect):
    copy = shlex.quote(str(bisect.folder / "copy"))
    run = f'cp "$KMATRIX_IMAGE" {copy} && {TARGET} {copy}; echo hi'
    run += f'; {KMATRIX} collect {copy} -o "$KMATRIX_RESULTS"'
    assert bisect.named(bisect.json(1, 2, run=run)["culprits"]) == [[2]]
    assert "hi\n" in bisect.said


def test_a_command_that_breaks_its_contract_is_told_how_and_can_be_mended(bisect):
    copy = shlex.quote(str(bisect.folder / "copy"))
    for run, cause in [
        ("false", "ended with status 1"),
        ("true", "brought back no results"),
        (f'LIMIT=2 {TARGET} "$1"; exit 7', "ended with status 7"),
        ("true", "came back early: the sweep is unfinished, with 2 of 6 boots done"),
        (f'{TARGET} "$1"; cp -n "$1" {copy}; cp {copy} "$1"', "brought back the results of another sweep"),
        ('echo > "$1"', "brought back no readable results"),
        ("rm", "is gone"),
    ]:
        assert not bisect.text(1, 2, run=run, status=1)
        assert cause in bisect.said
    assert bisect.named(bisect.json(1, 2)["culprits"]) == [[2]]


def test_a_sweep_in_which_nothing_works_is_not_held_against_its_commits(bisect):
    crash = f'case "$1" in *02.img) export CRASH=1;; esac; {TARGET} "$1"'
    bisect.text(0, 2, run=crash, status=1)
    assert "no commit gave a figure in sweep-02" in bisect.said
    result = bisect.json(0, 2, run=crash)
    assert (bisect.named(result["culprits"]), result["passed_over"]) == ([[2]], [])


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [(4, 7, "--good does not build"), (1, 4, "--bad does not build"), (1, 5, r"--bad \w+ does not boot")],
)
def test_broken_ends_are_a_failure_and_the_folder_stays_free(bisect, good, bad, cause):
    bisect.text(good, bad, status=1)
    assert re.search(cause, bisect.said)
    assert bisect.named(bisect.json(1, 2)["culprits"]) == [[2]]


@pytest.mark.parametrize(
    ("more", "keywords", "cause"),
    [
        ((), {"metric": "w/tim"}, "Did you mean w/time"),
        ((), {"metric": "time"}, "Did you mean w/time"),
        ((), {"metric": "w/*"}, "no metric"),
        ((), {"metric": "syscall/getppid"}, "no metric"),
        ((), {"rest": '[kernels.more]\nsource = "linux"'}, "has 2 kernels"),
        ((), {"run": " "}, "--run is empty"),
        (("--count",), {}, "--count is for QEMU"),
        (("--secure-boot",), {}, "only signed kernels"),
        (("--variant", "x"), {}, "no variant"),
        (("--host", "x"), {}, "no host"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(bisect, more, keywords, cause):
    bisect.text(1, 2, *more, **keywords, status=2)
    assert cause in bisect.said and not bisect.output.exists()


def test_a_metric_that_only_a_run_can_tell_is_refused_after_one_sweep(bisect):
    bisect.text(1, 2, metric="other/tim", status=2)
    assert "Did you mean other/time?" in bisect.said and len(bisect.boots) == 6


def test_an_edit_to_a_workloads_file_needs_a_new_folder(bisect):
    (script := bisect.folder / "run.sh").write_text("one")
    bisect.json(1, 2, rest=f'files = ["{script}"]')
    script.write_text("two")
    bisect.text(1, 2, rest=f'files = ["{script}"]', status=2)
    assert "another file in its workload" in bisect.said


def test_a_profile_that_fails_loses_no_result_and_the_search_takes_none(bisect, monkeypatch):
    def no_perf(workloads):
        raise Failure("perf cannot be had")

    monkeypatch.setattr(session, "profiled", no_perf)
    result = bisect.json(1, 2, profile="true")
    assert (bisect.named(result["culprits"]), result["profiles"]) == ([[2]], [])
    assert "no profile, but the result stands: perf cannot be had" in bisect.said
    assert not load_history(bisect.output / "sweep-02").plan.workloads[0].profile


def test_a_folder_keeps_to_its_bisection(bisect):
    result = bisect.json(1, 2)
    kept = fingerprint(bisect.output)
    for ends, keywords, cause in [
        ((1, 3), {}, f"with --bad {bisect.commits[2]}"),
        ((1, 2), {"metric": "w/rate"}, "with --metric w/time"),
        ((1, 2), {"top": "quick = true"}, "another `quick` in its matrix"),
    ]:
        bisect.text(*ends, **keywords, status=2)
        assert cause in bisect.said and fingerprint(bisect.output) == kept
    assert bisect.json(1, 2, top='title = "Why?"  # and a comment') == result
    for damage in ("{", '{"format": 2, "asked": {}}'):
        (bisect.output / "bisect.json").write_text(damage)
        bisect.text(1, 2, status=2)
        assert "bisect.json is damaged" in bisect.said
