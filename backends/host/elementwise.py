"""Elementwise kernels for large arrays: results in pooled memory, and long inner loops.

NumPy pays a call for each run of elements that all operands step through evenly. How to lengthen
the runs depends only on the operands' layouts, so it is worked out once for each.
"""

import math
import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tape.backends.host import fused_loops
from tape.backends.host.memory import LARGE, empty, in_c_order
from tape.backends.host.terms import by_squaring, is_small_whole
from tape.backends.protocol import Array, DType, Kernel, Shape

SHORT_BUFFER = 1024
"""A run that is long enough to hide its call, and short enough to stay in the first cache."""


class _Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: DType

    def is_flat(self, shape: Shape) -> bool:
        """Whether the last two axes of `shape` are one even run for this operand."""
        if not any(step for step, n in zip(self.strides, self.shape, strict=True) if n > 1):
            return True
        return self.shape[-2:] == shape[-2:] and self.strides[-2] == self.strides[-1] * shape[-1]

    def is_row(self, shape: Shape) -> bool:
        return self.shape[-2:] in ((1, shape[-1]), shape[-1:])


def pooled(ufunc: np.ufunc) -> Kernel:
    """The kernel for a ufunc of one or two operands, whose large results use pooled memory."""

    def kernel(*operands: Array) -> Array:
        x, y = operands[0], operands[-1]
        first: Any = (x.shape, x.strides, x.dtype) if type(x) is np.ndarray else type(x)
        if len(operands) == 1:
            fused, strategy = _strategies(ufunc, first)
        else:
            second: Any = (y.shape, y.strides, y.dtype) if type(y) is np.ndarray else type(y)
            fused, strategy = _strategies(ufunc, first, second)
        if fused is not None and (out := fused(operands, None, ufunc)) is not None:
            return out
        if strategy is None:
            return ufunc(*operands)
        run, shape, dtype = strategy
        out = empty(shape, dtype)
        run(*operands, out=out)
        return out

    return kernel


_Strategy: TypeAlias = tuple[Callable[..., Any], Shape, DType]


@lru_cache(maxsize=4096)
def _strategies(
    ufunc: np.ufunc, *layouts: Any
) -> tuple[fused_loops.FusedLoop | None, _Strategy | None]:
    fused = fused_loops.for_layouts(ufunc, None, *layouts)
    return fused, None if fused else _numpy_strategy(ufunc, *layouts)


def _numpy_strategy(ufunc: np.ufunc, *layouts: Any) -> _Strategy | None:
    """How to compute a large result that NumPy would lay out in C order; otherwise None."""
    arrays = [_Layout(*x) for x in layouts if isinstance(x, tuple)]
    types = [x[2] if isinstance(x, tuple) else x for x in layouts]
    try:
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        dtypes = [
            t if t in (int, float, complex) and type(t) is type else np.dtype(t) for t in types
        ]
        dtype = ufunc.resolve_dtypes((*dtypes, None))[-1]
    except (TypeError, ValueError):
        return None  # the ufunc words these errors best
    if math.prod(shape) < LARGE or not all(in_c_order(x.shape, x.strides) for x in arrays):
        return None
    uneven = [x for x in arrays if len(shape) > 1 and not x.is_flat(shape)]
    if not uneven or shape[-1] >= SHORT_BUFFER or shape[-1] == 1:
        return ufunc, shape, dtype
    if ufunc is np.multiply and dtype.char in "fd" and _is_outer(arrays, shape, dtype):
        return _outer, shape, dtype
    rows = rows_per_run(*shape[-2:])
    if shape[-1] <= 32 and rows and all(x.is_row(shape) for x in uneven):
        return partial(_by_tiles, ufunc, rows), shape, dtype
    if shape[-1] <= 4:
        return partial(_by_columns, ufunc), shape, dtype
    worth_it = len(uneven) > 1 or math.prod(shape) >= 32 * LARGE
    return partial(_by_short_buffers, ufunc) if worth_it else ufunc, shape, dtype


@lru_cache(maxsize=256)
def rows_per_run(height: int, width: int) -> int:
    """How many rows of a matrix to treat as one, or 0 if no number is worth it."""
    most = min(SHORT_BUFFER // width, height // 8)
    return next((rows for rows in range(most, 7, -1) if height % rows == 0), 0)


def _is_outer(arrays: list[_Layout], shape: Shape, dtype: DType) -> bool:
    ends = {x.shape[-2:] for x in arrays if x.dtype == dtype}
    return ends == {(shape[-2], 1), (1, shape[-1])} and shape[-1] <= 128


def _outer(x: Array, y: Array, out: Array) -> None:
    np.einsum("...,...->...", x, y, out=out)  # its inner loop costs less to call than a ufunc's


def _by_tiles(ufunc: np.ufunc, rows: int, *operands: Array, out: Array) -> None:
    """Repeat the operands that are one row, so that a run spans `rows` rows."""
    height, width = out.shape[-2:]

    def widen(x: Array) -> Array:
        if not np.ndim(x):
            return x
        if x.shape[-2:] == (height, width):
            return x.reshape(*x.shape[:-2], height // rows, rows * width)
        row = x[..., :1, :] if x.ndim > 1 else x
        return np.tile(row, rows) if row.shape[-1] == width else row

    ufunc(*map(widen, operands), out=widen(out))


def _by_columns(ufunc: np.ufunc, *operands: Array, out: Array) -> None:
    """Loop over a very short last axis, so that runs go along the one before."""
    for i in range(out.shape[-1]):
        columns = [x[..., i % x.shape[-1]] if np.ndim(x) else x for x in operands]
        ufunc(*columns, out=out[..., i])


def _by_short_buffers(ufunc: np.ufunc, *operands: Array, out: Array) -> None:
    """NumPy joins short runs in buffers, which by default are too large for the first cache."""
    before = np.setbufsize(SHORT_BUFFER)  # local to this thread's context
    try:
        ufunc(*operands, out=out)
    finally:
        np.setbufsize(before)


_square, _power, _multiply = pooled(np.square), pooled(np.power), pooled(np.multiply)
_reciprocal = pooled(np.reciprocal)


def power(x: Array, y: Array) -> Array:
    if not is_small_whole(y) or x.dtype.char not in "fd" or (y != 2 and x.size < LARGE):
        return _power(x, y)
    fused = None if y == 2 else fused_loops.find(operator.pow, x, y)
    result = fused and fused((x, y), None, np.power)
    return by_squaring(x, y, _reciprocal, _square, _multiply) if result is None else result


@lru_cache(maxsize=16)
def _row(length: int, dtype: DType, value: float, spelling: str) -> Array:
    """A constant row. `spelling` is the value's repr, so that the cache tells 0.0 from -0.0."""
    return np.full(length, value, dtype)


def _with_row_for_scalar(ufunc: np.ufunc) -> Kernel:
    """NumPy's `maximum` and `minimum` use vector instructions only between two arrays."""
    kernel = pooled(ufunc)

    def extreme(x: Array, y: Array) -> Array:
        if type(y) in (int, float) and x.size >= LARGE and x.dtype.kind == "f" and x.shape[-1] > 32:
            y = _row(x.shape[-1], x.dtype, y, repr(y))
        return kernel(x, y)

    return extreme


def _keep(x: Array, mask: Array) -> Array:
    return np.where(mask, x, 0)


def keep(x: Array, mask: Array) -> Array:
    """`where(mask, x, 0)` without a branch: multiplying the bits by 0 or 1 clears NaN too."""
    if type(x) is not np.ndarray or max(x.size, np.size(mask)) < LARGE:
        return _keep(x, mask)
    if x.dtype.char not in "efd" or fused_loops.find(_keep, x, mask):
        return fused_loops.apply(_keep, x, mask)
    return _multiply(x.view(f"i{x.itemsize}"), mask).view(x.dtype)


def share(x: Array, kept: Array, ties: Array) -> Array:
    untied = type(ties) is np.ndarray and not np.count_nonzero(ties)
    return keep(x if untied else np.where(ties, 0.5 * x, x), kept)


def where(condition: Array, x: Array, y: Array) -> Array:
    if type(condition) is not np.ndarray or condition.size < LARGE:
        return np.where(condition, x, y)
    return fused_loops.apply(np.where, condition, x, y)


KERNELS: dict[str, Kernel] = {
    "keep": keep,
    "maximum": _with_row_for_scalar(np.maximum),
    "minimum": _with_row_for_scalar(np.minimum),
    "power": power,
    "share": share,
    "where": where,
}
