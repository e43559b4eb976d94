"""The QR and LU factorisations."""

from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import asarray, inexact
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import call_constant, implements
from tape.ops.linalg.matrices import adjoint, check_matrices, diagonal_of, solve_triangular
from tape.ops.manipulation.joining import padded

_QRResult: Any = type(np.linalg.qr(np.empty((0, 0))))


@primitive(Kind.GENERAL, stacked=True)
def qr(a: Array) -> tuple[Array, ...]:
    """The reduced factors of tall or square matrices."""
    return tuple(np.linalg.qr(a))


@primitive(Kind.GENERAL, stacked=True)
def packed_lu(a: Array, value: Array) -> Array:
    """`value`, as a function of the `a` whose two LU factors it holds. No rows are exchanged."""
    return value.copy("K")


def unit_lower(packed: Array) -> Array:
    """The first of the two factors in `packed`."""
    m, k = packed.shape[-2], min(packed.shape[-2:])
    return np.where(np.tri(m, k, -1, bool), packed[..., :k], np.eye(m, k, dtype=packed.dtype))


def _reduced(a: Array) -> tuple[Array, Array]:
    m, n = a.shape[-2:]
    q, r = qr(a[..., :m] if m < n else a)
    return q, np.concatenate([r, adjoint(q) @ a[..., m:]], -1) if m < n else r


def _reflectors(a: Array, q: Array) -> Array:
    """Householder's vectors y below the diagonal, and their scales on it, as a function of `q`.

    The whole of Q is `I - y @ t @ y.H`, so they are the LU factors of `I - q`: see Ballard et al.,
    "Reconstructing Householder vectors from tall-skinny QR" (2014).
    """
    m, k = q.shape[-2:]
    difference = np.eye(m, k, dtype=q.dtype) - q
    y = unit_lower(call_constant(np.linalg.qr, a, "raw")[0].mT)
    upper = solve_triangular(y[..., :k, :], stop_gradient(difference)[..., :k, :], lower=True)
    return packed_lu(difference, np.where(np.tri(m, k, -1, bool), y, padded(upper, m, -2)))


@implements(np.linalg.qr)
def qr_(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    x = inexact(check_matrices(asarray(a)))
    q, r = _reduced(x)
    m, k = q.shape[-2:]
    if mode == "r":
        return r
    if mode == "reduced" or (mode == "complete" and m == k):
        return _QRResult(q, r)
    packed, r = _reflectors(x, q), padded(r, m, -2)
    if mode == "raw":
        below = np.concatenate([packed, r[..., k:]], -1)
        return np.where(np.tri(m, x.shape[-1], -1, bool), below, r).mT, diagonal_of(packed).copy()
    y = unit_lower(packed)
    weights = solve_triangular(adjoint(y[..., :k, :]), adjoint(y[..., k:, :]), lower=False)
    rest = np.eye(m, m - k, -k, q.dtype) - y @ (np.triu(packed[..., :k, :]) @ weights)
    return _QRResult(np.concatenate([q, rest], -1), r)
