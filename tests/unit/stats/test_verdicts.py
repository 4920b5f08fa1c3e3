"""Verdicts on estimates with known p-values."""

import pytest

from kmatrix.stats.estimates import Estimate
from kmatrix.stats.verdicts import Margins, judge

MARGINS = Margins(-0.01, 0.01)


def estimate(effect, error):
    return Estimate(effect, "paired", error, freedom=9, rounds=10)


def judged(one, beside=(), advise=True):
    (judgement,) = judge([(one, MARGINS)], 0.05, beside, advise)
    return judgement


@pytest.mark.parametrize(
    ("effect", "error", "verdict", "significant"),
    [
        (0.1, 0.01, "slower", True),
        (-0.1, 0.01, "faster", True),
        (0.005, 0.001, "same", True),
        (0.0, 0.001, "same", False),
        (0.02, 0.02, "unclear", False),
    ],
)
def test_each_verdict(effect, error, verdict, significant):
    assert judged(estimate(effect, error))[:2] == (verdict, significant)


def test_other_tests_raise_the_bar_and_figures_without_an_interval_do_not():
    barely = estimate(0.1, 0.04)
    assert judged(barely, [estimate(0.0, 0.04)] * 9).verdict == "unclear"
    assert judged(barely, [Estimate(0.0, "single")] * 9).verdict == "slower"


def test_a_smaller_effect_takes_more_rounds_and_advice_comes_only_on_request():
    assert 0 < judged(estimate(0.04, 0.03)).more_rounds < judged(estimate(0.02, 0.03)).more_rounds
    assert judged(estimate(0.04, 0.03), advise=False).more_rounds is None
