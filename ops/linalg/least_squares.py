"""Pseudo-inverses and least squares. They are differentiated at constant rank."""

from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.errors import TapeError
from tape.ops.arrays import asarray, cast, in_order, inexact
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import implements
from tape.ops.linalg.matrices import adjoint, check_matrices, hermitian_from
from tape.ops.linalg.spectral import resolution, svd
from tape.ops.math.elementwise import conj, keep
from tape.ops.protocols.nondifferentiable import no_derivative

no_derivative(np.linalg.matrix_rank)

_UNSET: Any = object()


@primitive(Kind.GENERAL, stacked=True)
def pseudo_inverse(a: Array, value: Array) -> Array:
    """`value`, as a function of the tall or square `a` whose pseudo-inverse it is."""
    return value.copy()


def truncated_inverse(a: Array, rtol: Any, atol: Any = 0) -> tuple[Array, Array, Array]:
    """The pseudo-inverse, the singular values, and a mask of those that were above the cutoff."""
    if a.shape[-2] < a.shape[-1]:
        inverse, s, kept = truncated_inverse(a.mT, rtol, atol)
        return in_order(inverse.mT, "C"), s, kept
    u, s, vh, *_ = svd(a, full=False, vectors=False)
    left, values, right = stop_gradient((u, s, vh))
    kept = values > atol + asarray(rtol)[..., None] * np.max(values, -1, keepdims=True, initial=0)
    value = adjoint(right) @ (adjoint(left) / np.where(kept, values, np.inf)[..., None])
    rounding = max(a.shape) * np.finfo(a.dtype).eps + 1e-15
    if np.ndim(rtol) or np.ndim(atol) or atol or rtol > rounding:
        # A cutoff above rounding may drop a part of `a` that matters to the derivative.
        cuts = np.any(~kept & (values > resolution(values)), -1)[..., None, None]
        rows = keep(vh, kept[..., None])
        a = np.where(cuts, a @ (adjoint(rows) @ rows), a)
    return pseudo_inverse(a, value), s, kept


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Array:
    x = inexact(check_matrices(asarray(a)))
    if rtol is _UNSET:
        rtol = 1e-15 if rcond is None else rcond
    elif rcond is not None:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    elif rtol is None:
        rtol = max(x.shape[-2:]) * np.finfo(x.dtype).eps
    if hermitian:
        x = hermitian_from(check_matrices(x, square=True), lower=True)
    return truncated_inverse(x, rtol)[0]


def least_squares(a: Array, b: Array, rtol: Any) -> tuple[Array, Array, Array, Array]:
    """For a matrix `b`: the solution, each column's squared error, the rank, singular values."""
    inverse, s, kept = truncated_inverse(a, rtol)
    x = inverse @ b
    x = x + stop_gradient(inverse @ (b - a @ x))  # zero but for the rounding that it removes
    error = b - a @ x
    return x, np.sum(np.real(error * conj(error)), -2), np.sum(kept, -1), s


def has_rank(rank: Array, n: int) -> bool:
    """It decides whether there are residuals, so where it cannot be read they are given."""
    try:
        return bool(np.all(rank == n))
    except TapeError:  # under vmap, whose results must have one shape
        return True


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, ...]:
    a, b = inexact(asarray(a)), inexact(asarray(b))
    columns = b[:, None] if b.ndim == 1 else b
    if a.ndim != 2 or columns.ndim != 2 or len(a) != len(b):
        raise np.linalg.LinAlgError(f"Incompatible dimensions: {a.shape} and {b.shape}")
    (m, n), dtype, eps = a.shape, np.result_type(a, b), np.finfo(float).eps
    rtol = eps * max(m, n) if rcond is None else rcond if 0 < rcond < 1 else eps / 2  # as in LAPACK
    doubles = (cast(x, np.promote_types(x.dtype, float)) for x in (a, columns))
    x, errors, rank, s = least_squares(next(doubles), next(doubles), rtol)
    real = np.finfo(dtype).dtype
    return (
        cast(x[:, 0] if b.ndim == 1 else x, dtype),
        cast(errors if m > n and has_rank(rank, n) else errors[:0], real),
        cast(rank, np.int32),
        cast(s, real),
    )
