"""The fit against the textbook one."""

import numpy as np
import pytest

from kmatrix.stats.least_squares import Fit


@pytest.mark.parametrize("design", ["tall", "wide"])
def test_least_squares_is_the_same_whichever_factor_has_most_levels(design):
    rng, (cells, rounds) = np.random.default_rng(7), (4, 12) if design == "tall" else (12, 4)
    factors = [rng.permutation(60) % levels for levels in (cells, 3, rounds)]
    values, columns = rng.normal(size=60), np.hstack([np.eye(codes.max() + 1)[codes] for codes in factors])
    inverse, weights = np.linalg.pinv(columns), np.eye(columns.shape[1])[1] - np.eye(columns.shape[1])[0]
    fit = Fit(values, factors)
    assert fit.contrast({1: 1, 0: -1}) == pytest.approx(
        (weights @ inverse @ values, np.sum((weights @ inverse) ** 2))
    )
    assert fit.residuals == pytest.approx(values - columns @ inverse @ values)
    assert fit.freedom == 60 - np.linalg.matrix_rank(columns)
    assert Fit(values, [factors[0], factors[0] % 2]).contrast({1: 1, 0: -1}) is None
