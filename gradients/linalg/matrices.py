from collections.abc import Sequence

import numpy as np

from tape.backends import Array
from tape.gradients.registry import joint_rule, rule
from tape.ops.linalg import matrices as ops
from tape.ops.linalg.matrices import adjoint
from tape.ops.math.elementwise import conj, share

_BLOCK = 128


@rule(ops.cholesky)
def cholesky(g: Array, out: Array) -> Array:
    return _cholesky_by_halves(g, conj(out))


def _cholesky_by_halves(g: Array, low: Array) -> Array:
    """The steps of a blocked factorisation in reverse, at a fifth of the closed form's cost.

    Both are from Murray, "Differentiation of the Cholesky decomposition" (2016).
    """
    n = low.shape[-1]
    if n <= _BLOCK:
        inverse = ops.solve_triangular(low, np.eye(n, dtype=low.dtype), lower=True)
        s = adjoint(inverse) @ _fold(adjoint(low) @ np.tril(g)) @ inverse
        return _fold(s + adjoint(s))
    k = n // 2
    low11, low21 = low[..., :k, :k], low[..., k:, :k]
    a22 = _cholesky_by_halves(g[..., k:, k:], low[..., k:, k:])
    a21 = _divide(g[..., k:, :k] - (a22 + adjoint(a22)) @ low21, low11)
    a11 = _cholesky_by_halves(g[..., :k, :k] - adjoint(a21) @ low21, low11)
    a = np.zeros_like(a21, shape=g.shape, order="C")
    a[..., :k, :k], a[..., k:, :k], a[..., k:, k:] = a11, a21, a22
    return a


def _fold(x: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    return share(x, np.tri(x.shape[-1], dtype=bool), np.eye(x.shape[-1], dtype=bool))


def _divide(x: Array, low: Array) -> Array:
    """`x @ inv(low)`."""
    return ops.solve_triangular(low.mT, x.mT, lower=False).mT


@joint_rule(ops.solve_triangular)
def solve_triangular(
    g: Array, needs: Sequence[bool], a: Array, out: Array, lower: bool
) -> tuple[Array, Array]:
    gb = ops.solve_triangular(a.mT, g, lower=not lower)
    triangle = np.tril if lower else np.triu
    return triangle(-gb @ out.mT) if needs[0] else None, gb


@joint_rule(ops.solve)
def solve(g: Array, needs: Sequence[bool], a: Array, out: Array) -> tuple[Array, Array]:
    gb = ops.solve(a.mT, g)
    return -gb @ out.mT if needs[0] else None, gb


@rule(ops.inv)
def inv(g: Array, out: Array) -> Array:
    return -(out.mT @ g @ out.mT)
