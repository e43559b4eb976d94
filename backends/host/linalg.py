"""Matrix kernels. They stay within NumPy's BLAS: SciPy ships another, and their threads fight."""

import numpy as np

from tape.backends.host.memory import LARGE, empty
from tape.backends.protocol import Array, Kernel

_BLOCK = 64


def matmul(x: Array, y: Array) -> Array:
    if not _large_matrices(x, y):
        return np.matmul(x, y)
    if x.shape[:-2] != y.shape[:-2] or x.ndim > 3:  # NumPy may order these axes its own way
        return np.matmul(x, y)
    return np.matmul(x, y, out=empty((*x.shape[:-1], y.shape[-1]), x.dtype))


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
    """Substitution by halves, which leaves nearly all the work to matrix products."""
    if not np.diagonal(a, 0, -2, -1).all():
        raise np.linalg.LinAlgError("singular matrix")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = empty(batch + b.shape[-2:], np.result_type(a, b))
    x[...] = b
    _substitute(a, x, lower)
    return x


def _substitute(a: Array, x: Array, lower: bool) -> None:
    n = a.shape[-1]
    if n <= _BLOCK:
        # On an upper triangle LU finds nothing to pivot or eliminate, so it only substitutes.
        order = slice(None, None, -1 if lower else 1)
        x[..., order, :] = np.linalg.solve(np.triu(a[..., order, order]), x[..., order, :])
        return
    first, second = slice(n // 2), slice(n // 2, n)
    if not lower:
        first, second = second, first
    _substitute(a[..., first, first], x[..., first, :], lower)
    x[..., second, :] -= a[..., second, first] @ x[..., first, :]
    _substitute(a[..., second, second], x[..., second, :], lower)


KERNELS: dict[str, Kernel] = {"matmul": matmul, "solve_triangular": solve_triangular}
