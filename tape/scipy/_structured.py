"""Banded, tridiagonal and Toeplitz matrices, in memory that grows only as they do."""

import functools
from typing import Any

import numpy as np
import scipy.linalg

from tape.backends import Array
from tape.core import recording
from tape.ops.arrays import asarray
from tape.ops.dispatch import Function, call_constant, implements
from tape.ops.linalg import matrices as linalg
from tape.ops.linalg import matrix_functions
from tape.ops.linalg.matrix_functions import band_rows, transpose_bands
from tape.ops.math.elementwise import conj, keep
from tape.scipy._black_box import plain, valued
from tape.scipy._checks import check_system, operands
from tape.scipy._decompositions import eigh, signs_to_match
from tape.scipy._solvers import solve_banded
from tape.transforms.linearisation import LARGEST_DENSE

_SMALLEST_BLOCK = 32


def _lower_bands(bands: Array, lower: bool) -> Array:
    """The bands below the diagonal of a Hermitian matrix, from those of either triangle."""
    return bands if lower else conj(transpose_bands(bands, 0, bands.shape[-2] - 1))


def _block(bands: Array, rows: Array, columns: Array) -> Array:
    """Part of the lower triangular matrix that has these bands."""
    offsets, count = rows[:, None] - columns, bands.shape[-2]
    return keep(bands[..., offsets.clip(0, count - 1), columns], (offsets >= 0) & (offsets < count))


@implements(scipy.linalg.cholesky_banded)
def cholesky_banded(
    ab: Any, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> Array:
    """In blocks as wide as its bands, the matrix is tridiagonal and its factor bidiagonal."""
    (given,) = operands(ab, check_finite=check_finite)
    factorise = functools.partial(scipy.linalg.cholesky_banded, lower=lower, check_finite=False)
    value = call_constant(linalg.for_each_matrix, factorise, given)
    bands, (count, n) = _lower_bands(given, lower), given.shape[-2:]
    size, parts, overlap = max(count, _SMALLEST_BLOCK), [], 0
    for start in range(0, n, size):
        here, after = np.split(np.arange(start, min(start + 2 * size, n)), [size])
        diagonal = linalg.hermitian_from(_block(bands, here, here), lower=True) - overlap
        factor = linalg.cholesky(diagonal)
        if len(after):
            beside = linalg.adjoint(_block(bands, after, here))
            beside = linalg.solve_triangular(factor, beside, lower=True)
            overlap = linalg.adjoint(beside) @ beside
            factor = np.concatenate([factor, linalg.adjoint(beside)], -2)
        rows = (here - start + np.arange(count)[:, None]).clip(0, factor.shape[-2] - 1)
        parts.append(factor[..., rows, here - start])
    result = np.concatenate(parts, -1)
    result = result if lower else conj(transpose_bands(result, count - 1, 0))
    inside = (band_rows(count - 1, 0, n) if lower else band_rows(0, count - 1, n))[1]
    return valued(np.where(inside, result, given), value)  # SciPy leaves the corner as it was.


@implements(scipy.linalg.cho_solve_banded)
def cho_solve_banded(
    cb_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    factor, b = operands(cb_and_lower[0], b, check_finite=check_finite)
    low, k = _lower_bands(factor, cb_and_lower[1]), factor.shape[-2] - 1

    def solver(columns: Array) -> Array:
        columns = solve_banded((k, 0), low, columns, check_finite=False)
        return solve_banded((0, k), conj(transpose_bands(low, k, 0)), columns, check_finite=False)

    return linalg.by_columns(solver, b)


def _eigenpairs(bands: Array, theirs: Function, values_only: bool, select: Any, within: Any) -> Any:
    """For the lower `bands` of a Hermitian matrix. `theirs(values_only)` is SciPy's result."""
    n, frame = bands.shape[-1], recording.frame()
    kind = {0: "a", 1: "v", 2: "i"}.get(select) or select.lower()[0]
    if n > LARGEST_DENSE and kind != "a" and bands.ndim == 2 and not frame.batching:
        from tape.scipy.sparse._eigenproblems import banded_eigenpairs  # It imports far more.

        w, v = plain(theirs(False))
        w, v = banded_eigenpairs(bands, w, v, not values_only)
        return w if values_only else (w, v)
    found, subset = theirs(values_only), {"i": "subset_by_index", "v": "subset_by_value"}
    options = {} if kind == "a" else {subset[kind]: within}
    dense = _block(bands, np.arange(n), np.arange(n))
    if values_only:
        return valued(eigh(dense, eigvals_only=True, **options), found)
    w, v = eigh(dense, **options)
    return valued(w, found[0]), v * signs_to_match(v, found[1], -2)


@implements(scipy.linalg.eig_banded)
def eig_banded(
    a_band: Any,
    lower: bool = False,
    eigvals_only: bool = False,
    overwrite_a_band: bool = False,
    select: Any = "a",
    select_range: Any = None,
    max_ev: int = 0,
    check_finite: bool = True,
) -> Any:
    def theirs(values_only: bool) -> Any:
        options = lower, values_only, False, select, select_range, max_ev, check_finite
        return call_constant(scipy.linalg.eig_banded, bands, *options)

    (bands,) = operands(a_band)
    return _eigenpairs(_lower_bands(bands, lower), theirs, eigvals_only, select, select_range)


@implements(scipy.linalg.eigvals_banded)
def eigvals_banded(
    a_band: Any, lower: bool = False, overwrite_a_band: bool = False, *args: Any, **kwargs: Any
) -> Array:
    options = dict(zip(("select", "select_range", "check_finite"), args, strict=False))
    return eig_banded(a_band, lower, True, **options, **kwargs)


@implements(scipy.linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: Any = "a",
    select_range: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    def theirs(values_only: bool) -> Any:
        options = values_only, select, select_range, *args
        return call_constant(scipy.linalg.eigh_tridiagonal, d, e, *options, **kwargs)

    d, e = operands(d, e)
    if e.shape[-1] != d.shape[-1] - 1:
        raise ValueError(f"d ({d.shape[-1]}) must have one more element than e ({e.shape[-1]})")
    padded = np.concatenate([e, np.zeros((*e.shape[:-1], 1), e.dtype)], -1)
    bands = np.stack(np.broadcast_arrays(d, padded), -2)
    return _eigenpairs(bands, theirs, eigvals_only, select, select_range)


@implements(scipy.linalg.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(d: Any, e: Any, *args: Any, **kwargs: Any) -> Array:
    return eigh_tridiagonal(d, e, True, *args, **kwargs)


def _diagonals(c_or_cr: Any, x: Any, check_finite: bool) -> tuple[Array, Array, int]:
    """A Toeplitz matrix's diagonals from the top right, as a column; `x`; and its rows' count."""
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, conj(asarray(c_or_cr)))
    c, r, x = operands(c, r, x, np.zeros(0), check_finite=check_finite)[:3]
    c, r = np.atleast_1d(c, r)
    check_system(r, x)
    batch = np.broadcast_shapes(c.shape[:-1], r.shape[:-1])
    parts = [np.broadcast_to(part, (*batch, part.shape[-1])) for part in (r[..., :0:-1], c)]
    return np.concatenate(parts, -1)[..., None], x, c.shape[-1]


@implements(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Array:
    diagonals, b, n = _diagonals(c_or_cr, b, check_finite)
    if diagonals.shape[-2] != 2 * n - 1:
        raise ValueError("Incompatible dimensions.")
    return linalg.by_columns(functools.partial(matrix_functions.solve_toeplitz, diagonals), b)


@implements(scipy.linalg.matmul_toeplitz)
def matmul_toeplitz(c_or_cr: Any, x: Any, check_finite: bool = False, workers: Any = None) -> Array:
    diagonals, x, m = _diagonals(c_or_cr, x, check_finite)

    def product(columns: Array) -> Array:
        start = columns.shape[-2] - 1
        return matrix_functions.convolve_columns(diagonals, columns)[..., start : start + m, :]

    return linalg.by_columns(product, x)
