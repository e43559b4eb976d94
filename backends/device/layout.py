"""NumPy's answers about the layout of arrays that it does not hold."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tape.backends.protocol import Array, DType, Shape


class Place(NamedTuple):
    """A view of an array whose elements lie in C order. The strides and offset count bytes."""

    dtype: DType
    shape: Shape
    strides: Shape
    offset: int

    def of(self, whole: Array) -> Array:
        """This view of a NumPy array."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        memory = np.asarray(whole, order="C")
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    def viewed(self, view: Callable[[Array], Array]) -> tuple["Place", bool]:
        """Where a NumPy function that makes a view would find it, and whether that is writable."""
        phantom = _memoryless(self.shape, self.strides)
        seen = view(phantom)
        offset = self.offset + _address(seen) - _address(phantom) if seen.size else 0
        return Place(self.dtype, seen.shape, seen.strides, offset), seen.flags.writeable


@lru_cache(maxsize=4096)
def _memoryless(shape: Shape, strides: Shape) -> Array:
    """An array of elements of no size, which can have any strides and touch no memory."""
    return as_strided(np.empty(1, []), shape, strides)


def _address(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


@lru_cache(maxsize=4096)
def dense(dtype: DType, shape: Shape) -> Place:
    """The whole of an array."""
    strides, step = [], dtype.itemsize
    for n in reversed(shape):
        strides.append(step)
        step *= max(n, 1)
    return Place(dtype, shape, tuple(strides[::-1]), 0)


@lru_cache(maxsize=4096)
def contiguity(place: Place) -> tuple[bool, bool]:
    """Whether it is contiguous in C order, and in Fortran order."""
    steps = [(n, step) for n, step in zip(place.shape, place.strides, strict=True) if n != 1]

    def follow(axes: Sequence[tuple[int, int]]) -> bool:
        wanted = dense(place.dtype, tuple(n for n, _ in axes)).strides
        return 0 in place.shape or wanted == tuple(step for _, step in axes)

    return follow(steps), follow(steps[::-1])


@cache
def flags(c_contiguous: bool, f_contiguous: bool, writeable: bool) -> Any:
    """The flags of an array like that. They are shared, so must not be set."""
    array: Array = np.empty((2, 2, 2), order="F" if f_contiguous else "C")
    if c_contiguous == f_contiguous:
        array = np.empty(1) if c_contiguous else array[:, 0]
    array.flags.writeable = writeable
    return array.flags


def overlap(test: Callable[..., Any], a: Place, b: Place) -> bool:
    """`np.shares_memory` or `np.may_share_memory`, which read no element, for one buffer."""
    start = np.empty(1, np.uint8)
    return bool(test(*[_unreadable(start, place) for place in (a, b)]))


def _unreadable(start: Array, place: Place) -> Array:
    first = as_strided(start, (2,), (place.offset,))[1:]
    return as_strided(first, (*place.shape, place.dtype.itemsize), (*place.strides, 1))


def order_of(array: Array) -> Shape:
    """The axes of an array or a Place, from slowest to fastest."""
    strides = array.strides
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def inverse(order: Shape) -> Shape:
    return tuple([order.index(axis) for axis in range(len(order))])


@lru_cache(maxsize=4096)
def miniature(place: Place) -> Array:
    """Ones, with at most two along each axis, on which NumPy shows how it lays out a result."""
    shape, order = tuple([min(n, 2) for n in place.shape]), order_of(place)
    ones = np.ones([shape[axis] for axis in order], place.dtype).transpose(inverse(order))
    return np.broadcast_to(ones[(*[slice(None if s else 1) for s in place.strides], ...)], shape)


@lru_cache(maxsize=4096)
def copy_order(place: Place, order: Any) -> Shape | None:
    """The order of the axes in NumPy's `copy(order)`, unless that is C order."""
    if order in ("A", "a"):
        order = "F" if contiguity(place) == (False, True) else "C"
    return unless_c(np.empty_like(miniature(place), order=order))


@lru_cache(maxsize=4096)
def pointwise_order(*places: Place) -> Shape | None:
    """The order of the axes in the result of a ufunc, unless that is C order."""
    np.broadcast_shapes(*[place.shape for place in places])
    operands: list[Any] = [*map(miniature, places), None]
    dtypes: list[Any] = [None] * len(places) + [np.bool_]
    return unless_c(np.nditer(operands, ["zerosize_ok"], op_dtypes=dtypes).operands[-1])


def unless_c(array: Array) -> Shape | None:
    return None if array.flags.c_contiguous else order_of(array)
