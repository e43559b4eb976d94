"""Running products, and the array API's names for running sums and products."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.backends import Array
from tape.backends.halves import in_float32
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.tensor import is_inexact
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function, implements
from tape.ops.manipulation.shape import flat_or_along
from tape.ops.protocols.storing import store
from tape.ops.values import with_value


@primitive(Kind.CONSTANT)
def running_product(x: Array, *, axis: int) -> Array:
    return in_float32(np.cumprod, x, axis)


def scan(combine: Function, x: Array) -> Array:
    """Accumulate the first axis with an associative function, in O(n) work and O(log n) ops.

    It never undoes a step, so a product's derivatives of any order are exact at zeros, and a NaN
    that comes after the results in use is discarded with the rest. It may return `x` itself.
    """
    n = len(x)
    if n < 2:
        return x
    odd = scan(combine, combine(x[0:-1:2], x[1::2]))
    even = np.concatenate([x[:1], combine(odd[: (n - 1) // 2], x[2::2])])
    woven = np.stack([even[: n // 2], odd], 1).reshape(n - n % 2, *x.shape[1:])
    return np.concatenate([woven, even[-1:]]) if n % 2 else woven


@implements(np.cumprod)
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    x, axis = flat_or_along(cast(asarray(a), dtype), axis)
    result = running_product(x, axis=axis)
    if is_inexact(x.dtype):
        with np.errstate(all="ignore"):
            formula = scan(operator.mul, x.swapaxes(0, axis)).swapaxes(0, axis)
        result = with_value(formula, result)
    return store(out, cast(result, dtype))


def _cumulative(function: Function, running: Function, identity: int) -> None:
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
        result = running(x, axis, dtype)
        if include_initial:
            start = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), identity, result.dtype)
            result = np.concatenate([start, result], axis)
        return store(out, result)


_cumulative(np.cumulative_sum, np.cumsum, 0)
_cumulative(np.cumulative_prod, np.cumprod, 1)
