"""Eigenvalues and singular values, and their vectors.

Note [Ties]
Vectors that share a value can be mixed at will, and have no derivative. The space that they span
has one. So each primitive here is differentiated as a decomposition into blocks, one for each set
of tied values: the vectors do not turn within a block, and the block takes up the change instead.
That matrix of blocks is an extra output, `core`, which is diagonal wherever it is computed. Rules
use it in place of the values, and so stay right when they are differentiated in turn.

The result is the true derivative if the loss does not care how tied vectors are mixed. In reverse
mode the rules look for signs that it does, and raise. Forward mode cannot see the loss, so it
raises if a tangent splits a tie whose vectors the caller has been given (the attribute `vectors`).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import asarray, cast, inexact
from tape.ops.dispatch import implements
from tape.ops.linalg.matrices import (
    adjoint,
    check_matrices,
    diagonal_matrix,
    diagonal_of,
    hermitian_from,
)

_EigResult: Any = type(np.linalg.eig(np.empty((0, 0))))
_EighResult: Any = type(np.linalg.eigh(np.empty((0, 0))))
_SVDResult: Any = type(np.linalg.svd(np.empty((0, 0))))

Routine = Callable[..., Any]
"""What computes values and vectors. NumPy's and SciPy's may differ in the vectors' signs."""


def numpy_eigh(a: Array, lower: bool) -> Any:
    return np.linalg.eigh(a, "L" if lower else "U")


@primitive(Kind.GENERAL, stacked=True)
def eigh(a: Array, *, lower: bool, vectors: bool, routine: Routine) -> tuple[Array, ...]:
    """Values, vectors and core of matrices that are Hermitian in both triangles."""
    w, v = routine(a, lower)
    return w, v, diagonal_matrix(w.astype(v.dtype))


@primitive(Kind.GENERAL, stacked=True)
def eig(a: Array, *, vectors: bool, routine: Routine) -> tuple[Array, ...]:
    """Values, vectors and core."""
    w, v = routine(a)
    return w, v, diagonal_matrix(w)


@primitive(Kind.GENERAL, stacked=True)
def svd(a: Array, *, full: bool, vectors: bool) -> tuple[Array, ...]:
    """The thin `u`, `s` and `vh`, the core, the residual, and the columns that `full` adds.

    The residual is zero. It takes up whatever change lies between the two null spaces, and is
    transposed and conjugated if `a` is wide. The added columns are constants: see `complement`.
    """
    u, s, vh = np.linalg.svd(a, full)
    k = s.shape[-1]
    rest = u[..., k:] if a.shape[-2] > k else adjoint(vh[..., k:, :])
    if full:
        u, vh = u[..., :k].copy(), vh[..., :k, :].copy()
    residual = np.zeros((*a.shape[:-2], max(a.shape[-2:]), k), u.dtype)
    return u, s, vh, diagonal_matrix(s.astype(u.dtype)), residual, rest.copy()


@primitive(Kind.GENERAL, stacked=True)
def complement(basis: Array, rest: Array) -> Array:
    """`rest`, as a function of the orthonormal columns `basis` that it completes."""
    return rest.copy()


@primitive(Kind.GENERAL, stacked=True)
def solve_cores(left: Array, right: Array, c: Array, apart: Array) -> Array:
    """Solves `left @ x + x @ right = c` for two cores where `apart` is true. Zero elsewhere."""
    sums = diagonal_of(left)[..., :, None] + diagonal_of(right)[..., None, :]
    return np.where(apart, c / np.where(apart, sums, 1), 0)


@primitive(Kind.GENERAL, stacked=True)
def fence(x: Array, hazard: Array, *, in_reverse: bool) -> Array:
    """`x`, which refuses a tangent if any of `hazard` is true, and a gradient too if so asked."""
    return x.copy()


def resolution(values: Array) -> Array:
    """For each vector of values, the distance below which two of them count as tied."""
    largest = np.max(np.abs(values), -1, keepdims=True, initial=0)
    return float(np.finfo(values.dtype).eps) ** 0.8 * largest


def decompose_hermitian(
    a: Array, lower: bool, vectors: bool, routine: Routine = numpy_eigh
) -> tuple[Array, Array]:
    whole = hermitian_from(inexact(check_matrices(a, square=True)), lower)
    w, v, _ = eigh(whole, lower=lower, vectors=vectors, routine=routine)
    return w, v


def _is_lower(uplo: str) -> bool:
    if uplo.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return uplo.upper() == "L"


@implements(np.linalg.eigh)
def eigh_(a: Any, UPLO: str = "L") -> Any:
    return _EighResult(*decompose_hermitian(asarray(a), _is_lower(UPLO), vectors=True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    return decompose_hermitian(asarray(a), _is_lower(UPLO), vectors=False)[0]


@implements(np.linalg.eig)
def eig_(a: Any) -> Any:
    return _EigResult(*eig(asarray(a), vectors=True, routine=np.linalg.eig)[:2])


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Array:
    return eig(asarray(a), vectors=False, routine=np.linalg.eig)[0]


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Array:
    return svd(asarray(x), full=False, vectors=False)[1]


@implements(np.linalg.svd)
def svd_(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    x = check_matrices(asarray(a))
    if not compute_uv:
        return svdvals(hermitian_from(check_matrices(x, square=True), True) if hermitian else x)
    if hermitian:
        return _hermitian_svd(x)
    m, n = x.shape[-2:]
    full = bool(full_matrices) and m != n
    u, s, vh, *_, rest = svd(x, full=full, vectors=True)
    if full and m > n:
        u = np.concatenate([u, complement(u, rest)], -1)
    elif full:
        vh = np.concatenate([vh, adjoint(complement(adjoint(vh), rest))], -2)
    return _SVDResult(u, s, vh)


def _hermitian_svd(x: Array) -> Any:
    w, v = eigh_(x)
    order = np.argsort(np.abs(w))[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, order[..., None, :], -1)
    signs = cast(np.where(np.signbit(w), -1, 1), w.dtype)
    return _SVDResult(u, w * signs, adjoint(u * signs[..., None, :]))
