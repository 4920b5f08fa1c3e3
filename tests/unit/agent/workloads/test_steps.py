import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from kmatrix.agent.workloads import processes
from kmatrix.agent.workloads.steps import Surroundings, memory_shortage, run_steps
from kmatrix.formats.workloads import Declared, Steps, Workload
from kmatrix.host import process


def settle(folder):
    with (folder / "trace").open("a") as trace:
        print("settle", file=trace)


@pytest.fixture
def run(tmp_path):
    def run(command, timeout=30, pin=(), parameters=None, metrics=None, **steps):
        workload = Workload(
            "w",
            timeout,
            steps=Steps((command,), **steps),
            metrics=metrics or {"wall": Declared("s", "lower")},
            parameters=parameters or {},
        )
        site = Surroundings(str(tmp_path), str(tmp_path), "a folder", partial(settle, tmp_path), pin=pin)
        # In a process of its own, since every child of that counts as the workload's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(run_steps, workload, site).result()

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
    daemon = """
        (setsid env -i bash -c 'ulimit -x unlimited; echo $$ > pid; exec sleep 600' &)
        until [ -s pid ]; do sleep 0.01; done
    """
    with process.start(["sleep", "600"]) as bystander:
        timeout = 2 if "600" in ending else 30
        result = run(f"printf 'last words'; {ending}", timeout, setup=daemon, teardown="echo bye")
        assert bystander.poll() is None
    assert not alive(int((tmp_path / "pid").read_text()))
    assert (result.error, result.output) == (error, "last words\nbye\n")
    assert ("leftovers" in result.notes) == (not error)


@pytest.mark.parametrize(
    "command",
    [
        "sleep 600 &",
        "sleep 600 & echo $! > pid",
        "sleep 5 & kill -0 $!",
        "sleep 5 & # no need to kill it",
        "sh -c 'sleep 600 &'",
        "setsid -f sleep 600 > /dev/null 2>&1",
        "timeout 900 sleep 600 &",
    ],
)
def test_a_command_that_leaves_its_work_running_fails(run, command):
    result = run(command, setup="sleep 601 &")
    assert "still running" in result.error
    assert "sleep" in result.error
    assert not result.metrics


@pytest.mark.parametrize("first", ["", "(true &); "])
def test_a_shell_that_becomes_timeout_is_timed_to_its_end(run, first):
    result = run(f"{first}echo $$ > pid; exec timeout 20 sleep 0.2")
    assert result.error == ""
    assert result.metrics[0].values[0] >= 0.2


def test_work_that_ends_just_after_its_command_is_never_left_out_of_the_time(run):
    result = run("sleep 0.1 &")
    assert "still running" in result.error or result.metrics[0].values[0] >= 0.1


@pytest.mark.parametrize(
    "steps",
    [
        {"command": "sleep 0.1 & sleep 0.1 & wait"},
        {"command": "sleep 600 & sleep 0.1; kill $!"},
        {"command": "while sleep 0.8; do :; done & sleep 0.1; kill $!"},
        {"command": "sleep 0.1", "setup": "while :; do (sleep 600 &); sleep 0.05; done &"},
        {"command": "sleep 0.1", "before": "sleep 600 & echo $! > pid", "after": "kill $(cat pid)"},
        {"command": "sleep 600 & echo @metric n 1", "metrics": {"n": Declared("runs", "lower")}},
    ],
)
def test_other_uses_of_the_background_are_fine(run, steps):
    assert run(**steps).error == ""


def test_a_process_that_ends_just_after_it_was_listed_has_been_killed(run, monkeypatch):
    listing, last = processes._descendants, []

    def late():
        last[:] = listing() or last
        return list(last)

    monkeypatch.setattr(processes, "_descendants", late)
    assert run("sleep 600 & echo @metric n 1", metrics={"n": Declared("runs", "lower")}).error == ""


@pytest.mark.parametrize(
    "setup",
    [
        "absent 2> /dev/null &",
        "absent & echo $! > pid",
        "absent & echo $! > pid; sleep 0.3",
        "(nohup absent > /dev/null 2>&1 & echo $! > pid)",
        "echo 'absent &' > start; sh -c '(exec absent) &'",
    ],
)
def test_a_server_that_cannot_start_fails_at_once(run, setup):
    assert "could not start" in run("true", setup=setup, ready="false").error


def test_a_server_that_cannot_start_is_noticed_after_the_shortest_command(run):
    assert "`absent --serve` in its setup step could not start" in run(":", setup="absent --serve &").error


def test_a_missing_program_is_not_waited_for(run):
    assert "`absent` in its ready step could not start" in run("true", ready="absent").error
    assert "could not start" in run("until absent; do sleep 1; done").error


def test_a_server_may_crash_only_on_its_way_out(run):
    server = "sh -c 'echo $$ > pid; exec sleep 600' & until [ -s pid ]; do sleep 0.01; done"
    crash = "kill -SEGV $(cat pid); sleep 0.3"
    assert "was killed by SIGSEGV" in run(crash, setup=server).error
    assert run("true", setup=f"rm pid; {server}", teardown=crash).error == ""


def test_a_run_without_its_result_is_the_last(run, tmp_path):
    result = run("echo >> runs", repeat=5, metrics={"n": Declared("runs", "lower")})
    assert "no value for n" in result.error
    assert (tmp_path / "runs").read_text() == "\n"


def test_errors_do_not_break_into_a_line_of_output(run):
    result = run("printf '@metric n 1'; sleep 0.1; echo 7 >&2; sleep 0.1; echo 2 runs lower")
    assert result.metrics[1].values == (12,)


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
