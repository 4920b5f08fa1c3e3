"""Least squares for additive factors, such as cell, host and round."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Fit:
    """The factor with the most levels is taken out by its means, and costs no columns.

    The work is cubic in the columns, so 2,000 cells in a few rounds are as quick as the reverse.
    """

    def __init__(self, values: Floats, factors: Sequence[Integers]) -> None:
        levels, coded = zip(*(np.unique(codes, return_inverse=True) for codes in factors), strict=True)
        largest = max(range(len(levels)), key=lambda place: (len(levels[place]), place))
        self._levels, self._first_is_largest = levels[0], largest == 0
        group, others = coded[largest], [*coded[:largest], *coded[largest + 1 :]]
        self._sizes = np.bincount(group)

        def means(column: Floats) -> Floats:
            return np.bincount(group, column) / self._sizes

        starts = np.cumsum([0, *(codes.max() + 1 for codes in others[:-1])])
        columns = np.concatenate([codes + start for codes, start in zip(others, starts, strict=True)])
        rows = np.tile(np.arange(len(values)), len(others))
        design = sparse.csr_array((np.ones(len(rows)), (rows, columns)))
        self._shares = sparse.csr_array((1 / self._sizes[group[rows]], (group[rows], columns)))
        totals = sparse.csr_array((np.ones(len(rows)), (group[rows], columns)))
        normal = (design.T @ design).toarray() - (totals.T @ self._shares).toarray()
        scales, directions = _decomposed(normal.tobytes(), len(normal))
        kept = scales > 1e-11 * len(values)
        self._scales, self._directions = scales[kept], directions[:, kept]
        projected = self._directions.T @ np.bincount(columns, (values - means(values)[group])[rows])
        self._effects = self._directions @ (projected / self._scales)
        rest = values - design @ self._effects
        self._means = means(rest)
        self.residuals = rest - self._means[group]
        self.squares = float(self.residuals @ self.residuals)
        self.freedom = len(values) - len(self._sizes) - len(self._scales)

    def contrast(self, weights: Mapping[int, float]) -> tuple[float, float] | None:
        """A weighted sum of the first factor's effects, and its variance in units of the residual's.

        None where the data cannot tell it from the other factors.
        """
        places, factors = np.searchsorted(self._levels, list(weights)), np.array(list(weights.values()))
        if self._first_is_largest:
            on_columns = factors @ self._shares[places].toarray()
            along, length = on_columns @ self._directions, on_columns @ on_columns
            effect, variance = factors @ self._means[places], factors @ (factors / self._sizes[places])
        else:
            along, length = factors @ self._directions[places], factors @ factors
            effect, variance = factors @ self._effects[places], 0.0
        if length - along @ along > 1e-6 * length + 1e-20:
            return None
        return float(effect), float(variance + along @ (along / self._scales))


@functools.lru_cache(maxsize=4)
def _decomposed(normal: bytes, size: int) -> tuple[Floats, Floats]:
    """Metrics that come from the same boots have the same matrix."""
    scales, directions = np.linalg.eigh(np.frombuffer(normal).reshape(size, size))
    return scales, directions
