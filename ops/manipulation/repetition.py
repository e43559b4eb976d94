"""Repeating elements and cycling through them."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tape.backends import Array, Shape
from tape.core.fast import shortcuts
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import as_ndarray, as_tensor, asarray, copy
from tape.ops.dispatch import call_constant, implements
from tape.ops.manipulation.selection import take
from tape.ops.manipulation.shape import as_shape, broadcast_arrays, broadcast_to, flat_or_along


@primitive(Kind.LINEAR)
def roll(x: Array, *, shifts: Shape, axis: Shape) -> Array:
    return np.roll(x, shifts, axis)


_roll = shortcuts.with_attrs(roll)


@implements(np.roll)
def roll_(a: Any, shift: Any, axis: Any = None) -> Array:
    x = as_ndarray(asarray(a))
    if axis is None:
        return roll_(x, shift, 0) if x.ndim == 1 else roll_(x.ravel(), shift, 0).reshape(x.shape)
    if type(shift) is int and type(axis) is int:
        return _roll(x, shifts=(shift,), axis=(normalize_axis_index(axis, x.ndim),))
    axes = normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    pairs = np.broadcast(np.asarray(shift), axes)
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    totals = dict.fromkeys(sorted(axes), 0)
    for steps, i in pairs:
        totals[i] += int(steps)
    return roll(x, shifts=tuple(totals.values()), axis=tuple(totals)) if axes else np.copy(x)


def _stretch(x: Array, outer: Shape, inner: Shape) -> Array:
    """Along each axis, `outer` copies of `x`, in which each element stands `inner` times.

    It broadcasts, so that the gradient is a sum over axes, which is faster than a scatter.
    """
    if min((*outer, *inner), default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    before, after, result = [], [], []
    for copies, n, times in zip(outer, x.shape, inner, strict=True):
        for old, new in ((1, copies), (n, n), (1, times)):
            if new != 1:
                before.append(old)
                after.append(new)
        result.append(copies * n * times)
    return copy(broadcast_to(x.reshape(before), shape=tuple(after)), order="C").reshape(result)


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    x, axis = flat_or_along(asarray(a), axis)
    if isinstance(repeats, int | np.integer):
        inner = tuple(int(repeats) if i == axis else 1 for i in range(x.ndim))
        return _stretch(x, (1,) * x.ndim, inner)
    return take(x, call_constant(np.repeat, np.arange(x.shape[axis]), repeats), axis)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    x, counts = as_ndarray(asarray(A)), as_shape(reps)
    if len(counts) > x.ndim:
        x = x[(None,) * (len(counts) - x.ndim)]
    if all(n == 1 for n in counts):
        return np.copy(x)
    return _stretch(x, (1,) * (x.ndim - len(counts)) + counts, (1,) * x.ndim)


def cycle(flat: Array, size: int) -> Array:
    """The first `size` elements of `flat` repeated without end. It may be a view."""
    if size > flat.size:
        flat = tile(flat, -(-size // flat.size))
    return flat if size == flat.size else flat[:size]


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Array:
    flat, shape = asarray(a).ravel(), as_shape(new_shape)
    if min(shape, default=0) < 0:
        raise ValueError("all elements of `new_shape` must be non-negative")
    if not flat.size:
        return np.zeros_like(flat, shape=shape)
    return cycle(flat, math.prod(shape)).reshape(shape).copy()


def _on_axis(x: Array, axis: int, rank: int) -> Array:
    return x.reshape([x.size if i == axis else 1 for i in range(rank)])


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [_on_axis(asarray(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    full = grids if sparse else broadcast_arrays(*grids)
    return tuple(as_tensor(grid, full).copy() if copy else grid for grid in full)


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Array, ...]:
    def line(sequence: Any) -> Array:
        if (x := asarray(sequence)).ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        if not x.size and not hasattr(sequence, "dtype"):
            return x.astype(np.intp)
        return np.flatnonzero(x) if x.dtype == bool else x

    return tuple(_on_axis(line(sequence), i, len(args)) for i, sequence in enumerate(args))
