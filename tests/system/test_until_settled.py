"""A real guest ends its own sweep: when it is settled, also despite a power cut, and within a budget."""

import json
import shutil
import time

import pytest

from kmatrix.results.opening import load_history
from kmatrix.targets.qemu.guest import Guest
from tests.system.harness import SMALL, boot, build, kmatrix, report

# An emulator's own timings are far noisier than 2%. Each boot's place in the journal seeds its number.
MATRIX = f"""
rounds = 30
until = "settled"
workloads = ["made-up"]
{SMALL}
[variants.base]
cmdline = "test.ms=100"
[variants.slow]
cmdline = "test.ms=130"
[workload.made-up]
command = '''tr ' ' '\\n' </proc/cmdline | awk -F= '
  $1 == "test.ms" {{ ms = $2 }}
  $1 == "kmatrix.at" {{ srand($2) }}
  END {{ for (i = 0; i < 12; i++) sum += rand(); printf "took %.3f ms\\n", ms * (1 + 0.02 * (sum - 6)) }}' '''
metrics = ["took"]
metric.took = {{ pattern = 'took (\\S+) ms', unit = "ms", better = "lower" }}
"""


def status(source):
    return json.loads(kmatrix("status", source, "--json").stdout)


def decision(image):
    found, review = report(image), load_history(image).review
    (comparison,) = found["comparisons"]
    assert found["complete"] and found["sequential"]
    assert comparison["interval"][0] < 1.3 < comparison["interval"][1]
    return review.ended_by, review.rounds, comparison["verdict"]


def run_to_the_end(image):
    said = kmatrix("qemu", image, "--cpu=Haswell-v4", "--cpus=1").stderr
    assert "of at most 30 rounds, as all was settled" in said


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return build(tmp_path_factory.mktemp("until"), MATRIX)


@pytest.fixture(scope="module")
def cut(fresh):
    """A copy that lost its power in round 3, and was then run to its end."""
    image = shutil.copy(fresh, fresh.with_name("cut.img"))
    assert status(image).items() >= {"state": "waiting", "boots_done": 0, "boots_left": 60}.items()
    with boot(image, guest=Guest(cpus=1)) as machine:
        machine.wait_for("boot 5 of 60")
        running = status(image)
        machine.wait_for("boot 6 of 60")
        machine.wait_for("is verified")
    assert running["state"] == "running" and running["seconds_left"] > 0
    assert status(image)["state"] == "stopped"
    run_to_the_end(image)
    return image


@pytest.mark.slow
def test_thirty_percent_is_settled_within_seven_rounds_despite_a_power_cut(cut):
    ended_by, rounds, verdict = decision(cut)
    assert (ended_by, verdict) == ("settled", "slower") and rounds <= 7
    assert [each.status for each in load_history(cut).recorded_boots].count("failed") == 1
    done = {"state": "complete", "boots_done": 2 * rounds, "boots_left": 0, "seconds_left": 0}
    assert status(cut).items() >= done.items()
    planned = json.loads(kmatrix("plan", cut.with_name("matrix.toml"), "--json", "--like", cut).stdout)
    assert 0 < planned["seconds"] <= status(cut)["seconds_used"] * 30 / rounds


@pytest.mark.optin
def test_without_the_power_cut_the_decision_is_the_same(fresh, cut, tmp_path):
    run_to_the_end(image := shutil.copy(fresh, tmp_path / "whole.img"))
    assert decision(image) == decision(cut)


@pytest.mark.optin
def test_a_budget_ends_it_in_time_on_a_whole_round(tmp_path):
    budget = 200
    # Most of a boot is then the same however busy the host is.
    matrix = MATRIX.replace('until = "settled"', f'budget = "{budget}s"').replace("'''tr", "'''sleep 15; tr")
    image = build(tmp_path, matrix)
    with boot(image, guest=Guest(cpus=1)) as machine:
        machine.wait_for("boot 1 of 60")
        began = time.monotonic()
        machine.wait_for("as another would have gone over its budget")
        took = time.monotonic() - began
        machine.wait_until_off()
    found, boots = status(image), load_history(image).recorded_boots
    print(f"{len(boots)} boots took {took:.0f} s:", found)
    assert (found["state"], found["ended_by"], found["boots_left"]) == ("complete", "budget", 0)
    rounds = len(boots) // 2
    assert sorted((each.attempt.round, each.cell.variant, each.status) for each in boots) == [
        (number, variant, "ok") for number in range(rounds) for variant in ("base", "slow")
    ]
    # The guest's own count agrees with the host's clock, and it left no room for two more rounds.
    assert found["seconds_used"] == pytest.approx(took, rel=0.1)
    assert budget - 2 * took / rounds < took <= budget
