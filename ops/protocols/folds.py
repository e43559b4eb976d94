"""The methods of ufuncs: `reduce`, `accumulate`, `reduceat` and `at`.

An associative ufunc takes a few ops, or a few for each halving. The others go step by step along
the axis, as their meaning demands. Indices shape the computation, so their values are read.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.backends import Array, Shape
from tape.core.mutation.window import fill
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.tensor import is_inexact
from tape.ops.arrays import asarray, cast, in_order
from tape.ops.dispatch import call_constant
from tape.ops.linalg.norms import scaled_norm
from tape.ops.manipulation.indexing import read, split_key, write
from tape.ops.manipulation.shape import order_of
from tape.ops.math import reductions
from tape.ops.math.elementwise import keep
from tape.ops.math.nan_reductions import nanmax, nanmin
from tape.ops.math.scans import scan
from tape.ops.math.stable import gap, logsumexp

_UNSET: Any = object()


def _log_sum(x: Array, axes: Shape) -> Array:
    return reductions.reduce(logsumexp, x, axes, False)


def _length(x: Array, axes: Shape) -> Array:
    """`hypot.reduce` as one norm. Folded in pairs, two zeros would make a spurious kink."""
    with np.errstate(all="ignore"):
        finite = scaled_norm(x, axes)
    infinite = np.isinf(x)  # which outweighs the rest, NaN included
    return np.where(np.any(infinite, axes), np.sum(keep(np.abs(x), infinite), axes), finite)[()]


_REORDERABLE: dict[np.ufunc, Callable[[Array, Shape], Array]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: functools.partial(reductions.reduce, nanmax, keepdims=False),
    np.fmin: functools.partial(reductions.reduce, nanmin, keepdims=False),
    np.hypot: _length,
    np.logaddexp: _log_sum,
    np.logaddexp2: lambda x, axes: _log_sum(x * math.log(2), axes) / math.log(2),
}


def _miniature(x: Array) -> Array:
    """A stand-in for `x`, on which NumPy raises the same errors and picks the same dtype."""
    return np.ones([min(n, 1) for n in x.shape], x.dtype)


def reduce(
    ufunc: np.ufunc,
    x: Array,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: Any = False,
    initial: Any = _UNSET,
    where: Any = True,
) -> Array:
    method = ufunc.reduce
    start = {} if initial is _UNSET else {"initial": initial}
    unseeded = initial is _UNSET or initial is None
    mask: Any = True if where is True else np.ones((), asarray(where).dtype)
    trial = method(_miniature(x), axis, dtype, where=mask, **start if unseeded else {"initial": 1})
    if not is_inexact(trial.dtype) or (unseeded and not x.size):
        return call_constant(method, x, axis, dtype, keepdims=keepdims, where=where, **start)
    x, axes = cast(x, trial.dtype), reductions.axes_of(x, axis)
    initial = None if unseeded else cast(asarray(initial), x.dtype)[()]
    mask = None if where is True else np.broadcast_to(asarray(where), x.shape)
    if not x.size:
        total = np.sum(x, axes) + initial
    elif ufunc in _REORDERABLE:
        if mask is not None:
            x = np.where(mask, x, initial if ufunc.identity is None else ufunc.identity)
        total = _REORDERABLE[ufunc](x, axes)
        total = total if initial is None else ufunc(initial, total)
    else:
        x, mask = (v if v is None else _to_front(v, axes) for v in (x, mask))
        total = _left_fold(ufunc, x, initial, mask)
    return np.expand_dims(total, axes) if keepdims and axes else total


def _to_front(x: Array, axes: Shape) -> Array:
    return np.moveaxis(x, axes[0], 0) if axes else x[None]


def _left_fold(ufunc: np.ufunc, x: Array, initial: Array | None, mask: Array | None) -> Array:
    """Reduce the first axis from left to right."""
    total, x = (x[0], x[1:]) if initial is None else (initial, x)
    if ufunc is np.subtract:
        return total - np.sum(x, 0, where=True if mask is None else mask)
    if mask is None:
        return functools.reduce(ufunc, x, np.positive(total))
    with np.errstate(all="ignore"):  # NumPy does not compute the steps that it skips
        for row, wanted in zip(x, mask, strict=True):
            total = np.where(wanted, ufunc(total, row), total)
    return total[()]


def accumulate(ufunc: np.ufunc, x: Array, axis: Any = 0, dtype: Any = None) -> Array:
    trial = ufunc.accumulate(_miniature(x), axis, dtype)
    if not is_inexact(trial.dtype) or not x.size:
        return call_constant(ufunc.accumulate, x, axis, dtype)
    x, (axis,) = cast(x, trial.dtype), reductions.axes_of(x, axis)
    if ufunc in (np.add, np.multiply):
        return np.cumsum(x, axis) if ufunc is np.add else np.cumprod(x, axis)
    rows = np.moveaxis(x, axis, 0)
    if ufunc is np.subtract:
        totals = np.cumsum(np.concatenate([rows[:1], -rows[1:]]), 0)
    elif ufunc in (np.maximum, np.minimum, np.fmax, np.fmin):
        totals = _running_extreme(ufunc, rows)
    elif ufunc in _REORDERABLE and len(rows) > 1:
        totals = scan(ufunc, rows)
    else:
        steps = [rows[0]]
        for row in rows[1:]:
            steps.append(ufunc(steps[-1], row))
        totals = np.stack(steps)
    return in_order(np.moveaxis(totals, 0, axis), order_of(x))


@primitive(Kind.CONSTANT)
def record_holders(x: Array, *, axis: int, ufunc: np.ufunc) -> Array:
    """The position at which each running extreme first appeared."""
    best = np.moveaxis(ufunc.accumulate(x, axis), axis, -1)
    before = np.roll(best, 1, -1)
    new = (best != before) & ~(np.isnan(best) & np.isnan(before))
    return np.moveaxis(np.maximum.accumulate(new * np.arange(x.shape[axis]), -1), -1, axis)


def _running_extreme(ufunc: np.ufunc, x: Array) -> Array:
    """Each result is the mean of the elements that tie for it, so that they share as in `max`."""
    holders = record_holders(x, axis=0, ufunc=ufunc)

    def since_holder(terms: Array) -> Array:
        sums = np.cumsum(terms, 0)
        return sums - np.take_along_axis(sums, holders, 0)

    best = np.take_along_axis(x, holders, 0)
    positions = np.arange(len(x)).reshape((-1, *[1] * (x.ndim - 1)))
    tied = (x == best) & (holders != positions)
    ties = since_holder(tied)
    lead = keep(since_holder(keep(gap(best, x), tied)), ties > 0)  # zero, but for its derivative
    return best - cast(lead / (ties + 1), x.dtype)


def _by_length(starts: Array, lengths: Array) -> Iterator[tuple[Array, Array]]:
    """For each length, which segments have it, and their positions with a column for each."""
    for length in np.unique(lengths):
        chosen = np.flatnonzero(lengths == length)
        yield chosen, starts[chosen] + np.arange(length)[:, None]


def reduceat(ufunc: np.ufunc, x: Array, indices: Any, axis: Any = 0, dtype: Any = None) -> Array:
    if x.ndim and x.size and np.size(indices):
        axis = normalize_axis_index(axis, x.ndim)
        trial = ufunc.reduceat(np.empty((x.shape[axis], 0), x.dtype), indices, 0, dtype)
        if is_inexact(trial.dtype):
            rows = np.moveaxis(cast(x, trial.dtype), axis, 0)
            totals = _segments(ufunc, rows, np.asarray(indices, np.intp))
            return in_order(np.moveaxis(totals, 0, axis), "C")
    return call_constant(ufunc.reduceat, x, indices, axis, dtype)


def _segments(ufunc: np.ufunc, x: Array, starts: Array) -> Array:
    totals = np.empty_like(x, shape=(len(starts), *x.shape[1:]))
    for chosen, positions in _by_length(starts, np.maximum(np.diff(starts, append=len(x)), 1)):
        totals[chosen] = x[positions[0]] if len(positions) == 1 else ufunc.reduce(x[positions])
    return totals


def at(ufunc: np.ufunc, a: Array, key: Any, *b: Any) -> None:
    """`ufunc.at` on floats. The elements that are named equally often are updated together."""
    values = [asarray(y) for y in b]
    ufunc.resolve_dtypes((a.dtype, *[y.dtype for y in values], None))  # raises if there is no loop
    key, indices = split_key(key)
    key = fill(key, [np.asarray(index) for index in indices])
    steps = np.cumprod([1, *a.shape[:0:-1]])[::-1]
    places = np.zeros(np.broadcast_to(False, a.shape)[key].shape, np.intp)
    for grid, step in zip(np.indices(a.shape, sparse=True), steps, strict=False):
        places += np.broadcast_to(grid, a.shape)[key] * step
    order = np.argsort(places, axis=None, kind="stable")
    targets, starts, counts = np.unique(places.flat[order], return_index=True, return_counts=True)
    operands = [np.ravel(np.broadcast_to(y, places.shape)) for y in values]
    a = a if a.ndim else a[None]
    for chosen, positions in _by_length(starts, counts):
        place = np.unravel_index(targets[chosen], a.shape)
        value, rows = read(a, place), [read(y, order[positions]) for y in operands]
        if ufunc in _REORDERABLE:
            value = ufunc.reduce(np.concatenate([value[None], *rows]))
        else:
            for turn in range(len(positions)):
                value = cast(ufunc(value, *[y[turn] for y in rows]), a.dtype)
        write(a, place, value)
