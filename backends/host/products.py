"""`matmul`. What BLAS would run on one core, or far below its speed, goes to a driver of ours."""

import importlib
import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from tape.backends.halves import FLOAT32, is_half
from tape.backends.host.elementwise import pooled
from tape.backends.host.memory import LARGE, allocator, in_c_order
from tape.backends.host.sweeps import passes
from tape.backends.protocol import Array, DType, Kernel, Shape

_Method: TypeAlias = Callable[[Array, Array], Array]

_SHARE = 1 << 18  # the fewest multiplications that are worth a thread
_PANEL_BYTES = 1 << 16  # up to this size of `y`, BLAS's set-up and packing cost more than they gain
_MOST_PARTS = 16  # the same for any number of threads, so that a sum always rounds alike

_multiply = pooled(np.multiply)


def matmul(x: Array, y: Array) -> Array:
    if type(x) is not np.ndarray or type(y) is not np.ndarray or x.dtype != y.dtype:
        return np.matmul(x, y)
    return _method(x.dtype, x.shape, x.strides, y.shape, y.strides)(x, y)


@lru_cache(maxsize=4096)
def _method(dtype: DType, x: Shape, x_strides: Shape, y: Shape, y_strides: Shape) -> _Method:
    if is_half(dtype):
        return _in_float32
    if not x or len(y) < 2 or x[-1] != y[-2] or 0 in x + y or not dtype.isnative:
        return np.matmul
    if len(x) == 1:
        return _as_row if math.prod(y) >= 2 * _SHARE else np.matmul
    if len(x) == 2 == len(y) and x[1] == 1 and x[0] * y[1] >= LARGE:
        return _outer
    if max(math.prod(x), math.prod(y), math.prod(x[:-1]) * y[-1]) < LARGE // 2:
        return np.matmul
    try:
        stack = np.broadcast_shapes(x[:-2], y[:-2])
    except ValueError:
        return np.matmul
    if not (in_c_order(x[:-2], x_strides[:-2]) and in_c_order(y[:-2], y_strides[:-2])):
        return np.matmul  # which orders the result's axes as the operands have theirs
    new = allocator((*stack, x[-2], y[-1]), dtype)
    native = _native(dtype, stack, x, x_strides, y, y_strides)
    return native or (lambda x, y: np.matmul(x, y, new()))


def _in_float32(x: Array, y: Array) -> Array:
    dtype = np.matmul.resolve_dtypes((x.dtype, y.dtype, None))[-1]
    return matmul(x.astype(FLOAT32), y.astype(FLOAT32)).astype(dtype, copy=False)


def _as_row(x: Array, y: Array) -> Array:
    return matmul(x[None], y)[..., 0, :].copy("K")


def _outer(x: Array, y: Array) -> Array:
    return _multiply(np.ascontiguousarray(x), np.ascontiguousarray(y))


def _native(
    dtype: DType, stack: Shape, x: Shape, x_strides: Shape, y: Shape, y_strides: Shape
) -> _Method | None:
    (m, k), n, item, count = x[-2:], y[-1], dtype.itemsize, math.prod(stack)
    threads = count * (max(m, 4) * k * max(n, 4) + 512) // _SHARE
    by_terms = k >= 8 * max(m, n, 64) and m * n * item <= _PANEL_BYTES
    small = by_terms or k * n * item <= _PANEL_BYTES
    whole_steps = not any(stride % item for stride in x_strides + y_strides)
    if dtype.char not in "fd" or threads < 2 or not small or not whole_steps:
        return None
    if (n == 1 and k > 16) or (m == 1 and y_strides[-1] != item):
        return None  # rows are multiplied as vectors, and these have no length
    if count == 1 and (min(m, n) > 16 or (n < 8 if m == 1 else n > 64 or m * k * n < 8 * _SHARE)):
        return None  # one product is better left to BLAS, unless it is narrow and long
    drivers = importlib.import_module("tape.backends.native.drivers")  # heavy, so not before
    if (run := drivers.find("multiply")) is None:
        return None
    parts = max(min(_MOST_PARTS // count, k // 256 if by_terms else m // 96), 1)
    a, b = _steps(x, x_strides, len(stack), item), _steps(y, y_strides, len(stack), item)
    axes = [word for axis in [*zip(stack, a, b, strict=False)][::-1] for word in axis]
    words = item, threads, m, k, n, *a[-2:], *b[-2:], parts, by_terms, len(stack), *axes
    plan, sums = drivers.plan(words), by_terms and parts > 1
    new = allocator((*stack, parts, m, n) if sums else (*stack, m, n), dtype)

    def multiply(x: Array, y: Array) -> Array:
        out = new()
        if not passes(run(plan, (x, y, out)), np.matmul, (x, y)):
            return np.matmul(x, y)
        return np.add.reduce(out, -3) if sums else out

    return multiply


def _steps(shape: Shape, strides: Shape, stack_axes: int, item: int) -> list[int]:
    """In elements, along each axis of the stack and then of a matrix."""
    steps = [stride // item if n > 1 else 0 for n, stride in zip(shape, strides, strict=True)]
    return [0] * (stack_axes + 2 - len(shape)) + steps


KERNELS: dict[str, Kernel] = {"matmul": matmul}
