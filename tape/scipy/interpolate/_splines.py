"""B-splines: their basis, and fitting them to data."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.interpolate

import tape.gradients.linalg.sparse  # noqa: F401 (registers its rules)
from tape.backends import Array
from tape.ops.arrays import cast
from tape.ops.dispatch import holds_tensor
from tape.ops.linalg.sparse import sparse_solve
from tape.ops.linalg.sparse_factors import Factors
from tape.ops.manipulation.indexing import read
from tape.scipy._stencils import Stencil, at_points, widened
from tape.scipy._twins import builds, constant, doubles, refuse, replaces
from tape.scipy.interpolate._curves import Curve

Conditions = Sequence[tuple[int, Any]]
"""The order and the value of each derivative that is prescribed at one end."""

NAMED_CONDITIONS: dict[str, Conditions] = {
    "not-a-knot": [],
    "clamped": [(1, 0.0)],
    "natural": [(2, 0.0)],
}


def _spans(t: Array, k: int, x: Array) -> Array:
    """For each point, the index of the last knot before it, among intervals that are not empty."""
    first, last = np.searchsorted(t, t[k], "right") - 1, np.searchsorted(t, t[-k - 1]) - 1
    return np.clip(np.searchsorted(t, x, "right") - 1, first, last if k else len(t) - 2)


def basis(t: Array, k: int, x: Array, nu: int = 0) -> Stencil:
    """The derivatives of order `nu` of the B-splines that are not zero at each of `x`.

    This is the recurrence of Cox and de Boor, whose last `nu` steps are differentiated.
    """
    span = constant(_spans, t, k, x)
    knots = read(t, span + np.arange(1 - k, k + 1)[:, None])
    weights, zero = np.full((1, len(x)), float(nu <= k)), np.zeros((1, len(x)))
    for degree in range(1, k + 1):
        left, right = knots[k - degree : k], knots[k : k + degree]
        share = weights / (right - left)
        falling, rising = (-degree, degree) if degree > k - nu else (right - x, x - left)
        weights = np.concatenate([share * falling, zero]) + np.concatenate([zero, share * rising])
    return Stencil(span + np.arange(-k, 1)[:, None], weights)


def clamped(start: Array, inner: Array, end: Array, k: int) -> Array:
    """The knots `inner`, between `k + 1` copies of each end."""
    return np.concatenate([start * np.ones(k + 1), inner, end * np.ones(k + 1)])


def default_knots(x: Array, k: int) -> Array:
    """The knots of the not-a-knot condition."""
    sites, skipped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    return clamped(x[0], sites[skipped : len(sites) - skipped], x[-1], k)


def _solve(rows: Sequence[Stencil], y: Array) -> Array:
    """The coefficients for which the points of the stencils, in order, have the values `y`."""
    indices = np.concatenate([row.indices.T.reshape(-1) for row in rows])
    weights = np.concatenate([row.weights.T.reshape(-1) for row in rows])
    counts = np.concatenate([np.full(row.indices.shape[1], len(row.indices)) for row in rows])
    starts = np.concatenate([[0], np.cumsum(counts)])
    columns = y.reshape(len(y), -1)
    options = {"by_rows": True, "factors": Factors()}
    return sparse_solve(weights, indices, starts, columns, **options).reshape(y.shape)


def interpolating(
    x: Array, y: Array, k: int, t: Array, left: Conditions = (), right: Conditions = ()
) -> "Spline":
    """The spline with knots `t` through `y`, whose first axis goes with `x`."""
    rows, targets = [basis(t, k, x)], [y]
    for end, conditions in ((x[:1], left), (x[-1:], right)):
        for order, value in conditions:
            rows.append(basis(t, k, end, int(order)))
            targets.append(np.broadcast_to(doubles(value), (1, *y.shape[1:])))
    return Spline(t, _solve(rows, np.concatenate(targets)), k)


def periodic(x: Array, y: Array, k: int) -> "Spline":
    count, middles = len(x) - 1, (x[:-2] + x[1:-1]) / 2
    sites = x[:-1] if k % 2 else np.concatenate([x[:1], middles])
    turns, places = np.divmod(np.arange(-k, count + k + 1), count)
    t = sites[places] + turns * (x[-1] - x[0])
    indices, weights = basis(t, k, x[:-1])
    c = _solve([Stencil(indices % count, weights)], y[:-1])
    return Spline(t, c[np.arange(count + k) % count], k, "periodic")


def fit(x: Array, y: Array, k: int) -> "Spline":
    """The not-a-knot spline through `y`."""
    if k > 1:
        return interpolating(x, y, k, default_knots(x, k))
    return Spline(np.concatenate([x[:k], x, x[-1:]]), y.copy(), k)


class Spline(Curve):
    original = scipy.interpolate.BSpline

    def __init__(self, t: Array, c: Array, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        self.t, self.c, self.k, self.extrapolate, self.axis = t, c, int(k), extrapolate, axis

    @classmethod
    def of(cls, plain: Any) -> "Spline":
        if isinstance(plain, Spline):
            return plain
        return Spline(plain.t, plain.c, plain.k, plain.extrapolate, plain.axis)

    @staticmethod
    def construct_fast(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> "Spline":
        return Spline(doubles(t), doubles(c), k, extrapolate, axis)

    @staticmethod
    def basis_element(t: Any, extrapolate: Any = True) -> "Spline":
        t = doubles(t)
        k = len(t) - 2
        knots = clamped(t[0] - 1, t, t[-1] + 1, k - 1)
        return Spline(knots, np.eye(1, len(knots), k)[0], k, extrapolate)

    @property
    def tck(self) -> tuple[Array, Array, int]:
        return self.t, self.c, self.k

    def _ends(self) -> tuple[Array, Array]:
        return self.t[self.k], self.t[-self.k - 1]

    def _evaluate(self, x: Array, nu: int) -> Array:
        return at_points(self.c, [basis(self.t, self.k, x, nu)])

    def _differentiated(self) -> Self:
        t, k, count = self.t, self.k, len(self.t) - self.k - 1
        if not k:
            raise ValueError("Order of derivative must be <= order of spline")
        widths = widened(t[k + 1 : -1] - t[1:count], self.c.ndim)
        c = k * np.diff(self.c[:count], axis=0) / widths
        return self._with(t=t[1:-1], c=np.concatenate([c, np.zeros((k, *c.shape[1:]))]), k=k - 1)

    def _integrated(self) -> Self:
        t, k, count = self.t, self.k + 1, len(self.t) - self.k - 1
        sums = np.cumsum(self.c[:count] * widened(t[k:] - t[:count], self.c.ndim), 0) / k
        c = np.concatenate([np.zeros((1, *sums.shape[1:])), sums, *[sums[-1:]] * (k + 1)])
        return self._with(t=np.concatenate([t[:1], t, t[-1:]]), c=c, k=k)

    def clipped(self, x: Any) -> Array:
        """`x`, moved to the nearer end wherever it is outside the knots."""
        x, (start, end) = doubles(x), self._ends()
        return np.where(x < start, start, np.where(x > end, end, x))

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        if not (self.extrapolate if extrapolate is None else extrapolate):
            a, b = self.clipped(a), self.clipped(b)
        return super().integrate(a, b, extrapolate)


@builds(scipy.interpolate.BSpline, Spline, shares_memory=True)
def bspline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Spline:
    c = doubles(c)
    return Spline(doubles(t), np.moveaxis(c, axis, 0), k, extrapolate, axis % c.ndim)


def _conditions(given: Any) -> Conditions:
    return NAMED_CONDITIONS[given] if isinstance(given, str) else list(given or ())


@replaces(scipy.interpolate.make_interp_spline, check=True)
def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Spline:
    x, y = doubles(x), np.moveaxis(doubles(y), axis, 0)
    if isinstance(bc_type, str) and bc_type == "periodic":
        spline = periodic(x, y, k) if k > 1 else fit(x, y, k)
        return spline._with(axis=axis % y.ndim)
    ends = (bc_type, bc_type) if bc_type is None or isinstance(bc_type, str) else bc_type
    left, right = map(_conditions, ends)
    if t is None and not left and not right:
        return fit(x, y, k)._with(axis=axis % y.ndim)
    t = clamped(x[0], x[1:-1], x[-1], k) if t is None else doubles(t)
    return interpolating(x, y, k, t, left, right)._with(axis=axis % y.ndim)


@replaces(scipy.interpolate.make_lsq_spline, check=True)
def make_lsq_spline(
    x: Any,
    y: Any,
    t: Any,
    k: int = 3,
    w: Any = None,
    axis: int = 0,
    check_finite: bool = True,
    *,
    method: str = "qr",
) -> Spline:
    x, y, t = doubles(x), np.moveaxis(doubles(y), axis, 0), doubles(t)
    design, columns = at_points(np.eye(len(t) - k - 1), [basis(t, k, x)]), y.reshape(len(y), -1)
    if w is not None:
        design, columns = design * doubles(w)[:, None], columns * doubles(w)[:, None]
    if holds_tensor(design) or not holds_tensor(columns):
        c = np.linalg.lstsq(design, columns, rcond=None)[0]
    else:
        c = np.linalg.pinv(design) @ columns
    return Spline(t, c.reshape(-1, *y.shape[1:]), k, True, axis % y.ndim)


@replaces(scipy.interpolate.make_smoothing_spline, check=True)
def make_smoothing_spline(
    x: Any, y: Any, w: Any = None, lam: Any = None, *, axis: int = 0
) -> Spline:
    """The natural spline whose third derivative jumps by `w * (y - f(x)) / lam` at each point."""
    if lam is None:
        refuse("make_smoothing_spline with lam=None", "Choose lam.")
    x, y = doubles(x), np.moveaxis(doubles(y), axis, 0)
    t, stiffness = clamped(x[0], x[1:-1], x[-1], 3), doubles(lam) / doubles(1 if w is None else w)
    pieces, places = basis(t, 3, x[:-1], 3), np.arange(len(x))
    after, before = np.minimum(places, len(x) - 2), np.maximum(places - 1, 0)
    parts = [
        basis(t, 3, x),
        (pieces.indices[:, after], pieces.weights[:, after] * stiffness * (after == places)),
        (pieces.indices[:, before], pieces.weights[:, before] * -stiffness * (before != places)),
    ]
    rows = Stencil(*(np.concatenate(part) for part in zip(*parts, strict=True)))
    targets = np.concatenate([y, np.zeros((2, *y.shape[1:]))])
    c = _solve([rows, basis(t, 3, x[np.array([0, -1])], 2)], targets)
    return Spline(t, cast(c, y.dtype), 3, True, axis % y.ndim)


@replaces(scipy.interpolate.make_splrep, check=True)
def make_splrep(x: Any, y: Any, *, k: int = 3, s: Any = 0, **options: Any) -> Spline:
    for name, value in {"s": s or None, **options}.items():
        if value is not None and name != "bc_type":
            refuse(f"make_splrep with {name}", "Use make_smoothing_spline or make_lsq_spline.")
    return make_interp_spline(x, y, k, bc_type=options.get("bc_type"))
