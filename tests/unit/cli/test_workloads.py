import json
import re

import pytest

from kmatrix.cli.main import main
from kmatrix.host.files import resource
from kmatrix.plan.workloads import built_in


def tried(capsys, *arguments):
    assert main(["try", *map(str, arguments), "--json"]) == 0, capsys.readouterr().err
    return {metric["metric"]: metric for metric in json.loads(capsys.readouterr().out)["metrics"]}


def test_the_suite_yields_each_metric_that_its_source_has(capsys):
    metrics = tried(capsys, "syscall", "--quick", "--set", "samples=2", "--set", "sample_ms=0.2")
    sources = "".join(path.read_text() for path in built_in()["syscall"].glob("*.c"))
    assert set(metrics) == set(re.findall(r'^\t\{"(\w+)"', sources, re.MULTILINE))
    assert (metrics["getppid"]["unit"], metrics["getppid"]["better"]) == ("ns", "lower")
    assert all(len(metric["values"]) == 2 and min(metric["values"]) > 0 for metric in metrics.values())


def test_picked_metrics_are_shown_as_a_table(capsys):
    assert main(["try", "syscall", "--quick", "--metrics", "getppid, fork"]) == 0
    rows = capsys.readouterr().out.split("\n\n")[0].splitlines()
    assert [row.split()[0] for row in rows] == ["metric", "getppid", "fork"]


def test_a_folder_and_a_matrix_are_tried_alike(tmp_path, capsys):
    (tmp_path / "my work").mkdir()
    (tmp_path / "my work/workload.toml").write_text('command = "count"\nparameters.n = 1\nuser = "nobody"')
    (tmp_path / "my work/count").write_text('#!/bin/sh\ntouch file && echo "@metric n $n things higher"')
    (tmp_path / "my work/count").chmod(0o700)
    (tmp_path / "m.toml").write_text('[workload.mine]\nfolder = "my work"\nparameters.n = 2')
    assert tried(capsys, tmp_path / "my work")["n"]["values"] == [1]
    assert tried(capsys, "mine", "--matrix", tmp_path / "m.toml")["n"]["values"] == [2]
    assert tried(capsys, "mine", "--matrix", tmp_path / "m.toml", "--set", "repeat=2")["n"]["values"] == [
        2,
        2,
    ]


def folder_with(tmp_path, command, keys=""):
    (tmp_path / "workload.toml").write_text(f"command = {json.dumps(command)}\n{keys}")
    return str(tmp_path)


def test_rates_are_averaged_by_their_time_and_json_has_its_keys(tmp_path, capsys):
    folder = folder_with(tmp_path, "echo @metric r 10 ops/s higher; echo @metric r 90", "wall = false")
    assert main(["try", folder]) == 0
    assert capsys.readouterr().out.splitlines()[1].split() == ["r", "18", "10", "90", "2", "ops/s"]
    expected = {"metric": "r", "unit": "ops/s", "better": "higher", "values": [10, 90], "series": []}
    assert tried(capsys, folder) == {"r": expected}


def test_the_host_is_out_of_reach(tmp_path, capsys):
    (precious := tmp_path / "precious").touch()
    script = f"""
        set -e
        rm -f {precious}
        mkdir -p {tmp_path}
        touch {tmp_path}/new
        test "$(readlink /bin/sh)" = /bin/busybox
        if command -v gcc || ls /dev/[sv]da || ls /dev/kmsg; then exit 1; fi
        for path in /proc/sys /sys /sys/fs/cgroup /usr /.kmatrix/source; do
            grep " $path " /proc/mounts | tail -n 1 | grep ' ro,'
        done
        sys_admin=21
        test $((0x$(grep CapBnd /proc/self/status | cut -f 2) >> sys_admin & 1)) = 0
    """
    (tmp_path / "w").mkdir()
    assert "wall" in tried(capsys, folder_with(tmp_path / "w", script))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["precious", "w"]


@pytest.mark.parametrize(
    ("bwrap", "message"),
    [
        ("", "Install bubblewrap"),
        ("[ $1 = --version ] && echo bubblewrap 0.6.1", "bubblewrap 0.8 or later"),
        ("[ $1 = --version ] && echo bubblewrap 0.10.0", "needs user namespaces"),
    ],
)
def test_a_host_without_a_sandbox_is_told_so(tmp_path, monkeypatch, capsys, bwrap, message):
    monkeypatch.setattr("kmatrix.host.programs.search_path", lambda: str(tmp_path))
    if bwrap:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{bwrap}\n")
        (tmp_path / "bwrap").chmod(0o755)
    assert main(["try", "syscall", "--quick"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["nump"], 2, "Did you mean numpy"),
        (["syscall", "--set", "smaples=3"], 2, "Did you mean samples"),
        (["syscall", "--set", "samples"], 2, "Write NAME=VALUE"),
        (["syscall", "--set", "=3"], 2, "Write NAME=VALUE"),
        ([__file__], 2, "is not a folder with a workload.toml"),
        (["syscall", "--set", "storage=tape"], 2, "'memory' or 'disk'"),
        (["syscall", "--set", "samples=0"], 1, "usage: syscall"),
        (["syscall", "--set", "command=false"], 1, "command step failed with status 1"),
        (["pandas", "--set", "rows=500000000"], 1, "MB of memory"),
        (["syscall", "--set", "storage=disk", "--set", "space_mb=1e7"], 1, "needs 10000.0 GB"),
    ],
)
def test_what_cannot_run_is_explained(arguments, status, message, capsys):
    assert main(["try", *arguments]) == status
    assert message in capsys.readouterr().err


def test_workloads_are_listed_and_described(capsys):
    assert main(["workloads"]) == 0
    assert re.findall(r"^\S+", capsys.readouterr().out, re.MULTILINE) == list(built_in())
    assert main(["workloads", "http"]) == 0
    assert re.search(r"large_mb +165 +1\n", capsys.readouterr().out)


def test_a_table_shows_the_users_text_whole_and_as_it_is(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "20")
    value = "[bold]:smile:" + "x" * 200
    assert main(["workloads", folder_with(tmp_path, "true", f'parameters.text = "{value}"')]) == 0
    assert ["text", value, value] in [line.split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("name", ["machine-learning", "three-servers", "laptop", "web-server", "postgresql"])
def test_each_study_is_a_matrix_that_plans(name, capsys):
    assert main(["plan", str(resource(f"examples/{name}.toml")), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["cells"]) >= 2
