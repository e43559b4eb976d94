"""Matrix kernels. They stay within NumPy's BLAS: SciPy ships another, and their threads fight."""

import importlib
from typing import Any

import numpy as np

from tape.backends.halves import FLOAT32, is_half
from tape.backends.host.copies import copy
from tape.backends.host.elementwise import keep, pooled
from tape.backends.host.memory import LARGE, empty, in_c_order
from tape.backends.protocol import Array, Kernel

_multiply = pooled(np.multiply)
_REAL = frozenset(map(np.dtype, "fd"))
_BLOCK = 64
_UPPER = ~np.tri(_BLOCK, k=-1, dtype=bool)


def matmul(x: Array, y: Array) -> Array:
    if type(x) is type(y) is np.ndarray and is_half(x.dtype) and x.dtype == y.dtype:
        dtype = np.matmul.resolve_dtypes((x.dtype, y.dtype, None))[-1]
        return matmul(x.astype(FLOAT32), y.astype(FLOAT32)).astype(dtype, copy=False)  # by BLAS
    if type(y) is np.ndarray and y.ndim == 2 and np.shape(x) == y.shape[:1] and _is_tall(y):
        return _weigh_rows(x, y)
    if np.ndim(x) == 2 == np.ndim(y) and x.shape[1] == 1 == len(y) and x.size * y.size >= LARGE:
        return _multiply(np.ascontiguousarray(x), np.ascontiguousarray(y))  # an outer product
    if not _large_matrices(x, y):
        return np.matmul(x, y)
    batch = max(x.shape[:-2], y.shape[:-2], key=len)
    if not all(
        a.shape[:-2] in ((), batch) and in_c_order(a.shape[:-2], a.strides[:-2]) for a in (x, y)
    ):
        return np.matmul(x, y)  # NumPy orders the result's axes as the operands have theirs
    return np.matmul(x, y, out=empty((*batch, x.shape[-2], y.shape[-1]), x.dtype))


def _is_tall(y: Array) -> bool:
    return bool(
        len(y) >= LARGE and y.shape[1] <= 64 and y.flags.c_contiguous and y.dtype.char in "fd"
    )


def _weigh_rows(weights: Array, y: Array) -> Array:
    """`weights @ y` by blocks of rows. OpenBLAS would give each thread a part of every row."""
    n = len(y) - len(y) % 128
    blocks = weights[:n].reshape(-1, 1, 128) @ y[:n].reshape(-1, 128, y.shape[1])
    return blocks.sum((0, 1)) + weights[n:] @ y[n:]


def _large_matrices(x: Array, y: Array) -> bool:
    return (
        type(x) is type(y) is np.ndarray
        and x.ndim > 1 < y.ndim
        and x.size + y.size >= LARGE
        and x.size * y.size > 0
        and x.shape[-1] == y.shape[-2]
        and x.dtype == y.dtype
        and x.dtype.isnative
    )


def solve_triangular(a: Array, b: Array, *, lower: bool) -> Array:
    if not np.diagonal(a, 0, -2, -1).all():
        raise np.linalg.LinAlgError("singular matrix")
    if (
        a.ndim == 2 == b.ndim
        and a.dtype == b.dtype
        and a.dtype in _REAL
        and b.size * len(a) >= LARGE
    ):
        x = copy(b, order="F" if b.strides[0] < b.strides[1] else "C")
        if len(a) == len(x) and _lapack().substitute(a, x, lower):
            return x
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = empty(batch + b.shape[-2:], np.result_type(a, b))
    x[...] = b
    _substitute(a, x, lower)
    return x


def _substitute(a: Array, x: Array, lower: bool) -> None:
    """By halves, which leaves nearly all the work to matrix products."""
    n = a.shape[-1]
    if n <= _BLOCK:
        # On an upper triangle LU finds nothing to pivot or eliminate, so it only substitutes.
        order = slice(None, None, -1 if lower else 1)
        upper = np.where(_UPPER[:n, :n], a[..., order, order], 0)
        if 2 * x.shape[-1] > n:  # a small block's inverse is as good, and far quicker to apply
            x[...] = np.linalg.inv(upper)[..., order, order].copy() @ x
        else:
            x[..., order, :] = np.linalg.solve(upper, x[..., order, :])
        return
    first, second = slice(n // 2), slice(n // 2, n)
    if not lower:
        first, second = second, first
    _substitute(a[..., first, first], x[..., first, :], lower)
    x[..., second, :] -= a[..., second, first] @ x[..., first, :]
    _substitute(a[..., second, second], x[..., second, :], lower)


def cholesky(a: Array) -> Array:
    if a.ndim == 2 and a.shape[0] == a.shape[1] and a.size >= LARGE and a.dtype == np.float64:
        low = np.ascontiguousarray(keep(a, np.tri(len(a), dtype=bool)))
        if _lapack().factorise(low):
            return low
    return np.linalg.cholesky(a)  # which also words the error


def _lapack() -> Any:
    return importlib.import_module("tape.backends.native.lapack")


KERNELS: dict[str, Kernel] = {
    "cholesky": cholesky,
    "matmul": matmul,
    "solve_triangular": solve_triangular,
}
