"""Interpolation on rectilinear grids, by tensor products of splines."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.interpolate

from tape.backends import Array
from tape.ops.arrays import asarray, cast, inexact
from tape.ops.dispatch import holds_tensor
from tape.ops.manipulation.indexing import read
from tape.ops.values import complain_if, with_value
from tape.scipy._stencils import Stencil, along_axis, at_points, widened
from tape.scipy._twins import Twin, builds, constant, doubles, refuse, replaces
from tape.scipy.interpolate import _piecewise, _splines
from tape.scipy.interpolate._splines import Spline, basis

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}


def as_points(xi: Any, dimensions: int) -> tuple[Array, tuple[int, ...]]:
    """Query points as the rows of a matrix, and their shape. A tuple holds their coordinates."""
    if isinstance(xi, tuple) and len(xi) == 1:
        xi = xi[0]
    if isinstance(xi, tuple):
        x = np.stack(np.broadcast_arrays(*map(doubles, xi)), -1)
    elif (x := doubles(xi)).ndim == 1:
        x = x.reshape(-1, dimensions)
    if x.shape[-1:] != (dimensions,):
        raise ValueError(f"The points must have {dimensions} coordinates, but have shape {x.shape}")
    return x.reshape(-1, dimensions), x.shape[:-1]


class TensorSpline(Twin):
    original = scipy.interpolate.NdBSpline

    def __init__(self, t: Any, c: Any, k: Any, *, extrapolate: Any = None) -> None:
        self.t, self.c = tuple(map(doubles, t)), doubles(c)
        self.k = tuple(np.broadcast_to(k, len(self.t)).tolist())
        self.extrapolate = extrapolate is None or bool(extrapolate)

    @classmethod
    def of(cls, plain: Any) -> "TensorSpline":
        return cls(plain.t, plain.c, plain.k, extrapolate=plain.extrapolate)

    @classmethod
    def through(cls, grid: Sequence[Array], values: Array, k: Sequence[int]) -> "TensorSpline":
        knots = []
        for axis, x in enumerate(grid):
            spline = _splines.fit(x, np.moveaxis(doubles(values), axis, 0), k[axis])
            values = np.moveaxis(spline.c, 0, axis)
            knots.append(spline.t)
        return cls(knots, values, k)

    def __call__(self, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Array:
        x = doubles(xi)
        points, _ = as_points(x[None], len(self.t))
        orders = [0] * len(self.t) if nu is None else nu
        axes = list(zip(self.t, self.k, points.T, orders, strict=True))
        y = at_points(self.c, [basis(*axis) for axis in axes])
        if not (self.extrapolate if extrapolate is None else extrapolate):
            for t, k, q, _ in axes:
                y = np.where(widened((q < t[k]) | (q > t[-k - 1]), y.ndim), np.nan, y)
        return y.reshape(x.shape[:-1] + y.shape[1:])


builds(scipy.interpolate.NdBSpline, TensorSpline)(TensorSpline)


class Grid(Twin):
    original = scipy.interpolate.RegularGridInterpolator

    def __init__(
        self,
        grid: Any,
        values: Array,
        method: str,
        bounds_error: bool,
        fill_value: Any,
        spline: Any,
    ) -> None:
        self.grid, self.values, self.method, self._spline = tuple(grid), values, method, spline
        self.bounds_error, self.fill_value = bounds_error, fill_value

    @classmethod
    def of(cls, plain: Any) -> "Grid":
        spline = TensorSpline.of(plain._spline) if plain.method in _DEGREES else None
        options = plain.method, plain.bounds_error, plain.fill_value
        return cls(plain.grid, plain.values, *options, spline)

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Array:
        method = method or self.method
        points, shape = as_points(xi, len(self.grid))
        axes = list(zip(self.grid, points.T, strict=True))
        if nu is not None and method not in _DEGREES:
            raise ValueError(f"Can only compute derivatives for methods {list(_DEGREES)}.")
        if method in _DEGREES:
            spline = self._spline if method == self.method else self._fit(method)
            y = spline(points, nu=nu)
        else:
            y = self._evaluate(axes, method)
        outside = functools.reduce(np.logical_or, [(q < x[0]) | (q > x[-1]) for x, q in axes])
        undefined = np.isnan(points).any(-1)
        if self.bounds_error:
            error = ValueError("One of the requested xi is out of bounds")
            complain_if(outside | undefined, error)
        else:
            if self.fill_value is not None:
                y = np.where(widened(outside, y.ndim), cast(asarray(self.fill_value), y.dtype), y)
            y = np.where(widened(undefined, y.ndim), np.nan, y)
        return y.reshape(shape + y.shape[1:])

    def _evaluate(self, axes: list[tuple[Array, Array]], method: str) -> Array:
        values = asarray(self.values)
        if method == "linear":
            return at_points(values, [_linear(x, q) for x, q in axes])
        if method == "nearest":
            pairs = [_linear(x, q) for x, q in axes]
            return read(values, tuple(np.where(w[-1] <= 0.5, i[0], i[-1]) for i, w in pairs))
        if method == "pchip":
            return cast(_monotone(values, axes), values.dtype)
        if method.removesuffix("_legacy") in _DEGREES:
            degrees = [_DEGREES[method.removesuffix("_legacy")]] * len(axes)
            points = np.stack([q for _, q in axes], -1)
            return cast(TensorSpline.through(self.grid, values, degrees)(points), values.dtype)
        raise ValueError(f"Method '{method}' is not defined")

    def _fit(self, method: str, **options: Any) -> TensorSpline:
        """SciPy solves for the coefficients only roughly, so their values are taken from it."""

        def coefficients(grid: Any, values: Array) -> Array:
            plain = scipy.interpolate.RegularGridInterpolator(grid, values, method, **options)
            return plain._spline.c

        spline = TensorSpline.through(self.grid, self.values, [_DEGREES[method]] * len(self.grid))
        spline.c = with_value(spline.c, constant(coefficients, self.grid, self.values))
        return spline


def _linear(x: Array, points: Array) -> Stencil:
    if len(x) == 1:
        return Stencil(np.zeros((1, len(points)), np.intp), np.ones((1, len(points))))
    indices = constant(_piecewise.intervals, x, points) + np.arange(2)[:, None]
    left, right = read(x, indices)
    share = (points - left) / (right - left)
    return Stencil(indices, np.stack([1 - share, share]))


def _monotone(values: Array, axes: list[tuple[Array, Array]]) -> Array:
    """PCHIP along each axis in turn, from the last. Each point then has curves of its own."""
    y = _piecewise.pchip(axes[-1][0], values, len(axes) - 1)(axes[-1][1])
    for axis in range(len(axes) - 2, -1, -1):
        x, q = axes[axis]
        piece = constant(_piecewise.intervals, x, q)
        c = np.moveaxis(_piecewise.pchip(x, y, axis).c, axis + 2, 2)
        c = read(c, (slice(None), piece, np.arange(len(q))))
        y = np.moveaxis(_piecewise.horner(c, q - read(x, piece)), 0, axis)
    return y


@builds(scipy.interpolate.RegularGridInterpolator, Grid, shares_memory=True)
def regular_grid(
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
    **solver: Any,
) -> Grid:
    grid, values = [doubles(x).copy() for x in points], inexact(asarray(values))
    for axis, x in enumerate(grid):
        if x[0] > x[-1]:
            grid[axis], values = x[::-1], np.flip(values, axis)
    result = Grid(grid, values, method, bounds_error, fill_value, None)
    if method in _DEGREES:
        result._spline = result._fit(method, **solver)
    return result


@replaces(scipy.interpolate.interpn, check=True)
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Array:
    method = "cubic_legacy" if method == "splinef2d" else method
    return regular_grid(points, values, method, bounds_error, fill_value)(xi)


class Surface(Twin):
    """FITPACK's splines of two variables, which are constant beyond their knots."""

    original = scipy.interpolate.BivariateSpline

    def __init__(self, tck: Sequence[Array], degrees: Sequence[int]) -> None:
        self.tck, self.degrees = tuple(tck), tuple(degrees)

    @classmethod
    def of(cls, plain: Any) -> "Surface":
        return cls(plain.tck, plain.degrees)

    def get_knots(self) -> tuple[Array, ...]:
        return self.tck[:2]

    def get_coeffs(self) -> Array:
        return self.tck[2]

    def _along_x(self) -> Spline:
        (t, _, c), k = self.tck, self.degrees[0]
        return Spline(t, c.reshape(len(t) - k - 1, -1), k)

    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Array:
        x, y, c = doubles(x), doubles(y), self._along_x().c
        if not (0 <= dx < self.degrees[0] and 0 <= dy < self.degrees[1]) and (dx or dy):
            raise ValueError("The order of a derivative must be less than the spline's degree")
        if not grid:
            x, y = np.broadcast_arrays(x, y)
        stencils = []
        for t, k, q, nu in zip(self.tck[:2], self.degrees, (x, y), (dx, dy), strict=True):
            q = q.reshape(-1)
            if grid:
                error = ValueError("x and y must be strictly increasing when `grid` is True")
                complain_if(q[1:] < q[:-1], error)
            stencils.append(basis(t, k, Spline(t, c, k).clipped(q), nu))
        if grid:
            return along_axis(along_axis(c, stencils[0], 0), stencils[1], 1)
        return at_points(c, stencils).reshape(x.shape)

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Array:
        return self(xi, yi, dx, dy, grid=False)

    def integral(self, xa: Any, xb: Any, ya: Any, yb: Any) -> Array:
        c = self._along_x().integrate(xa, xb, False)
        return Spline(self.tck[1], c, self.degrees[1]).integrate(ya, yb, False)

    def partial_derivative(self, dx: int, dy: int) -> "Surface":
        tx, c, kx = self._along_x().derivative(dx).tck
        along_y = Spline(self.tck[1], c[: len(tx) - kx - 1].T, self.degrees[1])
        ty, c, ky = along_y.derivative(dy).tck
        return Surface((tx, ty, c[: len(ty) - ky - 1].T.reshape(-1)), (kx, ky))


@builds(scipy.interpolate.RectBivariateSpline, Surface)
def rectangular(
    x: Any,
    y: Any,
    z: Any,
    bbox: Any = (None,) * 4,
    kx: int = 3,
    ky: int = 3,
    s: Any = 0,
    maxit: int = 20,
) -> Surface:
    if holds_tensor(s) or s != 0 or any(end is not None for end in bbox):
        refuse("RectBivariateSpline with bbox, or with s other than 0,")
    spline = TensorSpline.through([doubles(x).ravel(), doubles(y).ravel()], z, (kx, ky))
    return Surface((*spline.t, spline.c.reshape(-1)), (kx, ky))


def _smoothed(*args: Any, **kwargs: Any) -> Surface:
    refuse("Fitting a SmoothBivariateSpline or an LSQBivariateSpline", "Use RBFInterpolator.")


builds(scipy.interpolate.SmoothBivariateSpline, Surface, check=False)(_smoothed)
builds(scipy.interpolate.LSQBivariateSpline, Surface, check=False)(_smoothed)


@replaces(scipy.interpolate.bisplev, check=True)
def bisplev(x: Any, y: Any, tck: Any, dx: int = 0, dy: int = 0) -> Array:
    z = Surface([doubles(part) for part in tck[:3]], tck[3:])(x, y, dx, dy)
    return z if len(z) > 1 else z[0] if z.shape[1] > 1 else z[0, 0]
