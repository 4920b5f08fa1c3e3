"""The search on made-up costs."""

import random
import statistics

import pytest

from kmatrix.bisect.midpoints import midpoints
from tests.unit.bisect.simulation import Line, Simulation, named, steps


def test_a_small_step_under_noise_is_found_among_a_thousand_commits():
    runs = []
    for seed in range(100):
        culprit = random.Random(f"culprit {seed}").randint(1, 1000)
        simulation = Simulation(steps({culprit: 1.05}), noise=0.02, seed=seed, fresh=1 + 2 * (seed % 2))
        runs.append((simulation, str(culprit), named(simulation.run(0, 1000))))
    right = sum(found == [[culprit]] for _, culprit, found in runs)
    wrong = sum(any(culprit not in commits for commits in found) for _, culprit, found in runs)
    builds = statistics.median(len(simulation.built) for simulation, *_ in runs)
    boots = statistics.median(simulation.boots for simulation, *_ in runs)
    print(f"{right} right, {wrong} wrong; a median of {builds} builds and {boots} boots")
    assert right >= 95 and wrong <= 2
    assert builds <= 20 and boots <= 500


def test_without_a_step_nothing_is_named():
    answers = [Simulation(steps({}), seed=seed).run(0, 1000) for seed in range(200)]
    assert sum(not answer.culprits for answer in answers) >= 198


def test_intervals_hold_the_truth_though_the_culprit_was_picked_for_being_slow():
    found = [Simulation(steps({3: 1.05}), seed=seed).run(0, 4).culprits for seed in range(200)]
    intervals = [culprits[0].difference.estimate.interval for culprits in found if culprits]
    assert sum(low < 1.05 < high for low, high in intervals) >= 0.92 * 200


@pytest.mark.parametrize(
    "slowdowns", [{1: 1.1, 64: 1.1}, {30: 1.08, 31: 1.08}, {5: 3.0, 20: 1.06, 50: 1.2}, {9: 1.3, 40: 0.9}]
)
def test_several_culprits_are_found_with_their_sizes(slowdowns):
    answer = Simulation(steps(slowdowns), noise=0.01).run(0, 64)
    expected = {str(at): pytest.approx(factor, rel=0.02) for at, factor in slowdowns.items() if factor > 1}
    assert {each.commits[0]: each.difference.estimate.slowdown for each in answer.culprits} == expected
    assert not answer.unexplained


@pytest.mark.parametrize("slowdowns", [{}, {11: 1.1}, {3: 1.1, 14: 1.1}])
def test_any_one_wrong_step_is_survived(slowdowns):
    """In one sweep, one commit seems 10% slower or faster on every boot."""
    honest = Simulation(steps(slowdowns), noise=0.002, rounds=3)
    honest.run(0, 16)
    for wrong, batch in enumerate(honest.batches):
        for victim in batch.commits:
            for factor in (1.1, 1 / 1.1):

                def lie(number, commit, cost, where=(wrong, victim), factor=factor):
                    return cost * factor if (number, commit) == where else cost

                answer = Simulation(steps(slowdowns), noise=0.002, rounds=3, lie=lie).run(0, 16)
                assert named(answer) == [[str(at)] for at in slowdowns], (wrong, victim, factor)
                sizes = [each.difference.estimate.slowdown for each in answer.culprits]
                assert sizes == pytest.approx(list(slowdowns.values()), rel=0.02), (wrong, victim, factor)


def test_only_the_two_ends_are_built_until_they_are_known_to_differ():
    same, slower = Simulation(steps({}), noise=0.002), Simulation(steps({7: 1.1}))
    assert same.run(0, 100).verdict == "same" and same.built == {"0", "100"}
    slower.run(0, 100)
    assert slower.batches[0].commits == ["0", "100"]


def test_noise_that_hides_all_ends_the_search_undecided():
    simulation = Simulation(steps({7: 1.02}), noise=0.3)
    assert (simulation.run(0, 100).verdict, len(simulation.built)) == ("undecided", 2)


def test_a_culprit_is_measured_by_boots_that_had_no_part_in_finding_it():
    simulation = Simulation(steps({7: 1.2}), noise=0.002, rounds=3)
    (culprit,) = simulation.run(0, 16).culprits
    assert simulation.batches[-1].commits == ["6", "7"]
    assert culprit.difference.estimate.rounds == 3


@pytest.mark.parametrize("kind", ["unbuildable", "unbootable"])
@pytest.mark.parametrize(
    ("broken", "expected"),
    [({23, 24, 36}, [29]), ({29}, [29, 30]), ({27, 28}, [27, 28, 29]), (range(1, 48), range(1, 49))],
)
def test_broken_commits_are_passed_over(kind, broken, expected):
    simulation = Simulation(steps({29: 1.2}), noise=0.002, **{kind: frozenset(map(str, broken))})
    assert named(simulation.run(0, 48)) == [list(map(str, expected))]


def test_a_long_run_of_broken_commits_is_not_tried_one_by_one():
    simulation = Simulation(steps({500: 1.2}), noise=0.002, unbuildable=frozenset(map(str, range(300, 700))))
    assert named(simulation.run(0, 1000)) == [list(map(str, range(300, 701)))]
    assert len(simulation.built) < 50


@pytest.mark.parametrize("fresh", [1, 3])
def test_48_commits_with_three_broken_take_at_most_16_builds(fresh):
    for seed in range(48):
        broken = frozenset(map(str, random.Random(seed).sample(range(1, 48), 3)))
        simulation = Simulation(steps({seed + 1: 1.2}), 0.001, rounds=3, fresh=fresh, unbuildable=broken)
        (found,) = named(simulation.run(0, 48))
        assert str(seed + 1) in found and len(simulation.built) <= 16


def test_more_commits_to_an_image_take_fewer_sweeps():
    few, many = (Simulation(steps({700: 1.2}), noise=0.002, fresh=fresh) for fresh in (1, 9))
    assert named(few.run(0, 1000)) == named(many.run(0, 1000))
    assert (len(few.batches), len(many.batches)) == (12, 5)


def test_a_cost_that_creeps_in_is_named_as_ranges():
    answer = Simulation(steps(dict.fromkeys(range(41, 49), 1.004)), noise=0.0002).run(0, 64)
    assert {each.kind for each in answer.culprits} == {"spread"}
    assert all(40 < int(commit) < 57 for commits in named(answer) for commit in commits)


def test_a_broken_midpoint_leaves_the_others_where_they_were():
    span = Line().path(0, 100)
    assert midpoints(span, set(), 3) == ["25", "50", "75"]
    assert midpoints(span, {"50"}, 3) == ["25", "51", "75"]
    assert midpoints(span[:3], set(), 5) == ["1"]
    assert midpoints(span[:3], {"1"}, 5) == []
