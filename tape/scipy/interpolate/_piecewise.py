"""Piecewise polynomials in the power basis, and the cubic interpolants that are made of them."""

import math
from typing import Any, Self

import numpy as np
import scipy.interpolate

from tape.backends import Array
from tape.ops.manipulation.indexing import read
from tape.scipy._stencils import widened
from tape.scipy._twins import builds, constant, doubles, refuse, replaces
from tape.scipy.interpolate import _splines
from tape.scipy.interpolate._curves import Curve


def intervals(breaks: Array, x: Array) -> Array:
    """The interval that holds each of `x`, or the nearest. `breaks` may rise or fall."""
    sign = 1 if breaks[-1] >= breaks[0] else -1
    return np.searchsorted(sign * breaks[1:-1], sign * x, "right")


def horner(c: Array, x: Array, nu: int = 0) -> Array:
    """The derivative of order `nu` of polynomials whose highest power comes first in `c`."""
    degree, x = len(c) - 1, widened(x, c.ndim - 1)
    y = c[0] * math.perm(degree, nu)
    for power in range(degree - 1, nu - 1, -1):
        term = c[degree - power]
        y = y * x + (term * math.perm(power, nu) if nu else term)
    return y


class Piecewise(Curve):
    original = scipy.interpolate.PPoly

    def __init__(self, c: Array, x: Array, extrapolate: Any = None, axis: int = 0) -> None:
        self.c, self.x, self.axis = c, x, axis
        self.extrapolate = True if extrapolate is None else extrapolate

    @classmethod
    def of(cls, plain: Any) -> "Piecewise":
        return Piecewise(plain.c, plain.x, plain.extrapolate, plain.axis)

    @staticmethod
    def construct_fast(c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> "Piecewise":
        return Piecewise(doubles(c), doubles(x), extrapolate, axis)

    @staticmethod
    def from_spline(tck: Any, extrapolate: Any = None) -> "Piecewise":
        if isinstance(tck, tuple | list):
            tck = _splines.Spline.construct_fast(*tck)
        spline = _splines.Spline.of(tck)
        orders = range(spline.k, -1, -1)
        c = np.stack([spline._evaluate(spline.t[:-1], nu) / math.factorial(nu) for nu in orders])
        return Piecewise(c, spline.t, spline.extrapolate if extrapolate is None else extrapolate)

    def _ends(self) -> tuple[Array, Array]:
        return self.x[0], self.x[-1]

    def _evaluate(self, x: Array, nu: int) -> Array:
        piece = constant(intervals, self.x, x)
        return horner(read(self.c, (slice(None), piece)), x - read(self.x, piece), nu)

    def _differentiated(self) -> Self:
        powers = widened(np.arange(len(self.c) - 1, 0, -1), self.c.ndim)
        return self._with(c=self.c[:-1] * powers if len(powers) else np.zeros(self.c.shape))

    def _integrated(self) -> Self:
        c = self.c / widened(np.arange(len(self.c), 0, -1), self.c.ndim)
        widths = np.diff(self.x)
        areas = horner(c, widths) * widened(widths, c.ndim - 1)
        before = np.concatenate([np.zeros((1, *areas.shape[1:])), np.cumsum(areas[:-1], 0)])
        return self._with(c=np.concatenate([c, before[None]]))

    def solve(self, y: Any = 0.0, discontinuity: bool = True, extrapolate: Any = None) -> Array:
        if self.c.ndim > 2:
            refuse("PPoly.solve for several curves at once", "Solve one at a time.")
        beyond = self.extrapolate if extrapolate is None else extrapolate

        def find(c: Array, x: Array, y: Array) -> Array:
            return scipy.interpolate.PPoly(c.copy(), x.copy()).solve(y, discontinuity, beyond)

        return self._crossings(constant(find, self.c, self.x, y), y)

    def roots(self, discontinuity: bool = True, extrapolate: Any = None) -> Array:
        return self.solve(0.0, discontinuity, extrapolate)


@builds(scipy.interpolate.PPoly, Piecewise, shares_memory=True)
def ppoly(c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Piecewise:
    c = np.moveaxis(doubles(c), (axis, axis + 1), (0, 1))
    return Piecewise(c, doubles(x), extrapolate, axis)


class Bernstein(Curve):
    original = scipy.interpolate.BPoly

    def __init__(self, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
        vars(self).update(vars(ppoly(c, x, extrapolate, axis)))
        self.x = doubles(x)

    @classmethod
    def of(cls, plain: Any) -> "Bernstein":
        return cls(plain.c, plain.x, plain.extrapolate)._with(axis=plain.axis)

    def _ends(self) -> tuple[Array, Array]:
        return self.x[0], self.x[-1]

    def _evaluate(self, x: Array, nu: int) -> Array:
        """De Casteljau's algorithm."""
        piece = constant(intervals, self.x, x)
        c = read(self.derivative(nu).c, (slice(None), piece))
        share = widened((x - read(self.x, piece)) / read(np.diff(self.x), piece), c.ndim - 1)
        while len(c) > 1:
            c = c[:-1] + share * (c[1:] - c[:-1])
        return c[0]

    def _differentiated(self) -> Self:
        degree, widths = len(self.c) - 1, widened(np.diff(self.x), self.c.ndim - 1)
        return self._with(c=degree * np.diff(self.c, axis=0) / widths if degree else 0 * self.c)

    def _integrated(self) -> Self:
        sums = np.cumsum(self.c, 0) * widened(np.diff(self.x), self.c.ndim - 1) / len(self.c)
        before = np.cumsum(sums[-1], 0) - sums[-1]
        return self._with(c=np.concatenate([before[None], before + sums]))


builds(scipy.interpolate.BPoly, Bernstein, shares_memory=True)(Bernstein)


def _samples(x: Any, y: Any, axis: int) -> tuple[Array, Array, Array, Array]:
    """The points, the values with their axis first, and each interval's width and secant."""
    x, y = doubles(x), np.moveaxis(doubles(y), axis, 0)
    widths = widened(np.diff(x), y.ndim)
    return x, y, widths, np.diff(y, axis=0) / widths


def _hermite(samples: tuple[Array, ...], slopes: Array, axis: int, extrapolate: Any) -> Piecewise:
    """The cubics that have the given values and slopes at both ends of each interval."""
    x, y, widths, secants = samples
    start, end = slopes[:-1] - secants, slopes[1:] - secants
    c = np.stack([(start + end) / widths**2, -(2 * start + end) / widths, slopes[:-1], y[:-1]])
    return Piecewise(c, x.copy(), extrapolate, axis % y.ndim)


@builds(scipy.interpolate.CubicHermiteSpline, Piecewise)
def cubic_hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    return _hermite(_samples(x, y, axis), np.moveaxis(doubles(dydx), axis, 0), axis, extrapolate)


@builds(scipy.interpolate.CubicSpline, Piecewise)
def cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    x, y, _, secants = samples = _samples(x, y, axis)
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    if isinstance(ends[0], str) and ends[0] == "periodic":
        slopes = _splines.periodic(x, y, 3)(x, 1, True)
        return _hermite(samples, slopes, axis, "periodic" if extrapolate is None else extrapolate)
    left, right = (_splines.NAMED_CONDITIONS[e] if isinstance(e, str) else [e] for e in ends)
    if len(x) == 2:  # There is no knot to leave out, so such an end takes the secant's slope.
        left, right = left or [(1, secants[0])], right or [(1, secants[0])]
    if len(x) == 3 and not left and not right:
        spline = _splines.fit(x, y, 2)
    else:
        t = _splines.clamped(x[0], x[1 if left else 2 : -1 if right else -2], x[-1], 3)
        spline = _splines.interpolating(x, y, 3, t, left, right)
    return _hermite(samples, spline(x, 1), axis, extrapolate)


def _monotone_end(widths: Array, secants: Array) -> Array:
    """The slope of the parabola through three points, limited so that it keeps their shape."""
    near, far = secants[:1], secants[1:2]
    slope = near + (near - far) * widths[:1] / (widths[:1] + widths[1:2])
    overshoots = (np.sign(near) != np.sign(far)) & (abs(slope) > 3 * abs(near))
    return np.where(np.sign(slope) != np.sign(near), 0, np.where(overshoots, 3 * near, slope))


@builds(scipy.interpolate.PchipInterpolator, Piecewise)
def pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    """Fritsch and Butland's slopes: a weighted harmonic mean of the secants on either side."""
    x, _, widths, secants = samples = _samples(x, y, axis)
    if len(x) == 2:
        return _hermite(samples, np.concatenate([secants, secants]), axis, extrapolate)
    before, after = secants[:-1], secants[1:]
    agree = np.sign(before) * np.sign(after) > 0
    share = (widths[:-1] + 2 * widths[1:]) / (3 * (widths[:-1] + widths[1:]))
    inner = before * after / np.where(agree, share * after + (1 - share) * before, 1)
    first, last = _monotone_end(widths, secants), _monotone_end(widths[::-1], secants[::-1])
    slopes = np.concatenate([first, np.where(agree, inner, 0), last])
    return _hermite(samples, slopes, axis, extrapolate)


@replaces(scipy.interpolate.pchip_interpolate, check=True)
def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Any:
    curve = pchip(xi, yi, axis)
    return [curve(x, nu) for nu in der] if np.ndim(der) else curve(x, der)


@builds(scipy.interpolate.Akima1DInterpolator, Piecewise)
def akima(
    x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
) -> Piecewise:
    """Each secant beside a point is weighted by how much the secants on the other side differ."""
    x, _, _, m = samples = _samples(x, y, axis)
    if len(x) == 2:
        return _hermite(samples, np.concatenate([m, m]), axis, extrapolate or False)
    for _ in range(2):
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    change = abs(m[1:] - m[:-1])
    if method == "makima":
        change = change + abs(m[1:] + m[:-1]) / 2
    total = change[2:] + change[:-2]
    defined = total > 1e-9 * np.max(total)
    weighted = (change[2:] * m[1:-2] + change[:-2] * m[2:-1]) / np.where(defined, total, 1)
    slopes = np.where(defined, weighted, (m[3:] + m[:-3]) / 2)
    return _hermite(samples, slopes, axis, extrapolate or False)
