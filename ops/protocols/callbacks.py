"""NumPy's functions that run the caller's Python code and collect what it gives.

That code may close over tracked values, so the results can be Tensors though no argument is one.
"""

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.backends import Array, Shape
from tape.ops.arrays import as_ndarray, as_tensor, asarray, cast, is_scalar
from tape.ops.dispatch import holds_tensor, implements
from tape.ops.manipulation.indexing import read, write


def collect(results: list[Array], shape: Shape, dtype: Any = None) -> Array:
    """An array with one of `results` at each index of `shape`, by default in the first's dtype."""
    first = results[0]
    if any(result.shape != first.shape for result in results):
        results = [np.broadcast_to(result, first.shape) for result in results]
    stacked = cast(asarray(results), first.dtype if dtype is None else dtype)
    return stacked.reshape(shape + first.shape)


def snapshot(value: Any) -> Array:
    """`value` as it is now: the code that gave it may write to it before its next result."""
    x = asarray(value)
    return x if is_scalar(x) else x.copy() if x.ndim else x[()]


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Array:
    x = asarray(arr)
    axis = normalize_axis_index(axis, x.ndim)
    lines = np.moveaxis(x, axis, -1)
    others = lines.shape[:-1]
    if 0 in others:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = [snapshot(func1d(lines[(*i, ...)], *args, **kwargs)) for i in np.ndindex(others)]
    y = collect(results, others)
    added = range(len(others), y.ndim)
    return y.transpose([*range(axis), *added, *range(axis, len(others))])


@implements(np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Array:
    x = asarray(a)
    rank = x.ndim
    for axis in np.ravel(axes).tolist():
        x = func(x, axis := axis + rank if axis < 0 else axis)
        if x.ndim == rank - 1:
            x = np.expand_dims(x, axis)
        elif x.ndim != rank:
            raise ValueError("function is not returning an array of the correct shape")
    return x


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    x = as_ndarray(asarray(x))
    conditions = cast(asarray(condlist), bool)
    listed = isinstance(condlist, list | tuple) and all(map(_is_array, condlist[:1]))
    if conditions.ndim < 1 + bool(x.ndim) and not listed:
        conditions = conditions[None]
    masks, given = list(conditions), len(conditions)
    if len(funclist) == given + 1:
        masks.append(~conditions.any(axis=0))
    elif len(funclist) != given:
        raise ValueError(
            f"with {given} condition(s), either {given} or {given + 1} functions are expected"
        )
    y = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if callable(piece):
            if not (inside := read(x, mask)).size:
                continue
            piece = piece(inside, *args, **kw)
        y = as_tensor(y, (mask, piece)) if holds_tensor((mask, piece)) else y
        write(y, mask, piece)
    return y


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and not is_scalar(value)


def first_items(iterable: Any, count: int) -> list[Any]:
    """All of them, if `count` is negative."""
    return list(iterable if count < 0 else itertools.islice(iterable, count))


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Array:
    items, dtype = first_items(iter, count), np.dtype(dtype)
    if not holds_tensor(items):
        return as_tensor(np.fromiter(items, dtype, count))
    if len(items) < count:
        raise ValueError(
            f"iterator too short: Expected {count} but it had only {len(items)} items."
        )
    if (y := cast(asarray(items), dtype.base)).shape[1:] != dtype.shape:
        raise ValueError("setting an array element with a sequence.")
    return y
