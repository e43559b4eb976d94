"""Large sums and extremes, as fused loops. Failing that, BLAS sums short axes faster than NumPy."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from tape.backends.halves import sum_in_float32
from tape.backends.host import fused_loops
from tape.backends.host.elementwise import rows_per_run
from tape.backends.host.memory import LARGE, empty, in_c_order
from tape.backends.host.terms import Term
from tape.backends.protocol import Array, DType, Kernel, Shape

_LONGEST_RUN = 256
"""Past this length NumPy sums a contiguous run pairwise, which is more accurate than BLAS, and
finds its extremes sooner than a fused loop."""


def sum_(x: Array, *, axis: Shape, keepdims: Any, dtype: Any) -> Array:
    if x.size < LARGE:
        return sum_in_float32(x, axis, dtype, keepdims)
    if (result := _fused_reduction(np.add, x, axis, keepdims, dtype)) is not None:
        return result
    if dtype is not None or not _suits_blas(x, axis):
        return sum_in_float32(x, axis, dtype, keepdims)
    first, last = axis[0], axis[-1] + 1
    before, run, after = map(math.prod, (x.shape[:first], x.shape[first:last], x.shape[last:]))
    if after == 1 and run > _LONGEST_RUN:
        return np.add.reduce(x, axis, keepdims=keepdims)
    out = empty(x.shape[:first] + (1,) * (len(axis) * keepdims) + x.shape[last:], x.dtype)
    if after == 1:
        np.matmul(x.reshape(before, run), np.ones(run, x.dtype), out=out.reshape(before))
        return out
    x = x.reshape(before, run, after)
    if after <= 32 and (rows := rows_per_run(run, after)):  # first over long runs of short rows
        x = np.add.reduce(x.reshape(before, run // rows, rows * after), 1).reshape(
            before, rows, after
        )
    if before > 1 and x[0].size < 64:
        np.add.reduce(x, 1, out=out.reshape(before, after))
    else:
        np.matmul(np.ones(x.shape[1], x.dtype), x, out=out.reshape(before, after))
    return out


def _extreme(ufunc: np.ufunc) -> Kernel:
    def kernel(x: Array, *, axis: Shape, keepdims: Any) -> Array:
        result = _fused_reduction(ufunc, x, axis, keepdims, None) if x.size >= LARGE else None
        return ufunc.reduce(x, axis, keepdims=keepdims) if result is None else result

    return kernel


def _fused_reduction(
    ufunc: np.ufunc, x: Array, axis: Shape, keepdims: Any, dtype: Any
) -> Array | None:
    fused, report, order = _strategy(ufunc, x.shape, x.strides, x.dtype, axis, dtype)
    result = None
    if fused is not None:
        result = fused((x.transpose(order) if order else x, None), None, report)
    if order and result is not None:
        result = result.transpose(np.argsort(order))
    return result if keepdims or result is None else result.squeeze(axis)[()]


@lru_cache(maxsize=1024)
def _strategy(
    ufunc: np.ufunc, shape: Shape, strides: Shape, given: DType, axis: Shape, dtype: Any
) -> tuple[fused_loops.FusedLoop | None, Kernel, Shape | None]:
    """How to reduce an array of this layout.

    Returns the fused loop if there is one, the same reduction in NumPy for reporting errors, and
    the order to which the axes must first be transposed, or None if they are in C order.
    """
    order = None
    if not in_c_order(shape, strides):  # NumPy lays the result out as it finds the input
        order = tuple(sorted(range(len(shape)), key=lambda k: -abs(strides[k])))
        shape, strides = [tuple([sizes[k] for k in order]) for sizes in (shape, strides)]
        axis = tuple(map(order.index, axis))
    fused = None
    numpy_is_fast = ufunc is not np.add and len(shape) - 1 in axis and shape[-1] > _LONGEST_RUN
    if axis and 0 not in strides and not numpy_is_fast:
        onto = tuple([1 if k in axis else n for k, n in enumerate(shape)])
        wanted = fused_loops.layout_of(given if dtype is None else dtype)
        fused = fused_loops.for_layouts(_as, onto, (shape, strides, given), wanted, by=ufunc)
    return fused, lambda x, _: ufunc.reduce(x, axis, dtype), order


def _as(x: Term, dtype: DType) -> Term:
    return Term(dtype, np.copy, (x,))


def _suits_blas(x: Array, axis: Shape) -> bool:
    adjacent = 0 < len(axis) < x.ndim and axis[-1] - axis[0] == len(axis) - 1
    return adjacent and x.dtype.char in "fd" and x.dtype.isnative and x.flags.c_contiguous


KERNELS: dict[str, Kernel] = {"max": _extreme(np.maximum), "min": _extreme(np.minimum), "sum": sum_}
