"""Running products, and the array API's names for running sums and products."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.backends import Array
from tape.backends.halves import in_float32
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.tensor import is_inexact
from tape.ops.arrays import asarray, cast, into
from tape.ops.dispatch import Function, implements
from tape.ops.values import with_value


@primitive(Kind.CONSTANT)
def running_product(x: Array, *, axis: int) -> Array:
    return in_float32(np.cumprod, x, axis)


def _multiply_in_pairs(x: Array) -> Array:
    """The running product down the first axis, in O(n) work and O(log n) ops.

    It only multiplies, so its derivatives of any order are exact at zeros, and a NaN that comes
    after the products in use is discarded with the rest.
    """
    n = len(x)
    if n < 2:
        return x
    odd = _multiply_in_pairs(x[0:-1:2] * x[1::2])
    even = np.concatenate([x[:1], odd[: (n - 1) // 2] * x[2::2]])
    woven = np.stack([even[: n // 2], odd], 1).reshape(n - n % 2, *x.shape[1:])
    return np.concatenate([woven, even[-1:]]) if n % 2 else woven


@implements(np.cumprod)
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    x = cast(asarray(a), dtype)
    if axis is None or not x.ndim:
        x = x.ravel()
    axis = normalize_axis_index(axis or 0, x.ndim)
    result = running_product(x, axis=axis)
    if is_inexact(x.dtype):
        with np.errstate(all="ignore"):
            formula = _multiply_in_pairs(x.swapaxes(0, axis)).swapaxes(0, axis)
        result = with_value(formula, result)
    return into(out, cast(result, dtype), "unsafe")


def _cumulative(function: Function, scan: Function, identity: int) -> None:
    @implements(function)
    def cumulative(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Array:
        x = np.atleast_1d(asarray(x))
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        axis = normalize_axis_index(axis or 0, x.ndim)
        result = scan(x, axis, dtype)
        if include_initial:
            start = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), identity, result.dtype)
            result = np.concatenate([start, result], axis)
        return into(out, result, "unsafe")


_cumulative(np.cumulative_sum, np.cumsum, 0)
_cumulative(np.cumulative_prod, np.cumprod, 1)
