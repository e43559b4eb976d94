"""Picking elements by position or by condition."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape.backends import Array, Shape
from tape.core.checks.callers import asked_by_poly1d
from tape.core.tensor import is_inexact
from tape.ops.arrays import asarray, cast, common_dtype, in_order
from tape.ops.dispatch import call_constant, implements
from tape.ops.manipulation.indexing import read
from tape.ops.manipulation.joining import along
from tape.ops.manipulation.shape import flat_or_along, order_of
from tape.ops.protocols.storing import store


def as_positions(indices: Any) -> Array:
    """Positions as `take` and `put` understand them: a boolean is 0 or 1, not a mask."""
    positions = asarray(indices)
    if positions.dtype.kind not in "biu" and hasattr(indices, "dtype"):
        raise TypeError(
            f"Cannot cast array data from {positions.dtype!r} to {np.dtype(np.intp)!r} according "
            "to the rule 'same_kind'"
        )
    return cast(positions, np.intp)[...]


def confine(positions: Array, size: int, mode: Any) -> Array:
    """Positions on an axis of this size, after `mode` has dealt with those that lie outside it."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if mode == "raise" or not size:
        return positions
    return (positions % size if mode == "wrap" else np.clip(positions, 0, size - 1))[...]


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Array:
    x, axis = flat_or_along(asarray(a), axis)
    positions = confine(as_positions(indices), x.shape[axis], mode)
    return store(out, in_order(read(x, along(axis, positions)), "C"))


def key_along_axis(shape: Shape, indices: Array, axis: int) -> tuple[Array, ...]:
    """The key that applies each row of `indices` along `axis` to the matching row of an array."""
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grids = np.indices((*shape[:axis], 1, *shape[axis + 1 :]), sparse=True)
    return (*grids[:axis], indices, *grids[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    x, axis = flat_or_along(asarray(arr), axis)
    return read(x, key_along_axis(x.shape, asarray(indices), axis))


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Array:
    if (mask := asarray(condition)).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.flatnonzero(mask), axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Array:
    return take(arr, np.flatnonzero(asarray(condition)))


@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Array:
    if isinstance(choices, list | tuple):
        table = np.stack(np.broadcast_arrays(*common_dtype(choices)))
    else:
        table = asarray(choices)
    rows = call_constant(np.choose, asarray(a), np.arange(len(table)), mode=mode)[...]
    np.broadcast_shapes(rows.shape, table.shape[1:])
    key = (rows, *np.indices(table.shape[1:], sparse=True))
    return store(out, in_order(read(table, key), "C"))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if not len(condlist):
        raise ValueError("select with an empty condition list is not possible")
    *choices, result = common_dtype([*choicelist, default])
    for i in reversed(range(len(choices))):
        if (condition := asarray(condlist[i])).dtype != bool:
            raise TypeError(f"invalid entry {i} in condlist: should be boolean ndarray")
        result = np.where(condition, choices[i], result)
    return in_order(result, "C")


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    x, axis = flat_or_along(asarray(arr), axis)
    kept = call_constant(np.delete, np.arange(x.shape[axis]), obj)
    return in_order(read(x, along(axis, kept)), order_of(x))


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    x, axis = flat_or_along(asarray(arr), axis)
    new = cast(asarray(values), x.dtype)
    old_places, new_places = _numbered(x.shape, 0), _numbered(new.shape, x.size)
    places = call_constant(np.insert, old_places, obj, new_places, axis)
    return in_order(read(np.concatenate([x, new], axis=None), places), order_of(x))


def _numbered(shape: Shape, first: int) -> Array:
    return np.arange(first, first + math.prod(shape)).reshape(shape)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    x, trim = asarray(filt), trim.lower()
    if trim not in ("fb", "bf", "f", "b"):
        raise ValueError(f"unexpected character(s) in `trim`: {trim!r}")
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, "axis")
    if not axes or (is_inexact(x.dtype) and x.size and asked_by_poly1d()):
        return filt  # see Note [Zero coefficients]
    key, places = [slice(None)] * x.ndim, np.nonzero(x)
    for i in axes:
        if places[i].size:
            start, stop = int(places[i].min()), int(places[i].max()) + 1
            key[i] = slice(start if "f" in trim else None, stop if "b" in trim else None)
        else:
            key[i] = slice(0)
    return filt[key[0]] if x.ndim == 1 else x[tuple(key)]
