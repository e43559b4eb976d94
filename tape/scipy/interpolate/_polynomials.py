"""The one polynomial that passes through all the points."""

from typing import Any

import numpy as np
import scipy.interpolate

from tape.backends import Array
from tape.errors import NoGradientError
from tape.ops.values import complain_if
from tape.scipy._twins import Twin, builds, doubles, refuse, replaces
from tape.scipy.interpolate._curves import arranged


def _check_distinct(xi: Array) -> None:
    error = NoGradientError(
        "Polynomial interpolation has no derivative rule for an xi with repeats. "
        "Use CubicHermiteSpline."
    )
    complain_if(np.diff(np.sort(xi)) == 0, error)


class Lagrange(Twin):
    """The polynomial through all the points, as products that stay smooth at the points."""

    original = scipy.interpolate.BarycentricInterpolator

    def __init__(self, xi: Array, yi: Array, axis: int) -> None:
        self.xi, self._values, self._axis = xi, yi, axis

    @classmethod
    def of(cls, plain: Any) -> "Lagrange":
        _check_distinct(plain.xi)
        return cls(plain.xi, np.moveaxis(plain(plain.xi), plain._y_axis, 0), plain._y_axis)

    def __call__(self, x: Any) -> Array:
        return self.derivative(x, 0)

    def derivative(self, x: Any, der: int = 1) -> Array:
        x, same = doubles(x), np.eye(len(self.xi), dtype=bool)
        gaps = np.where(same, 1, self.xi[:, None] - self.xi)
        y = self._values.reshape(len(same), -1)
        for _ in range(der):  # The derivative is the polynomial through its own values at xi.
            products = np.prod(gaps * (4 / np.ptp(self.xi)), 1)
            slopes = np.where(same, 0, products[:, None] / (products * gaps))
            y = slopes @ y - np.sum(slopes, 1)[:, None] * y
        weights = np.prod(np.where(same, 1, (x.reshape(-1, 1, 1) - self.xi) / gaps), -1)
        return arranged((weights @ y).reshape(-1, *self._values.shape[1:]), x.shape, self._axis)


@builds(scipy.interpolate.KroghInterpolator, Lagrange, check=False)
def krogh(xi: Any, yi: Any, axis: int = 0) -> Lagrange:
    xi, yi = doubles(xi), np.moveaxis(doubles(yi), axis, 0)
    if xi.shape != yi.shape[:1]:
        raise ValueError("x and y arrays must be equal in length along interpolation axis.")
    _check_distinct(xi)
    return Lagrange(xi.copy(), yi.copy(), axis % yi.ndim)


@builds(scipy.interpolate.BarycentricInterpolator, Lagrange, check=False)
def barycentric(
    xi: Any, yi: Any = None, axis: int = 0, *, wi: Any = None, rng: Any = None
) -> Lagrange:
    """SciPy's `rng` only shuffles the factors of products, so nothing here depends on it."""
    if wi is not None or yi is None:
        refuse("BarycentricInterpolator with wi, or without yi,")
    return krogh(xi, yi, axis)


@replaces(scipy.interpolate.krogh_interpolate)
def krogh_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Array:
    curve = krogh(xi, yi, axis)
    if np.ndim(der):
        return np.stack([curve.derivative(x, order) for order in der])
    return curve.derivative(x, der)


@replaces(scipy.interpolate.barycentric_interpolate)
def barycentric_interpolate(
    xi: Any, yi: Any, x: Any, axis: int = 0, *, der: Any = 0, rng: Any = None
) -> Array:
    return krogh_interpolate(xi, yi, x, der, axis)
