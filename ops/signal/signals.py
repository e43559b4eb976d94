"""Interpolation and convolution of one-dimensional data."""

from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import asarray, cast, operand
from tape.ops.dispatch import Function, call_constant, implements
from tape.ops.manipulation.indexing import read
from tape.ops.math.elementwise import conj
from tape.ops.values import with_value


def locate(x: Array, xp: Array) -> tuple[Array, ...]:
    """The knots on either side of each point, and whether it is below or above all of them.

    A point on a knot belongs to the segment on its right, if there is one. The search is
    `np.interp`'s own, so that the two agree even where the knots are out of order.
    """
    last = len(xp) - 1
    start = np.fmax(np.interp(x, xp, np.arange(last + 1.0)), 0).astype(np.intp)
    start = np.clip(start - (xp[start] > x), 0, max(last - 1, 0))
    return start, np.minimum(start + 1, last), x < xp[0], x > xp[-1]


def wrapped(xp: Array, fp: Array, period: Any) -> tuple[Array, Array]:
    """The knots of one period in order, with one more at each end."""
    xp = xp % period
    order = np.argsort(xp)
    xp, fp = read(xp, order), read(fp, order)
    knots = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
    return knots, np.concatenate([fp[-1:], fp, fp[:1]])


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    x, xp, fp = asarray(x), asarray(xp), asarray(fp)
    value = call_constant(np.interp, x, xp, fp, left, right, period)
    if not xp.size:
        return value
    x, xp, fp = cast(x, np.float64), cast(xp, np.float64), cast(fp, value.dtype)
    with np.errstate(all="ignore"):
        if period is not None:
            period, left, right = abs(operand(period)), None, None
            x, (xp, fp) = x % period, wrapped(xp, fp, period)
        start, stop, below, above = call_constant(locate, x, xp)
        x0, x1, f0, f1 = read(xp, start), read(xp, stop), read(fp, start), read(fp, stop)
        width = x1 - x0
        y = f0 + (x - x0) / width * (f1 - f0)
        y = np.where((width == 0) | (x0 == -np.inf), f1, y)
        y = np.where(below, fp[0] if left is None else operand(left), y)
        y = np.where(above, fp[-1] if right is None else operand(right), y)
    return with_value(y, value)


@primitive(Kind.MULTILINEAR)
def convolution_window(x: Array, y: Array, *, start: int, size: int) -> Array:
    """`np.convolve(x, y)[start : start + size]`, at a cost in proportion to `size`."""
    long, short = (x, y) if len(x) >= len(y) else (y, x)
    if size >= len(long):
        return np.convolve(long, short)[start : start + size].copy()
    first, stop = start - len(short) + 1, start + size
    part = long[max(first, 0) : stop]
    if first < 0 or stop > len(long):
        part = np.pad(part, (max(-first, 0), max(stop - len(long), 0)))
    return np.convolve(part, short, "valid")


def _window(function: Function, x: Array, y: Array, mode: Any) -> dict[str, int]:
    """Which part of the full result `mode` asks for."""
    if x.ndim != 1 or y.ndim != 1 or not x.size or not y.size:
        raise ValueError(
            f"{function.__name__} needs non-empty 1-d arrays, not shapes {x.shape} and {y.shape}"
        )
    if mode not in ("valid", "same", "full"):  # NumPy has other spellings, and its own errors
        mode = ("valid", "same", "full")[len(function([1, 1], [1, 1], mode)) - 1]
    short, long = sorted([x.size, y.size])
    if mode == "full":
        return {"start": 0, "size": long + short - 1}
    if mode == "valid":
        return {"start": short - 1, "size": long - short + 1}
    mirrored = function is np.correlate and x.size < y.size
    return {"start": (short - 1 + mirrored) // 2, "size": long}


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    x, y = np.atleast_1d(asarray(a), asarray(v))
    return convolution_window(x, y, **_window(np.convolve, x, y, mode))


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Array:
    x, y = asarray(a), asarray(v)
    window = _window(np.correlate, x, y, mode)
    return convolution_window(x, conj(y[::-1]), **window)
