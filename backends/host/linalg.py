"""Triangular kernels. They keep to NumPy's BLAS: SciPy ships another, and their threads fight."""

import importlib
from typing import Any

import numpy as np

from tape.backends.host.copies import copy
from tape.backends.host.elementwise import keep
from tape.backends.host.memory import LARGE, empty
from tape.backends.protocol import Array, Kernel

_REAL = frozenset(map(np.dtype, "fd"))
_BLOCK = 64
_UPPER = ~np.tri(_BLOCK, k=-1, dtype=bool)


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
    "solve_triangular": solve_triangular,
}
