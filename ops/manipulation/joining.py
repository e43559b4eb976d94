"""Joining arrays and splitting them."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.backends import Array, Shape
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import asarray, cast, pack_scalars, stack
from tape.ops.dispatch import implements
from tape.ops.protocols.storing import check_cast, store


@primitive(Kind.LINEAR)
def concatenate(*arrays: Array, axis: int, bounds: Shape) -> Array:
    """`bounds` says where along `axis` each array starts, and where the last one ends."""
    return np.concatenate(arrays, axis)


def _parts(arrays: Any, verb: str, dtype: Any, casting: Any) -> list[Array]:
    parts = [asarray(a) for a in arrays]
    if not parts:
        raise ValueError(f"need at least one array to {verb}")
    if dtype is None:
        return parts
    for part in parts:
        check_cast(part.dtype, np.dtype(dtype), casting)
    return [cast(part, dtype) for part in parts]


@implements(np.stack)
def stack_(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    if axis == 0 and out is dtype is None and type(arrays) in (list, tuple):
        if (packed := pack_scalars(arrays)) is not None:
            return packed
    parts = _parts(arrays, "stack", dtype, casting)
    axis = axis and normalize_axis_index(axis, parts[0].ndim + 1)
    return store(out, stack(*parts, axis=axis), casting)


@implements(np.concatenate)
def concatenate_(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    parts = _parts(arrays, "concatenate", dtype, casting)
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    if not parts[0].ndim or any(part.ndim != parts[0].ndim for part in parts):
        raise ValueError(
            "all the input arrays must have the same number of dimensions, and at least one, "
            f"but they have {[part.ndim for part in parts]}"
        )
    axis = normalize_axis_index(axis, parts[0].ndim)
    bounds = (0, *itertools.accumulate(part.shape[axis] for part in parts))
    return store(out, concatenate(*parts, axis=axis, bounds=bounds), casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = [np.atleast_1d(asarray(a)) for a in tup]
    axis = 0 if parts and parts[0].ndim == 1 else 1
    return concatenate_(parts, axis, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    return concatenate_([np.atleast_2d(asarray(a)) for a in tup], 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate_([np.atleast_3d(asarray(a)) for a in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    parts = map(asarray, tup)
    return concatenate_([x if x.ndim > 1 else x.reshape(-1, 1) for x in parts], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return concatenate_([arr, values], axis)


@implements(np.block)
def block(arrays: Any) -> Array:
    depth, rank = _measure(arrays)
    rank = max(rank, depth)

    def join(item: Any, depth: int) -> Array:
        if depth:
            return concatenate_([join(part, depth - 1) for part in item], -depth)
        x = asarray(item)
        return x if x.ndim == rank else x[(None,) * (rank - x.ndim)]

    return join(arrays, depth) if depth else np.copy(asarray(arrays), "C")


def _measure(blocks: Any) -> tuple[int, int]:
    """How deeply the lists are nested, and the highest rank among the arrays in them."""
    if isinstance(blocks, tuple):
        raise TypeError("np.block arranges blocks by lists, but was given a tuple.")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    if not blocks:
        raise ValueError("A list of blocks cannot be empty")
    depths, ranks = zip(*map(_measure, blocks), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"List depths are mismatched: one list holds items of depths {depths}.")
    return depths[0] + 1, max(ranks)


def padded(x: Array, size: int, axis: int = 0) -> Array:
    """A copy of `x`, with zeros after it up to this size along `axis`."""
    shape = list(x.shape)
    shape[axis] = size - shape[axis]
    return np.concatenate([x, np.zeros(shape, x.dtype)], axis)


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The key that applies `item` to a non-negative `axis`."""
    return (slice(None),) * axis + (item,)


def _splitter(function: Any) -> None:
    @implements(function)
    def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
        x = asarray(ary)
        axis = normalize_axis_index(axis, x.ndim)
        runs = function(np.arange(x.shape[axis]), np.asarray(indices_or_sections))
        return [x[along(axis, slice(r[0], r[-1] + 1) if r.size else slice(0))] for r in runs]


_splitter(np.split)
_splitter(np.array_split)


def _fixed_splitter(function: Any, axis: int, least_rank: int) -> None:
    @implements(function)
    def split(ary: Any, indices_or_sections: Any) -> list[Array]:
        if (x := asarray(ary)).ndim < least_rank:
            raise ValueError(
                f"{function.__name__} only works on arrays of {least_rank} or more dimensions"
            )
        return np.split(x, indices_or_sections, min(axis, x.ndim - 1))


_fixed_splitter(np.vsplit, axis=0, least_rank=2)
_fixed_splitter(np.hsplit, axis=1, least_rank=1)
_fixed_splitter(np.dsplit, axis=2, least_rank=3)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    if not (x := asarray(x)).ndim:
        raise ValueError("Input array must be at least 1-d.")
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(x[along(axis, i)] for i in range(x.shape[axis]))
