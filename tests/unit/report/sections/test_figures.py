"""Figures that two noisy rounds give."""

import re

import pytest

from kmatrix.report.analysis import analyse
from kmatrix.report.read.inputs import load
from kmatrix.report.write import plots
from tests.unit.report.made_up import columns, report, words


@pytest.mark.parametrize("values", [(40.1, 250.1), (300.1, 3000.1), (1.1, 30.1)])
def test_an_interval_that_rules_out_nothing_is_not_spelt_out(tmp_path, values):
    path = columns(tmp_path / "two.csv", a=[100.1, 100.1], b=values)
    text = words(path, "--all")
    assert "too wide unclear" in text and "for w/m, nothing is ruled out yet" in text
    assert not re.search(r"\de-?\d|\d,\d{3},", text)
    assert report(path)["comparisons"][0]["interval"][1] > 1e5


def test_a_wide_one_that_proves_something_is(tmp_path):
    path = columns(tmp_path / "two.csv", a=[1.001, 1.001], b=[400.1, 900.1])
    assert re.search(r"600x \S+x to \S+x slower", words(path))


def test_an_interval_without_end_does_not_squeeze_a_plot(tmp_path):
    path = columns(tmp_path / "two.csv", a=[100.1, 100.1], b=[40.1, 250.1])
    with plots.drawing():
        low, high = next(plots.plots(analyse(load([path])), False)).figure.axes[0].get_xlim()
    assert 5 < low < 100 < high < 2000
