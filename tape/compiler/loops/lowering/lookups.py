"""Formulas that look values up in a sorted table, in time logarithmic in its length."""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.backends import Array
from tape.compiler.loops.lowering.formulas import NoFormula, formula, region, require
from tape.core.tensor import Tensor, wrap
from tape.ops.signal import signals

LOOKUPS = np.searchsorted, signals.locate, np.interp


def _tensor(x: Any) -> Array:
    """With no copy, since it is only read."""
    return x if isinstance(x, Tensor) else wrap(region().symbol(region().operand(np.asarray(x))))


@formula(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    """A bisection with a fixed number of steps. NaN comes after all numbers."""
    a, v = _tensor(a), _tensor(v)
    if np.result_type(a.dtype, v.dtype).kind == "c":
        raise NoFormula
    place = np.zeros_like(v, np.intp)[()]
    for bit in reversed(range(len(a).bit_length())):
        further = np.minimum(place + (1 << bit), len(a))
        there = a[further - 1 if sorter is None else _tensor(sorter)[further - 1]]
        if side == "right":
            passes = (there <= v) | (v != v)
        else:
            passes = (there < v) | ((v != v) & (there == there))
        place = np.where(passes, further, place)[()]
    return place


@formula(signals.locate)
def _locate(x: Any, xp: Any) -> tuple[Array, ...]:
    x, xp = _tensor(x), _tensor(xp)
    require(xp[0] <= xp[-1], "the knots of np.interp do not increase")
    start = np.clip(searchsorted(xp, x, "right") - 1, 0, max(len(xp) - 2, 0))
    return start, np.minimum(start + 1, len(xp) - 1), x < xp[0], x > xp[-1]


@formula(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any, right: Any, period: Any) -> Array:
    x, xp, fp = [
        z.astype(np.result_type(z.dtype, float), copy=False) for z in map(_tensor, (x, xp, fp))
    ]
    if period is not None:
        left, right, period = None, None, abs(period)
        x, (xp, fp) = x % period, signals.wrapped(xp, fp, period)
    start, stop, below, above = _locate(x, xp)
    y = (fp[stop] - fp[start]) / (xp[stop] - xp[start]) * (x - xp[start]) + fp[start]
    y = np.where(x == xp[stop], fp[stop], np.where(x == xp[start], fp[start], y))
    y = np.where(below, fp[0] if left is None else left, y)
    return np.where(above, fp[-1] if right is None else right, y)[()]
