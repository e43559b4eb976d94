"""Series in any polynomial basis. Their coefficients run from the lowest degree up.

Note [Zero coefficients]
NumPy drops the highest coefficients of a polynomial if they are zero. A coefficient that is zero
still has a gradient, and optimisers start from zeros, so those in a float Tensor are all kept.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.tensor import Tensor, is_inexact
from tape.ops.arrays import asarray, inexact
from tape.ops.dispatch import Function
from tape.ops.manipulation.joining import padded
from tape.ops.math.elementwise import conj


def trimmed(c: Array) -> Array:
    """`c` without its highest zeros, if it can have no gradient. See Note [Zero coefficients]."""
    if isinstance(c, Tensor) and is_inexact(c.dtype):
        return c
    return c[: max(len(np.trim_zeros(c, "b")), 1)]


def combine(operation: Function, c: Array, d: Array) -> Array:
    """The sum or the difference of two series."""
    size = max(len(c), len(d))
    return operation(padded(c, size), padded(d, size))


@dataclass(frozen=True)
class Basis:
    """The polynomials with P[0] = 1 and P[k + 1] = (a x + b) P[k] - c P[k - 1].

    Methods that take `times_x` work on values of the polynomials if it multiplies by a point, and
    on their coefficients if it is some basis's own `times_x`.
    """

    recurrence: Callable[[int], tuple[float, float, float]]
    """From k to a, b and c."""

    def _step(self, k: int, times_x: Function, now: Any, c: float, before: Any) -> Any:
        a, b, _ = self.recurrence(k)
        result = times_x(now) if a == 1 else a * times_x(now)
        result = result + b * now if b else result
        return result - c * before if c and before is not None else result

    def multiples(self, first: Any, times_x: Function, count: int) -> list[Any]:
        """`first` times each of the lowest `count` polynomials."""
        terms = [None, first]
        for k in range(count - 1):
            terms.append(self._step(k, times_x, terms[-1], self.recurrence(k)[2], terms[-2]))
        return terms[1 : count + 1]

    def total(self, c: Sequence[Any], times_x: Function) -> Any:
        """The sum of c[k] P[k], by Clenshaw's recurrence."""
        now, before = c[-1], None
        for k in reversed(range(len(c) - 1)):
            now, before = self._step(k, times_x, now, self.recurrence(k + 1)[2], before) + c[k], now
        return now

    def value(self, x: Any, c: Array) -> Any:
        """The series at `x`, which may itself be a polynomial."""
        return self.total(c, lambda y: x * y) if len(c) > 1 else x * 0 + c[0]

    def vander(self, x: Array, count: int) -> Array:
        """The lowest `count` polynomials at `x`, along a new first axis."""
        terms = self.multiples(np.ones_like(x), lambda y: x * y, max(count, 1))
        return np.stack(terms) if count else terms[0][None][:0]

    def slopes(self, x: Array, count: int) -> Array:
        """The derivative of `vander`."""
        values = self.vander(x, count)
        slopes: list[Any] = [None, np.zeros_like(x)]
        for k in range(count - 1):
            a, _, c = self.recurrence(k)
            slopes.append(self._step(k, lambda y: x * y, slopes[-1], c, slopes[-2]) + a * values[k])
        return np.stack(slopes[1:])

    def times_x(self, series: Array) -> Array:
        """`series`, whose highest coefficient must be a spare zero, multiplied by x."""
        a, b, c = np.array([self.recurrence(k) for k in range(len(series))], series.real.dtype).T
        scaled = series / a
        up, down = np.roll(scaled, 1), padded((c * scaled)[1:], len(series))
        return up - b * scaled + down

    def multiply(self, c: Array, d: Array) -> Array:
        if self is POWERS:
            return np.convolve(c, d)
        return self.total(c[:, None] * padded(d, len(c) + len(d) - 1), self.times_x)

    def divide(self, c: Array, d: Array) -> tuple[Array, Array]:
        """The quotient and the remainder."""
        low = len(d) - 1
        if len(c) <= low:
            return c[:1] * 0, c.copy()
        products = np.stack(self.multiples(padded(d, len(c)), self.times_x, len(c) - low), 1)
        quotient = np.linalg.solve(products[low:], c[low:])
        return quotient, c[:low] - products[:low] @ quotient if low else c[:1] * 0

    def from_roots(self, roots: Array) -> Array:
        """The series whose highest power has the coefficient 1."""
        one = padded(np.ones(1, roots.dtype), len(roots) + 1)
        return functools.reduce(lambda c, root: self.times_x(c) - root * c, roots, one)

    def convert(self, c: Array, target: "Basis") -> Array:
        return self.total(c[:, None] * padded(np.ones(1, c.dtype), len(c)), target.times_x)


POWERS = Basis(lambda k: (1, 0, 0))


@primitive(Kind.GENERAL)
def series_roots(c: Array, *, basis: Basis, solver: Function) -> Array:
    """The roots that `solver` finds. They are differentiated implicitly, whatever it does."""
    return solver(c)


def fit(vander: Function, x: Any, y: Any, w: Any, rcond: Any) -> tuple[Array, Array, list[Any]]:
    """Fit the columns of `vander(x)` to `y`.

    Returns the coefficients, the weighted columns, and what NumPy reports for `full=True`.
    """
    x, y = asarray(x) + 0.0, asarray(y) + 0.0
    w = np.ones(x.shape, x.real.dtype) if w is None else asarray(w) + 0.0
    if x.ndim != 1 or not x.size or y.ndim > 2 or not x.shape == y.shape[:1] == w.shape:
        raise TypeError(
            "expected a non-empty vector x, a vector or matrix y and any weights to have one "
            f"length, but the shapes are {x.shape}, {y.shape} and {w.shape}"
        )
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    design = vander(x) * w[:, None]
    squares = np.sum(np.real(design * conj(design)), 0)
    norms = np.sqrt(np.where(squares == 0, 1, squares))  # unit columns are better conditioned
    c, *report = np.linalg.lstsq(design / norms, (y.T * w).T, rcond)
    return (c.T / norms).T, design, [*report, rcond]


def as_floats(c: Any) -> Array:
    """Coefficients or points, as a float or complex array of at least one dimension."""
    return inexact(np.atleast_1d(asarray(c)))
