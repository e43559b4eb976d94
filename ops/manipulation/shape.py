"""Views that rearrange axes."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tape.backends import Array, Shape
from tape.core.fast import shortcuts
from tape.core.mutation import storage
from tape.core.mutation.window import axis_order
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.table import ops
from tape.core.tensor import Tensor
from tape.ops.arrays import as_ndarray, asarray, fresh_copy, is_scalar
from tape.ops.dispatch import implements


@primitive(Kind.LINEAR, view=True)
def reshape(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


@primitive(Kind.LINEAR, view=True)
def transpose(x: Array, *, axes: Shape) -> Array:
    return x.transpose(axes)


@primitive(Kind.LINEAR, view=True)
def broadcast_to(x: Array, *, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


@primitive(Kind.LINEAR, view=True)
def diagonal(x: Array, *, offset: int) -> Array:
    """Of the last two axes."""
    return x.diagonal(offset, -2, -1)


_reshape, _transpose = shortcuts.with_attrs(reshape), shortcuts.with_attrs(transpose)


def as_shape(shape: Any) -> Shape:
    if type(shape) is tuple:
        return tuple(map(operator.index, shape))
    if isinstance(shape, int | np.integer) or getattr(shape, "ndim", 1) == 0:
        return (operator.index(shape),)
    return tuple(map(operator.index, shape))


def outline(x: Array) -> Array:
    """A plain array with the shape of `x` and no memory, on which NumPy can check arguments."""
    return np.broadcast_to(False, x.shape)


def order_of(x: Array) -> str:
    """The memory order that NumPy gives to a longer or shorter version of `x`."""
    return "F" if x.flags.fnc else "C"


def nearest_order(x: Array) -> str:
    """The memory order of `np.empty_like(x)`, to the nearer of "C" and "F"."""
    steps = [abs(step) for step, n in zip(x.strides, x.shape, strict=True) if n > 1]
    return "F" if len(steps) > 1 and steps == sorted(set(steps)) else "C"


def flat_or_along(x: Array, axis: Any) -> tuple[Array, int]:
    """The array and the non-negative axis that are meant, where None stands for all elements."""
    if axis is None or not x.ndim:
        x = x.reshape(-1)
    return x, normalize_axis_index(0 if axis is None else axis, x.ndim)


def _is_fortran(x: Array, order: Any) -> bool:
    order = str(order or "C").upper()
    if order not in ("C", "F", "A"):
        raise ValueError(f"order must be one of 'C', 'F' or 'A' (got {order!r})")
    return order == "F" or (order == "A" and bool(x.flags.fnc))


@implements(np.reshape)
def reshape_(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    x, shape = asarray(a), as_shape(shape)
    if order != "C" and _is_fortran(x, order):
        return reshape_(x.T, shape[::-1], copy=copy).T
    result = _reshape(fresh_copy(x, "C") if copy else x, shape=shape)
    if copy is False and x.size and not np.may_share_memory(result, x):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return result


@implements(np.ravel)
def ravel(a: Any, order: Any = "C") -> Array:
    x = asarray(a)
    if isinstance(x, Tensor):
        storage.of(x)  # closes any gaps between the examples of a vmap
    if order in ("K", "k"):
        x = _transpose(x, axes=axis_order(np.empty_like(x._array if isinstance(x, Tensor) else x)))
    elif _is_fortran(x, order):
        x = x.T
    return _reshape(x if x.flags.c_contiguous else ops.copy(x, order="C"), shape=(-1,))


@implements(np.transpose)
def transpose_(a: Any, axes: Any = None) -> Array:
    x = asarray(a)
    if axes is None:
        if not x.ndim:
            return x if is_scalar(x) else x[...]
        return _transpose(x, axes=tuple(range(x.ndim - 1, -1, -1)))
    return _transpose(x, axes=normalize_axis_tuple(as_shape(axes), x.ndim))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    x = asarray(a)
    axes = list(range(x.ndim))
    i, j = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    axes[i], axes[j] = j, i
    return _transpose(x, axes=tuple(axes))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Array:
    if (ndim := (x := asarray(x)).ndim) < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {ndim}")
    return _transpose(x, axes=(*range(ndim - 2), ndim - 1, ndim - 2))


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    x = asarray(a)
    sources, places = (normalize_axis_tuple(axes, x.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        raise ValueError("`source` and `destination` must have the same number of elements")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return _transpose(
        x, axes=tuple(moved[i] if i in moved else next(others) for i in range(x.ndim))
    )


@implements(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Array:
    x = asarray(a)
    np.rollaxis(outline(x), axis, start)
    axis, start = axis % x.ndim, start + x.ndim if start < 0 else start
    return moveaxis(x, axis, start - (axis < start))


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Array:
    x = asarray(a)
    return _reshape(x, shape=outline(x).squeeze(axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    x = as_ndarray(asarray(a))
    return _reshape(x, shape=np.expand_dims(outline(x), axis).shape)


@implements(np.broadcast_to)
def broadcast_to_(array: Any, shape: Any, subok: bool = False) -> Array:
    return broadcast_to(as_ndarray(asarray(array)), shape=as_shape(shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    # NumPy broadcasts None too, which callers pass for an option that was left out.
    arrays = [np.asarray(a) if a is None else as_ndarray(asarray(a)) for a in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    spread = [np.broadcast_to if a is None else broadcast_to for a in args]
    return tuple(
        x if x.shape == shape else f(x, shape=shape) for f, x in zip(spread, arrays, strict=True)
    )


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Array:
    x = asarray(m)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else None) for i in range(x.ndim))]


@implements(np.flipud)
def flipud(m: Any) -> Array:
    np.flipud(outline(x := asarray(m)))
    return x[::-1]


@implements(np.fliplr)
def fliplr(m: Any) -> Array:
    np.fliplr(outline(x := asarray(m)))
    return x[:, ::-1]


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Array:
    np.rot90(outline(x := asarray(m)), 0, axes)
    first, second = axes
    flipped = flip(x, [(), second, (first, second), first][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@implements(np.diagonal)
def diagonal_(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    x = asarray(a)
    outline(x).diagonal(offset, axis1, axis2)
    return diagonal(moveaxis(x, (axis1, axis2), (-2, -1)), offset=operator.index(offset))


def _at_least(function: Any) -> None:
    @implements(function)
    def at_least(*arys: Any) -> Any:
        arrays = [asarray(a) for a in arys]
        shapes = [function(outline(x)).shape for x in arrays]
        results = [
            x if x.shape == s else _reshape(x, shape=s) for x, s in zip(arrays, shapes, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)
