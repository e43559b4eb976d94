"""Pieces of derivative formulas that would cancel, overflow or give NaN if written out.

Each is a primitive so that its own rule is as careful, which carries the care to every order.
"""

import numpy as np

from tape.backends import Array, Shape
from tape.core.op import Kind
from tape.core.operation import primitive


@primitive(Kind.ELEMENTWISE)
def gap(x: Array, y: Array) -> Array:
    """`x - y`, which is 0 between equal infinities too."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(x == y, 0, np.subtract(x, y))[()]


@primitive(Kind.ELEMENTWISE)
def one_minus_square(x: Array) -> Array:
    return (1 - x) * (1 + x)


@primitive(Kind.ELEMENTWISE)
def logistic(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    small = np.exp(-np.abs(x))
    return np.maximum(small, x >= 0) / (1 + small)


@primitive(Kind.ELEMENTWISE)
def cosine(x: Array, y: Array) -> Array:
    """`x / hypot(x, y)`: 0 at the origin, and the limit where only `x` is infinite."""
    radius = np.hypot(x, y)
    with np.errstate(invalid="ignore"):
        ratio = x / np.where(radius == 0, 1, radius)
    return np.where(np.isinf(x) & np.isfinite(y), np.copysign(np.ones_like(ratio), x), ratio)[()]


@primitive(Kind.REDUCTION)
def logsumexp(x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """`np.logaddexp.reduce` of real floats, with one logarithm for each result."""
    wide = np.promote_types(x.dtype, np.float32)
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    highest = x == top
    with np.errstate(all="ignore"):
        # One highest term, which is exactly 1, is left to log1p: the others may be far smaller.
        lower = np.sum(np.where(highest, 0, np.exp(x - top)), axis, wide, keepdims=True)
        total = top + np.log1p(lower + (np.sum(highest, axis, wide, keepdims=True) - 1))
    total = total.astype(x.dtype, copy=False)
    return (total if keepdims else np.squeeze(total, axis))[()]
