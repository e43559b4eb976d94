"""The eigenvalue, singular value and QR decompositions of `scipy.linalg`."""

import functools
from typing import Any

import numpy as np
import scipy.linalg

from tape.backends import Array
from tape.ops.arrays import asarray, cast
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import call_constant, call_unsupported, holds_tensor, implements
from tape.ops.linalg import matrices as linalg
from tape.ops.linalg import spectral
from tape.ops.linalg.norms import norm, scaled_norm
from tape.ops.manipulation.joining import padded
from tape.scipy._checks import operands, square
from tape.scipy._solvers import cholesky


@functools.cache
def _hermitian_routine(driver: str | None) -> spectral.Routine:
    return lambda a, lower: linalg.for_each_matrix(
        functools.partial(scipy.linalg.eigh, lower=lower, driver=driver, check_finite=False), a
    )


def _generalised(a: Array, b: Array, lower: bool, vectors: bool, kind: int) -> tuple[Array, Array]:
    """Reduced to a standard problem by the Cholesky factor of `b`."""
    if kind not in (1, 2, 3):
        raise ValueError('"type" keyword only accepts 1, 2, and 3.')
    if a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"wrong b dimensions {b.shape}, should be {a.shape}")
    a, factor = linalg.hermitian_from(a, lower), cholesky(b, lower, check_finite=False)
    low, upper = (factor, linalg.adjoint(factor))[:: 1 if lower else -1]
    divide = functools.partial(linalg.solve_triangular, low, lower=True)
    reduced = divide(linalg.adjoint(divide(a))) if kind == 1 else upper @ a @ low
    w, v = spectral.decompose_hermitian(reduced, lower, vectors)
    return w, low @ v if kind == 3 else linalg.solve_triangular(upper, v, lower=False)


@implements(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    if b is None:
        (a,) = operands(a, check_finite=check_finite)
        w, v = spectral.decompose_hermitian(
            square(a), lower, not eigvals_only, _hermitian_routine(driver)
        )
    else:
        a, b = map(square, operands(a, b, check_finite=check_finite))
        w, v = _generalised(a, b, lower, not eigvals_only, type)
    if subset_by_index is not None or subset_by_value is not None:
        chosen = _subset(w, subset_by_index, subset_by_value)
        w, v = w[..., chosen], v[..., chosen]
    if eigvals_only:
        return w
    subset = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
    if (b is not None and driver) or any(bounds is not None for bounds in subset.values()):
        options = {"lower": lower, "type": type, "driver": driver, "check_finite": False}
        v = v * signs_to_match(
            v, call_constant(scipy.linalg.eigh, a, b, **options, **subset)[1], -2
        )
    return w, v


def signs_to_match(ours: Array, theirs: Array, axis: int) -> Array:
    """The signs that turn our real vectors along `axis` into those of another LAPACK driver."""
    if ours.dtype.kind == "c" or ours.shape != theirs.shape:
        return 1
    overlaps = np.sum(stop_gradient(ours) * theirs, axis, keepdims=True)
    return cast(np.where(overlaps < 0, -1, 1), ours.dtype)


def _subset(w: Array, by_index: Any, by_value: Any) -> slice:
    if by_index is None:
        return slice(*(int(np.searchsorted(w, bound, "right")) for bound in by_value))
    if by_value is not None:
        raise ValueError("Either index or value subset can be requested.")
    first, last = map(int, by_index)
    if not 0 <= first <= last < w.shape[-1]:
        raise ValueError(f"Eigenvalues {first} to {last} were asked for, of {w.shape[-1]}.")
    return slice(first, last + 1)


@implements(scipy.linalg.eigvalsh)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Array:
    return eigh(a, b, eigvals_only=True, **options)


def _general_routine(a: Array) -> tuple[Array, Array]:
    w, v = linalg.for_each_matrix(functools.partial(scipy.linalg.eig, check_finite=False), a)
    return w if v.dtype.kind == "c" else w.real.copy(), v


@implements(scipy.linalg.eig)
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    if b is not None or left or homogeneous_eigvals:
        arguments = a, b, left, right, False, False, check_finite, homogeneous_eigvals
        return call_unsupported(scipy.linalg.eig, arguments, {})
    (a,) = operands(a, check_finite=check_finite)
    w, v, _ = spectral.eig(square(a), vectors=right, routine=_general_routine)
    w = cast(w, np.promote_types(w.dtype, np.complex64))
    return (w, v) if right else w


@implements(scipy.linalg.eigvals)
def eigvals(
    a: Any,
    b: Any = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Array:
    return eig(a, b, False, False, False, False, check_finite, homogeneous_eigvals)


@implements(scipy.linalg.svd)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    (a,) = operands(a, check_finite=check_finite)
    result = spectral.svd_(a, full_matrices, compute_uv)
    if lapack_driver == "gesdd":
        return tuple(result) if compute_uv else result
    theirs = call_constant(
        scipy.linalg.svd, a, full_matrices, compute_uv, False, False, lapack_driver
    )
    if not compute_uv:
        return result
    u, s, vh = result
    if a.dtype.kind == "c":
        return u, s, vh
    # Each pair of singular vectors turns together, so that their product is still the matrix.
    left, right, k = (
        signs_to_match(u, theirs[0], -2),
        signs_to_match(vh, theirs[2], -1),
        s.shape[-1],
    )
    return u * left, s, vh * np.concatenate([left[..., :k].mT, right[..., k:, :]], -2)


@implements(scipy.linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return svd(a, compute_uv=False, check_finite=check_finite)


def _column_order(a: Array) -> Array:
    return scipy.linalg.qr(a, mode="r", pivoting=True, check_finite=False)[1]


@implements(scipy.linalg.qr)
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Any, ...]:
    (a,) = operands(a, check_finite=check_finite)
    pivots = []
    if pivoting:
        order = call_constant(linalg.for_each_matrix, _column_order, a)
        a, pivots = np.take_along_axis(a, order[..., None, :], -1), [order]
    if mode == "r":
        return padded(np.linalg.qr(a, "r"), a.shape[-2], -2), *pivots
    if mode == "raw":
        h, scales = np.linalg.qr(a, "raw")
        return (h.mT, scales), np.triu(h.mT[..., : scales.shape[-1], :]), *pivots
    if mode not in ("full", "qr", "economic"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic', 'raw']")
    return *np.linalg.qr(a, "reduced" if mode == "economic" else "complete"), *pivots


@implements(scipy.linalg.norm)
def norm_(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    operands(a := asarray(a), check_finite=check_finite)
    if a.ndim == 1 and a.dtype.char in "fdFD" and ord in (None, 2) and axis is None:
        if not keepdims and not holds_tensor(ord):  # where SciPy calls BLAS, which never overflows
            return scaled_norm(a, (0,))
    return norm(a, ord, axis, keepdims)
