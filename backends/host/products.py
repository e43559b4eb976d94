"""`matmul` on our threads: by our own kernel where BLAS is far below its speed, or else by BLAS."""

import importlib
import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from tape.backends.halves import FLOAT32, is_half
from tape.backends.host.elementwise import pooled
from tape.backends.host.fused_loops import has_run
from tape.backends.host.memory import LARGE, allocator, in_c_order
from tape.backends.protocol import Array, DType, Kernel, Shape

_Method: TypeAlias = Callable[[Array, Array], Array]

_THREAD_WORK = 1 << 18  # the fewest multiplications that are worth a thread
_MOST_PARTS = 16  # the same for any number of threads, so that a sum always rounds alike

_AS_IS, _TRANSPOSED = 111, 112  # as CBLAS numbers them

_multiply = pooled(np.multiply)


def matmul(x: Array, y: Array) -> Array:
    if type(x) is not np.ndarray or type(y) is not np.ndarray or x.dtype != y.dtype:
        return np.matmul(x, y)
    return _method(x.dtype, x.shape, x.strides, y.shape, y.strides)(x, y)


@lru_cache(maxsize=4096)
def _method(dtype: DType, x: Shape, x_strides: Shape, y: Shape, y_strides: Shape) -> _Method:
    if is_half(dtype):
        return _in_float32
    if not x or not y or x[-1] != y[-min(len(y), 2)] or 0 in x + y or not dtype.isnative:
        return np.matmul
    if len(y) == 1:
        is_threaded = math.prod(x[-2:]) >= (_THREAD_WORK if len(x) > 1 else LARGE)
        return _as_column if is_threaded and len(x) <= 2 else np.matmul
    if len(x) == 1:
        return _as_row if math.prod(y) >= _THREAD_WORK else np.matmul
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
    native = native or _by_blas(dtype, stack, x, x_strides, y, y_strides)
    return native or (lambda x, y: np.matmul(x, y, new()))


def _in_float32(x: Array, y: Array) -> Array:
    dtype = np.matmul.resolve_dtypes((x.dtype, y.dtype, None))[-1]
    return matmul(x.astype(FLOAT32), y.astype(FLOAT32)).astype(dtype, copy=False)


def _as_row(x: Array, y: Array) -> Array:
    return matmul(x[None], y)[..., 0, :].copy("K")


def _as_column(x: Array, y: Array) -> Array:
    if x.ndim == 1:
        return matmul(x[None], y[:, None])[0, 0]
    return matmul(x, y[:, None])[:, 0].copy()


def _outer(x: Array, y: Array) -> Array:
    return _multiply(np.ascontiguousarray(x), np.ascontiguousarray(y))


def _native(
    dtype: DType, stack: Shape, x: Shape, x_strides: Shape, y: Shape, y_strides: Shape
) -> _Method | None:
    (m, k), n, item, count = x[-2:], y[-1], dtype.itemsize, math.prod(stack)
    threads = count * (max(m, 4) * k * max(n, 4) + 512) // _THREAD_WORK
    whole_steps = not any(stride % item for stride in x_strides + y_strides)
    if dtype.char not in "fd" or threads < 2 or not whole_steps:
        return None
    if (n == 1 and k > 16) or (m == 1 and y_strides[-1] != item):
        return None  # rows are multiplied as vectors, and these have no length
    from tape.backends.native import drivers, product_sizes  # heavy, so not before

    by_terms = k >= 8 * max(m, n, 64) and m * n * item <= product_sizes.PANEL_BYTES
    is_small = by_terms or k * n * item <= product_sizes.PANEL_BYTES
    is_narrow_and_long = (
        n >= 8 if m == 1 else min(m, n) <= 16 and n <= 64 and m * k * n >= 8 * _THREAD_WORK
    )
    gains = (is_small and (count > 1 or is_narrow_and_long)) or (
        y_strides[-1] == item and product_sizes.gains_on_wide_vectors(m, k, n, item)
    )
    if not gains or (run := drivers.find("multiply")) is None:
        return None
    pieces = k // 256 if by_terms else m // product_sizes.FEWEST_ROWS
    parts = max(min(_MOST_PARTS // count, pieces), 1)
    a, b = _steps(x, x_strides, len(stack), item), _steps(y, y_strides, len(stack), item)
    words = item, threads, m, k, n, *a[-2:], *b[-2:], parts, by_terms, *_stack_words(stack, a, b)
    parameters, sums = drivers.pack(words), by_terms and parts > 1
    new = allocator((*stack, parts, m, n) if sums else (*stack, m, n), dtype)

    def multiply(x: Array, y: Array) -> Array:
        out = new()
        if not has_run(run(parameters, (x, y, out)), np.matmul, (x, y)):
            return np.matmul(x, y)
        return np.add.reduce(out, -3) if sums else out

    return multiply


def _by_blas(
    dtype: DType, stack: Shape, x: Shape, x_strides: Shape, y: Shape, y_strides: Shape
) -> _Method | None:
    """For products that would wake OpenBLAS's threads. See Note [BLAS on our threads]."""
    (m, k), n, item = x[-2:], y[-1], dtype.itemsize
    whole_steps = not any(stride % item for stride in x_strides + y_strides)
    is_threaded = m * k * n >= (LARGE if m == n == 1 else _THREAD_WORK)
    if dtype.char not in "fd" or not is_threaded or not whole_steps:
        return None
    a, b = _steps(x, x_strides, len(stack), item), _steps(y, y_strides, len(stack), item)
    left, right = _blas_form(m, k, *a[-2:]), _blas_form(k, n, *b[-2:])
    if not left or not right or max(m, k, n, *left, *right) >> 31:  # BLAS may count in 32 bits
        return None
    drivers = importlib.import_module("tape.backends.native.drivers")
    if not drivers.pool.runs_blas() or (run := drivers.find("multiply_by_blas")) is None:
        return None
    gemm = drivers.pool.blas_routines()["cblas_sgemm" if item == 4 else "cblas_dgemm"]
    parameters = drivers.pack([gemm, item, m, k, n, *left, *right, *_stack_words(stack, a, b)])
    new = allocator((*stack, m, n), dtype)

    def multiply(x: Array, y: Array) -> Array:
        out = new()
        ran = has_run(run(parameters, (x, y, out)), np.matmul, (x, y))
        return out if ran else np.matmul(x, y, out)

    return multiply


def _blas_form(rows: int, columns: int, down: int, across: int) -> tuple[int, int] | None:
    """CBLAS's flag for a matrix with these steps and its leading dimension, if BLAS can read it."""
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return _AS_IS, max(down, columns)
    if (down == 1 or rows == 1) and across >= rows:
        return _TRANSPOSED, across
    return None


def _stack_words(stack: Shape, a: list[int], b: list[int]) -> list[int]:
    """The number of axes, and from the fastest on, the length of each and both operands' steps."""
    axes = [*zip(stack, a, b, strict=False)]
    return [len(stack), *[word for axis in reversed(axes) for word in axis]]


def _steps(shape: Shape, strides: Shape, stack_axes: int, item: int) -> list[int]:
    """In elements, along each axis of the stack and then of a matrix."""
    steps = [stride // item if n > 1 else 0 for n, stride in zip(shape, strides, strict=True)]
    return [0] * (stack_axes + 2 - len(shape)) + steps


KERNELS: dict[str, Kernel] = {"matmul": matmul}
