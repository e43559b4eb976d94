"""The older interfaces for one variable: `interp1d` and FITPACK's splines."""

from typing import Any

import numpy as np
import scipy.interpolate

from tape.backends import Array
from tape.ops.arrays import asarray, cast, inexact
from tape.ops.manipulation.indexing import read
from tape.ops.values import complain_if
from tape.scipy._stencils import widened
from tape.scipy._twins import Twin, builds, constant, doubles, refuse, replaces
from tape.scipy.interpolate import _splines
from tape.scipy.interpolate._curves import arranged
from tape.scipy.interpolate._piecewise import intervals
from tape.scipy.interpolate._splines import Spline

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_EXTENSIONS = ["extrapolate", "zeros", "raise", "const"]
_SMOOTHING = "Pass s=0, or use make_smoothing_spline or make_lsq_spline."


class Table(Twin):
    """`interp1d`. Its `kind` is a spline, "linear", or a way to pick one sample."""

    original = scipy.interpolate.interp1d

    def __init__(
        self, x: Array, y: Array, kind: Any, axis: int, bounds_error: Any, fill_value: Any
    ) -> None:
        self.x, self.y, self._kind, self.axis = x, y, kind, axis
        self.bounds_error, self.fill_value = bounds_error, fill_value

    @classmethod
    def of(cls, plain: Any) -> "Table":
        kind = Spline.of(plain._spline) if plain._kind == "spline" else plain._kind
        return cls(plain.x, plain.y, kind, plain.axis, plain.bounds_error, plain.fill_value)

    def _evaluate(self, points: Array) -> Array:
        x, y = self.x, np.moveaxis(self.y, self.axis, 0)
        if isinstance(self._kind, Spline):
            return self._kind(points).reshape(len(points), *y.shape[1:])
        if self._kind == "linear":
            is_doubles = y.dtype == float and x.dtype in (float, int)
            if y.ndim == 1 and is_doubles and not isinstance(self.fill_value, str):
                return np.interp(points, x, y)  # As in SciPy. It copes with repeats and infinities.
            i = constant(intervals, x, points)
            x0, y0 = read(x, i), read(y, i)
            share = (points - x0) / (read(x, i + 1) - x0)
            return y0 + widened(share, y.ndim) * (read(y, i + 1) - y0)
        i = constant(_picked, x, points, self._kind)
        return np.where(widened(i < 0, y.ndim), np.nan, read(y, i))

    def __call__(self, x: Any) -> Array:
        x = inexact(asarray(x))
        points, fill = x.reshape(-1), self.fill_value
        y = self._evaluate(points)
        if not isinstance(fill, str):
            sides = points < self.x[0], points > self.x[-1]
            if self.bounds_error or self.bounds_error is None:
                error = ValueError("A value in x_new is outside the interpolation range.")
                complain_if(sides[0] | sides[1], error)
            else:
                fills = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
                for side, value in zip(sides, fills, strict=True):
                    y = np.where(widened(side, y.ndim), cast(asarray(value), y.dtype), y)
        return arranged(y, x.shape, self.axis)


def _picked(x: Array, points: Array, kind: str) -> Array:
    """The index of the sample that SciPy picks for each point, or -1 if there is none."""
    table = scipy.interpolate.interp1d(x, np.arange(len(x)), kind, fill_value="extrapolate")
    return np.nan_to_num(table(points), nan=-1).astype(np.intp)


@builds(scipy.interpolate.interp1d, Table)
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Table:
    x, y = asarray(x), inexact(asarray(y))
    order = np.arange(len(x)) if assume_sorted else np.argsort(x, kind="stable")
    x, y = read(x, order), read(np.moveaxis(y, axis, 0), order)
    if kind in _DEGREES or isinstance(kind, int):
        kind = _splines.fit(doubles(x), doubles(y), _DEGREES.get(kind, kind))
    return Table(x, np.moveaxis(y, 0, axis), kind, axis % y.ndim, bounds_error, fill_value)


def _fitpack(
    x: Any, y: Any, w: Any, ends: Any, k: int, s: Any, knots: Any = None, per: bool = False
) -> Spline:
    """The spline that interpolates or, given inner `knots`, the one that fits best."""
    x, y = doubles(x), doubles(y)
    start, end = (x[i] if ends[i] is None else doubles(ends[i]) for i in (0, -1))
    if per and (knots is not None or k % 2 == 0):
        refuse("A FITPACK spline with per, and with knots or an even degree,")
    if knots is not None:
        return _splines.make_lsq_spline(x, y, _splines.clamped(start, doubles(knots), end, k), k, w)
    if s is None or s != 0:
        refuse("A FITPACK spline with a smoothing factor s other than 0", _SMOOTHING)
    if per:
        return _splines.periodic(x, y, k)
    inner = _splines.default_knots(x, k)[k + 1 : -k - 1]
    return _splines.interpolating(x, y, k, _splines.clamped(start, inner, end, k))


@replaces(scipy.interpolate.splrep, check=True)
def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    per: Any = 0,
    quiet: int = 1,
) -> tuple[Array, Array, int]:
    if full_output or task == 1:
        refuse("splrep with full_output or task=1")
    spline = _fitpack(x, y, w, (xb, xe), k, 0 if s is None and w is None else s, t, per)
    return spline.t, np.concatenate([spline.c, np.zeros(k + 1)]), k


@replaces(scipy.interpolate.splprep)
def splprep(
    x: Any,
    w: Any = None,
    u: Any = None,
    ub: Any = None,
    ue: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    nest: Any = None,
    per: Any = 0,
    quiet: int = 1,
) -> tuple[list[Any], Array]:
    if full_output or task or t is not None:
        refuse("splprep with full_output, task or t")
    points = doubles(x).T
    if per:
        points = np.concatenate([points[:-1], points[:1]])
    constant(lambda x, u: scipy.interpolate.splprep(x.T.copy(), u=u, k=k, s=0)[1], points, u)
    if u is None:
        lengths = np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))
        u, ub, ue = np.concatenate([np.zeros(1), lengths / lengths[-1]]), None, None
    spline = _fitpack(u, points, w, (ub, ue), k, s, None, per)
    return [spline.t, list(spline.c.T), k], doubles(u)


def _as_spline(tck: Any) -> Spline:
    if not isinstance(tck, tuple | list):
        return Spline.of(tck)
    return Spline(doubles(tck[0]), doubles(tck[1]), tck[2])


def _is_parametric(tck: Any) -> bool:
    return isinstance(tck, tuple | list) and np.ndim(tck[1][0]) > 0


@replaces(scipy.interpolate.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if _is_parametric(tck):
        return [splev(x, (tck[0], c, tck[2]), der, ext) for c in tck[1]]
    spline, x = _as_spline(tck), doubles(x)
    if not isinstance(tck, tuple | list):
        if ext:
            raise ValueError(f"Extrapolation mode {ext} is not supported by BSpline.")
        return spline(x, der, True)
    if not 0 <= der <= spline.k or ext not in range(4):
        raise ValueError(f"0<=der={der}<=k={spline.k} and 0<=ext={ext}<=3 must hold")
    if not ext:
        return spline(x, der)
    within = spline.clipped(x)
    if ext == 2:
        complain_if(abs(within - x) > 0, ValueError("Found x value not in the domain"))
    y = spline(within, der)
    return np.where(abs(within - x) > 0, 0.0, y) if ext == 1 else y


@replaces(scipy.interpolate.splint)
def splint(a: Any, b: Any, tck: Any, full_output: int = 0) -> Any:
    if full_output:
        refuse("splint with full_output")
    if _is_parametric(tck):
        return [splint(a, b, (tck[0], c, tck[2])) for c in tck[1]]
    return _as_spline(tck).integrate(a, b, False)


@replaces(scipy.interpolate.splder)
def splder(tck: Any, n: int = 1) -> Any:
    spline = _as_spline(tck).derivative(n)
    return spline.tck if isinstance(tck, tuple | list) else spline


@replaces(scipy.interpolate.splantider)
def splantider(tck: Any, n: int = 1) -> Any:
    return splder(tck, -n)


@replaces(scipy.interpolate.sproot)
def sproot(tck: Any, mest: int = 10) -> Any:
    if _is_parametric(tck):
        return [sproot((tck[0], c, tck[2]), mest) for c in tck[1]]
    spline = _as_spline(tck)
    return spline._crossings(constant(scipy.interpolate.sproot, spline.tck, mest), 0.0)


class Univariate(Twin):
    original = scipy.interpolate.UnivariateSpline

    def __init__(self, tck: tuple[Array, Array, int], ext: Any) -> None:
        self._tck, self.ext = tck, _EXTENSIONS.index(ext) if isinstance(ext, str) else ext

    @classmethod
    def of(cls, plain: Any) -> "Univariate":
        knots, c = plain.get_knots(), plain.get_coeffs()
        k = len(c) - len(knots) + 1
        return cls((_splines.clamped(knots[0], knots[1:-1], knots[-1], k), c, k), plain.ext)

    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Array:
        return splev(x, self._tck, nu, self.ext if ext is None else Univariate(self._tck, ext).ext)

    def get_knots(self) -> Array:
        t, _, k = self._tck
        return t[k : len(t) - k]

    def get_coeffs(self) -> Array:
        t, c, k = self._tck
        return c[: len(t) - k - 1]

    def integral(self, a: Any, b: Any) -> Array:
        return splint(a, b, self._tck)

    def derivatives(self, x: Any) -> Array:
        return np.stack([self(x, nu, "raise") for nu in range(self._tck[2] + 1)])

    def derivative(self, n: int = 1) -> "Univariate":
        return Univariate(splder(self._tck, n), 1 if self.ext == 3 else self.ext)

    def antiderivative(self, n: int = 1) -> "Univariate":
        return Univariate(splder(self._tck, -n), self.ext)

    def roots(self) -> Array:
        return sproot(self._tck, 3 * len(self._tck[0]))


@builds(scipy.interpolate.UnivariateSpline, Univariate)
def univariate(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: int = 3,
    s: Any = None,
    ext: Any = 0,
    check_finite: bool = False,
) -> Univariate:
    return Univariate(_fitpack(x, y, w, bbox, k, s).tck, ext)


@builds(scipy.interpolate.InterpolatedUnivariateSpline, Univariate)
def interpolated(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: int = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> Univariate:
    return Univariate(_fitpack(x, y, w, bbox, k, 0).tck, ext)


@builds(scipy.interpolate.LSQUnivariateSpline, Univariate)
def least_squares(
    x: Any,
    y: Any,
    t: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: int = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> Univariate:
    return Univariate(_fitpack(x, y, w, bbox, k, 0, t).tck, ext)
