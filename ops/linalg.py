"""Matrices: their parts, factors and solves."""

from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import asarray, cast, in_order, into
from tape.ops.dispatch import implements
from tape.ops.elementwise import conj, keep


@primitive(Kind.GENERAL, stacked=True)
def cholesky(a: Array) -> Array:
    return np.linalg.cholesky(a)


@primitive(Kind.GENERAL, stacked=True)
def solve_triangular(a: Array, b: Array, *, lower: bool) -> Array:
    """Solves `a @ x = b` for stacks of matrices, reading one triangle of `a`."""
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)


def adjoint(x: Array) -> Array:
    return conj(x).mT


@implements(np.linalg.cholesky)
def cholesky_(a: Any, /, *, upper: bool = False) -> Array:
    x = asarray(a)
    return in_order(cholesky(x.mT).mT, "C") if upper and x.ndim > 1 else cholesky(x)


def _lower_mask(x: Array, k: int) -> Array:
    return np.tri(x.shape[-2:][0], x.shape[-1], k, bool)


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Array:
    x = asarray(m)
    return cast(keep(x, _lower_mask(x, k)), x.dtype)


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Array:
    x = asarray(m)
    return cast(keep(x, ~_lower_mask(x, k - 1)), x.dtype)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Array:
    x = asarray(v)
    if x.ndim == 2:
        return x.diagonal(k)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    n = len(x) + abs(k)
    result = np.zeros_like(x, shape=(n, n))
    result.reshape(-1)[max(k, -k * n) :: n + 1][: len(x)] = x
    return result


@implements(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Array:
    return into(out, np.diagonal(asarray(a), offset, axis1, axis2).sum(-1, dtype), "unsafe")
