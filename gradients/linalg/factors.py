from collections.abc import Sequence

import numpy as np

from tape.backends import Array
from tape.errors import NoGradientError
from tape.gradients.registry import joint_rule
from tape.ops.dispatch import call_constant
from tape.ops.linalg import factors as ops
from tape.ops.linalg.matrices import adjoint, diagonal_of, hermitian_from, solve_triangular
from tape.ops.math.elementwise import conj, keep


def _check_pivots(upper: Array, message: str) -> Array:
    """The mask of the triangle `upper`, unless one of its columns depends on those before it."""
    rounding = 8 * np.finfo(upper.dtype).eps * np.max(abs(upper), -2, initial=0)
    if (abs(diagonal_of(upper)) <= rounding).any():
        raise NoGradientError(message)
    return ~np.tri(upper.shape[-1], k=-1, dtype=bool)


def _divide(x: Array, upper: Array, message: str) -> Array:
    """`x @ inv(upper).T`."""
    upper = keep(upper, call_constant(_check_pivots, upper, message))
    return solve_triangular(upper, x.mT, lower=False).mT


@joint_rule(ops.qr)
def qr(g: Sequence[Array], out: Sequence[Array]) -> tuple[Array]:
    """Seeger et al., "Auto-differentiating linear algebra" (2017), on the conjugate factors."""
    gq, gr = (np.zeros_like(x) if gx is None else gx for x, gx in zip(out, g, strict=True))
    q, r = map(conj, out)
    middle = hermitian_from(r @ adjoint(np.triu(gr)) - adjoint(gq) @ q, lower=True)
    message = (
        "qr has no derivative here, because the leading columns of the matrix are linearly "
        "dependent. Drop those that are, or use svd, pinv or lstsq."
    )
    return (_divide(gq + q @ middle, out[1], message),)


@joint_rule(ops.packed_lu)
def packed_lu(g: Array, out: Array) -> tuple[Array, None]:
    """De Hoog, Anderssen and Lukas (2011), with both factors made square by rows of the identity.

    A pivot with no row below it divides nothing, so it is replaced too, and may be zero.
    """
    m, n = out.shape[-2:]
    k = max(min(m - 1, n), 0)
    low = _complete(ops.unit_lower(out).mT).mT
    upper = _complete(np.triu(out[..., :k, :]))
    middle = np.tril(low.mT @ np.tril(g, -1), -1) + np.triu(np.triu(g) @ upper.mT)
    message = (
        "A pivot of the LU factors or of QR's reflectors is zero, so they jump when the matrix "
        "changes and have no derivative. Use solve, det or the reduced QR, or perturb the matrix."
    )
    return _divide(solve_triangular(low.mT, middle, lower=False), upper, message), None


def _complete(rows: Array) -> Array:
    *batch, k, n = rows.shape
    rest = np.broadcast_to(np.eye(n - k, n, k, rows.dtype), (*batch, n - k, n))
    return np.concatenate([rows, rest], -2)
