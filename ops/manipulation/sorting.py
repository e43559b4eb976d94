"""Sorting. Each gradient goes back to where its element came from; equal ones keep their order."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.backends import Array
from tape.core.tensor import is_inexact
from tape.ops.arrays import asarray, cast, in_order
from tape.ops.dispatch import call_constant, implements
from tape.ops.manipulation.shape import nearest_order
from tape.ops.protocols.methods import extend_tensor


def _along(a: Any, axis: Any) -> tuple[Array, int]:
    x = asarray(a)
    return (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def _rearranged(x: Array, origins: Array, axis: int) -> Array:
    return in_order(np.take_along_axis(x, origins, axis), nearest_order(x))


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Array:
    x, axis = _along(a, axis)
    if not is_inexact(x.dtype):
        return call_constant(np.sort, x, axis, kind, order, **options)
    np.sort(np.empty(0, x.dtype), 0, kind, order, **options)  # for NumPy's errors
    return _rearranged(x, np.argsort(x, axis, **{**options, "stable": True}), axis)


@implements(np.sort_complex)
def sort_complex(a: Any) -> Array:
    x = sort(a)
    return cast(x, np.sort_complex(np.empty(0, x.dtype)).dtype)


def _origins(x: Array, shuffled: Array, axis: int) -> Array:
    """Where along `axis` each element of `shuffled` is in `x`."""
    origins = np.empty(x.shape, np.intp)
    before, after = (np.argsort(array, axis, stable=True) for array in (x, shuffled))
    np.put_along_axis(origins, after, before, axis)
    return origins


@implements(np.partition)
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Array:
    x, axis = _along(a, axis)
    result = call_constant(np.partition, x, kth, axis, kind, order)
    if not is_inexact(x.dtype):
        return result
    # np.argpartition would be quicker, but it need not arrange each side as np.partition does.
    return _rearranged(x, call_constant(_origins, x, result, axis), axis)


@extend_tensor
class _InPlace:
    def sort(self: Any, axis: Any = -1, *args: Any, **options: Any) -> None:
        """As `ndarray.sort`."""
        self[...] = sort(self, operator.index(axis), *args, **options)

    def partition(self: Any, kth: Any, axis: Any = -1, *args: Any, **options: Any) -> None:
        """As `ndarray.partition`."""
        self[...] = partition(self, kth, operator.index(axis), *args, **options)
