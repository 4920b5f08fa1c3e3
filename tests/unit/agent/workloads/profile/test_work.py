import pytest

from kmatrix.agent.workloads.output import Output
from kmatrix.agent.workloads.profile.perf import NoProfile
from kmatrix.agent.workloads.profile.second_pass import MOST_SAMPLES, period
from kmatrix.agent.workloads.profile.work import work_done
from kmatrix.formats.records import Facts
from kmatrix.formats.workloads import Metric, Result, Steps, Workload

WALL = Metric("wall", "s", "lower", (5, 5))
RATE = Metric("rate", "requests/s", "higher", (100, 100))
LATENCY = Metric("latency", "ms", "lower", (4, 4))
SCORE = Metric("score", "points", "higher", (7, 7))
TWO_RUNS = [(0, 5 * 10**9), (6 * 10**9, 11 * 10**9)]


def done(*metrics, by="", said=()):
    workload = Workload("w", 1, steps=Steps(repeat=2), profile_by=by)
    return work_done(workload, Result("w", metrics), TWO_RUNS, said)


@pytest.mark.parametrize(
    ("metrics", "by", "said", "names", "amount"),
    [
        ((WALL, SCORE), "", (), "wall", 2),
        ((WALL, RATE, LATENCY), "", (), "rate", 1000),
        ((RATE, Metric("other", "MB/s", "higher", (400,))), "", (), "rate other", 2000),
        ((WALL, LATENCY), "", (), "latency", 2.5),
        ((WALL, Metric("noise", "ns", "lower", (1,), control=True)), "", (), "wall", 2),
        ((WALL, RATE), "wall", ("30",), "wall", 2),
        ((RATE, SCORE), "score", (), "score", 70),
        ((RATE,), "", ("30", "12.5"), "@work", 42.5),
    ],
)
def test_the_work_is_taken_from_what_tells_it_best(metrics, by, said, names, amount):
    found = done(*metrics, by=by, said=said)
    assert (found.by, found.amounts, found.seconds) == (
        tuple(names.split()),
        {"": pytest.approx(amount)},
        {"": 10},
    )


def test_parts_have_their_own_work_and_time():
    found = done(WALL, said=["b 5 3000 4000", "a 7 1000 2000", "a 1 2000 2500"])
    assert (found.amounts, found.seconds) == ({"a": 8, "b": 5}, {"a": 1.5e-6, "b": 1e-6})


@pytest.mark.parametrize(
    ("by", "said", "reason"),
    [
        ("absent", (), "no metric"),
        ("", ("a 1 10 30", "b 1 20 40"), "overlap"),
        ("", ("a 1 1700000000000000000 1700000000000000001",), "CLOCK_MONOTONIC"),
        ("", ("a 1 10 30", "5"), "both with a name and without"),
        ("", ("0",), "did nothing"),
    ],
)
def test_work_that_makes_no_sense_gives_no_profile(by, said, reason):
    with pytest.raises(NoProfile, match=reason):
        done(WALL, by=by, said=said)


def test_other_lines_that_start_with_work_stay_output():
    output = Output(Workload("w", 1))
    output.feed(b"@work 1\n")
    output.counting = True
    output.feed(b"@work 2\n@work a 3 4 5\n@work is done\n@metric m 1 s lower\n")
    output.end_step()
    result = output.result("")
    assert (output.work, result.error, result.output) == (["2", "a 3 4 5"], "", "@work is done\n")


def test_a_long_workload_on_many_cpus_is_sampled_less_often():
    facts = Facts("6.1", cpus_online=64)
    assert 600e9 * 64 / period("cpu-clock", facts, 600) == pytest.approx(MOST_SAMPLES, rel=0.02)
    assert period("cycles", facts, 0.01) == pytest.approx(period("cycles", facts, 0.1), rel=0.02)
