import os
import time
from pathlib import Path

import pytest

from kmatrix.agent.workloads.steps import Site, memory_shortage, run_steps
from kmatrix.formats.workloads import Declared, Steps, Workload
from kmatrix.host import process


@pytest.fixture
def run(tmp_path):
    def run(command, timeout=30, pin=(), parameters=None, **steps):
        def settle():
            with (tmp_path / "trace").open("a") as trace:
                print("settle", file=trace)

        workload = Workload(
            "w",
            timeout,
            steps=Steps((command,), **steps),
            metrics={"wall": Declared("s", "lower")},
            parameters=parameters or {},
        )
        return run_steps(workload, Site(str(tmp_path), str(tmp_path), "a folder", settle, pin=pin))

    return run


def alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_steps_run_in_order_and_the_warm_up_does_not_count(run, tmp_path):
    steps = {name: f"echo {name} >> trace" for name in ("setup", "before", "after", "teardown")}
    ready = "echo ready >> trace; [ $(grep -c ready trace) = 2 ]"
    command = 'echo command >> trace; echo "@metric n $(grep -c command trace) runs lower"'
    result = run(command, ready=ready, warmup=1, repeat=2, **steps)
    one_run = ["before", "settle", "command", "after"]
    assert (tmp_path / "trace").read_text().split() == ["setup", "ready", "ready", *one_run * 3, "teardown"]
    assert [(m.metric, len(m.values)) for m in result.metrics] == [("wall", 2), ("n", 2)]
    assert result.metrics[1].values == (2, 3)


def test_wall_time_is_the_commands_alone(run):
    start = time.monotonic()
    [wall] = run("sleep 0.1", setup="sleep 0.2", after="sleep 0.2").metrics[0].values
    assert 0.1 <= wall <= time.monotonic() - start - 0.4


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ("exit 0", ""),
        ("exit 3", "its command step failed with status 3"),
        ("kill -SEGV $$", "its command step was killed by SIGSEGV"),
        ("trap '' TERM; sleep 600", "its command step was still running at the timeout of 2 s"),
    ],
)
def test_it_is_killed_whole_with_its_output_kept(run, tmp_path, ending, error):
    daemon = "(setsid env -i sh -c 'echo $$ > pid; exec sleep 600' &); until [ -s pid ]; do sleep 0.01; done"
    with process.start(["sleep", "600"]) as bystander:
        result = run(
            f"{daemon}; printf 'last words'; {ending}", 2 if "600" in ending else 30, teardown="echo bye"
        )
        assert bystander.poll() is None
    assert not alive(int((tmp_path / "pid").read_text()))
    assert (result.error, result.output) == (error, "last words\nbye\n")
    assert ("leftovers" in result.notes) == (not error)


def test_endless_output_meets_the_timeout(run):
    result = run("yes", timeout=0.3)
    assert "timeout" in result.error
    assert len(result.output) < 10_000


def test_any_failing_line_of_the_set_up_stops_it(run, tmp_path):
    assert run("touch ran", setup="false\ntrue").error == "its setup step failed with status 1"
    assert not (tmp_path / "ran").exists()


def test_a_digest_has_to_be_the_same_in_each_run(run):
    assert run("echo @digest same", repeat=2).digest == run("echo @digest same").digest != ""
    assert "digest changed" in run("echo @digest $$", repeat=2).error


def test_parameters_stay_text(run):
    text = "$(echo no) 'a' `b`; *"
    assert run('printf %s "$p"', parameters={"p": text}).output == f"{text}\n"


def test_pinning_leaves_out_cpus_that_are_not_online(run):
    cpu = max(os.sched_getaffinity(0))
    result = run("grep Cpus_allowed_list /proc/self/status; echo $KMATRIX_CORES", pin=(cpu, 9999))
    assert result.output.split() == ["Cpus_allowed_list:", str(cpu), str(cpu)]
    assert "is online" in run("true", pin=(9999,)).error


def test_too_little_memory_is_said():
    assert not memory_shortage(Workload("w", 1, memory=1000))
    assert "needs 1000000000 MB" in memory_shortage(Workload("w", 1, memory=10**15))
