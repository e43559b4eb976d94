"""Matrices: their parts, factors and solves."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import asarray, cast, in_order
from tape.ops.dispatch import implements
from tape.ops.math.elementwise import conj, keep
from tape.ops.protocols.storing import store


@primitive(Kind.GENERAL, stacked=True)
def cholesky(a: Array) -> Array:
    return np.linalg.cholesky(a)


@primitive(Kind.GENERAL, stacked=True)
def solve_triangular(a: Array, b: Array, *, lower: bool) -> Array:
    """Solves `a @ x = b` for stacks of matrices, reading one triangle of `a`."""
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)


@primitive(Kind.GENERAL, stacked=True)
def solve(a: Array, b: Array) -> Array:
    """Solves `a @ x = b` for stacks of matrices."""
    return np.linalg.solve(a, b)


@primitive(Kind.GENERAL, stacked=True)
def inv(a: Array) -> Array:
    return np.linalg.inv(a)


def adjoint(x: Array) -> Array:
    return conj(x).mT


def check_matrices(x: Array, square: bool = False) -> Array:
    """`x`, unless `numpy.linalg` would refuse its shape."""
    if x.ndim < 2:
        raise np.linalg.LinAlgError(
            f"{x.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if square and x.shape[-1] != x.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return x


def diagonal_of(x: Array) -> Array:
    return x.diagonal(0, -2, -1)


def diagonal_matrix(x: Array) -> Array:
    """A stack of diagonal matrices from a stack of vectors."""
    return keep(x[..., None, :], np.eye(x.shape[-1], dtype=bool))


def symmetric_from(x: Array, lower: bool) -> Array:
    """The symmetric matrices that one triangle of `x` stands for."""
    below = np.tri(x.shape[-1], dtype=bool)
    return np.where(below if lower else below.T, x, x.mT)


def hermitian_from(x: Array, lower: bool) -> Array:
    """The Hermitian matrices that one triangle of `x` stands for. The diagonal counts as real."""
    if x.dtype.kind != "c":
        return symmetric_from(x, lower)
    below = np.tri(x.shape[-1], dtype=bool)
    whole = np.where(below if lower else below.T, x, adjoint(x))
    return np.where(below & below.T, x.real, whole)


def for_each_matrix(function: Callable[..., Any], *stacks: Array) -> Any:
    """A kernel for single matrices, run over stacks that broadcast. It may return a tuple."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in stacks))
    if not batch:
        return function(*stacks)
    if 0 in batch:  # a run on regular matrices shows the shapes and dtypes
        calls = [[np.eye(*x.shape[-2:], dtype=x.dtype) + 1 for x in stacks]]
    else:
        spread = [np.broadcast_to(x, batch + x.shape[-2:]) for x in stacks]
        calls = [[x[index] for x in spread] for index in np.ndindex(batch)]
    results = [function(*call) for call in calls]

    def join(items: Any) -> Array:
        return np.stack(items)[: math.prod(batch)].reshape(batch + items[0].shape)

    several = isinstance(results[0], tuple)
    return tuple(map(join, zip(*results, strict=True))) if several else join(results)


def by_columns(solver: Callable[[Array], Array], b: Array) -> Array:
    """What a solver for stacks of matrices makes of `b`, which may also be one vector."""
    return solver(b[:, None])[..., 0] if b.ndim == 1 else solver(b)


@implements(np.linalg.solve)
def solve_(a: Any, b: Any) -> Array:
    x = check_matrices(asarray(a), square=True)
    return by_columns(lambda columns: solve(x, columns), asarray(b))


@implements(np.linalg.inv)
def inv_(a: Any) -> Array:
    return inv(asarray(a))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    x, y = asarray(a), asarray(b)
    if axes is not None:
        x = np.moveaxis(x, axes, range(-len(axes), 0))
    shape = x.shape[y.ndim - x.ndim :]
    n = math.prod(shape)
    if x.size != n * n:
        raise np.linalg.LinAlgError(
            f"tensorsolve needs as many equations as unknowns, but a has shape {x.shape} and b "
            f"has {y.ndim} axes"
        )
    return solve_(x.reshape(n, n), y.ravel()).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Array:
    x = asarray(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return inv(x.reshape(math.prod(x.shape[ind:]), -1)).reshape(x.shape[ind:] + x.shape[:ind])


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Array:
    x, n = check_matrices(asarray(a), square=True), operator.index(n)
    if n == 0:
        identity = np.zeros_like(x)
        identity[...] = np.eye(x.shape[-1], dtype=bool)
        return identity
    base = result = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return result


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


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Array:
    return diag(asarray(v).ravel(), k)


@implements(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Array:
    return store(out, np.diagonal(asarray(a), offset, axis1, axis2).sum(-1, dtype))


@implements(np.linalg.trace)
def trace_of_stack(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.linalg.diagonal)
def diagonal_of_stack(x: Any, /, *, offset: int = 0) -> Array:
    return np.diagonal(asarray(x), offset, -2, -1)
