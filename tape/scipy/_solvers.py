"""The linear systems of `scipy.linalg`, and the factors that serve them."""

import functools
from typing import Any

import numpy as np
import scipy.linalg

import tape.gradients.linalg.matrix_functions  # noqa: F401 (registers its rules)
from tape.backends import Array
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import call_constant, implements
from tape.ops.linalg import least_squares, matrix_functions
from tape.ops.linalg import matrices as linalg
from tape.ops.linalg.determinants import det
from tape.ops.linalg.factors import packed_lu, unit_lower
from tape.ops.manipulation.indexing import read
from tape.ops.math.elementwise import conj
from tape.scipy._checks import check_system, operands, square
from tape.scipy._triangular import solve_triangular

implements(scipy.linalg.solve_triangular)(solve_triangular)


def _structured(a: Array, assume_a: str | None, lower: bool) -> Array:
    """The matrix that SciPy takes `a` to stand for."""
    match assume_a:
        case None | "gen" | "general" | "banded":
            return a
        case "sym" | "symmetric":
            return linalg.symmetric_from(a, lower)
        case "her" | "hermitian":
            return linalg.hermitian_from(a, lower)
        case "pos" | "positive definite":
            call_constant(np.linalg.cholesky, a, upper=not lower)  # raises unless it is
            return linalg.hermitian_from(a, lower)
        case "diagonal":
            return np.triu(np.tril(a))
        case "tridiagonal":
            return np.triu(np.tril(a, 1), -1)
        case "upper triangular":
            return np.triu(a)
        case "lower triangular":
            return np.tril(a)
    raise ValueError(f"{assume_a} is not a recognized matrix structure")


@implements(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = operands(a, b, check_finite=check_finite)
    a, b = _structured(square(np.atleast_2d(a)), assume_a, lower), np.atleast_1d(b)
    if a.size == 1 and b.ndim == 1:
        return linalg.solve(a, b[None])[..., 0, :]
    check_system(a, b)
    return linalg.solve_(a.mT if transposed else a, b)


@implements(scipy.linalg.inv)
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Array:
    (a,) = operands(a, check_finite=check_finite)
    return linalg.inv(_structured(square(a), assume_a, lower))


@implements(scipy.linalg.det)
def det_(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    (a,) = operands(a, check_finite=check_finite)
    return det(cast(square(a), np.promote_types(a.dtype, float)))


@implements(scipy.linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    (a,) = operands(a, check_finite=check_finite)
    a = square(np.atleast_2d(a))
    return linalg.cholesky(a) if lower else linalg.cholesky(a.mT).mT


@implements(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """As in SciPy, the other triangle keeps what `a` has there."""
    factor = cholesky(a, lower, check_finite=check_finite)
    below = np.tri(factor.shape[-1], dtype=bool)
    return np.where(below if lower else below.T, factor, cast(asarray(a), factor.dtype)), lower


def _solve_in_turn(b: Array, *steps: dict[str, Any]) -> Array:
    def solver(columns: Array) -> Array:
        for step in steps:
            columns = solve_triangular(b=columns, check_finite=False, **step)
        return columns

    return linalg.by_columns(solver, b)


@implements(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    c, b = operands(c_and_lower[0], b, check_finite=check_finite)
    lower = bool(np.all(c_and_lower[1]))
    turns = "NC" if lower else "CN"
    return _solve_in_turn(b, *({"a": c, "lower": lower, "trans": trans} for trans in turns))


def _row_order(pivots: Array, m: int) -> Array:
    """The order in which LAPACK's exchanges leave `m` rows."""
    orders = np.tile(np.arange(m), (*pivots.shape[:-1], 1))
    for index in np.ndindex(pivots.shape[:-1]):
        order = orders[index]
        for i, j in enumerate(pivots[index].tolist()):
            order[i], order[j] = order[j], order[i]
    return orders


def _take_rows(x: Array, order: Array) -> Array:
    if order.ndim == 1:
        return read(x, (..., order, slice(None)))
    batch = np.broadcast_shapes(x.shape[:-2], order.shape[:-1])
    stacks = np.indices((*batch, 1), sparse=True)[:-1]
    return read(np.broadcast_to(x, batch + x.shape[-2:]), (*stacks, order))


def _factor(a: Array, routine: Any) -> tuple[Array, Array, Array]:
    """The packed factors, the pivots, and the order of the rows."""
    packed, pivots = call_constant(linalg.for_each_matrix, routine, a)
    order = call_constant(_row_order, pivots, a.shape[-2])
    return packed_lu(_take_rows(a, order), packed), pivots, order


@implements(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, ...]:
    (a,) = operands(a, check_finite=check_finite)
    return _factor(a, functools.partial(scipy.linalg.lu_factor, check_finite=False))[:2]


def _lu_without_warning(a: Array) -> Any:
    return scipy.linalg.get_lapack_funcs("getrf", (a,))(a)[:2]


@implements(scipy.linalg.lu)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Array, ...]:
    (a,) = operands(a, check_finite=check_finite)
    packed, _, order = _factor(linalg.check_matrices(a), _lu_without_warning)
    low, upper = unit_lower(packed), np.triu(packed[..., : min(a.shape[-2:]), :])
    places = np.argsort(order)
    if permute_l:
        return _take_rows(low, places), upper
    if p_indices:
        return cast(places, np.int32), low, upper
    return cast(places[..., None] == np.arange(a.shape[-2]), a.real.dtype), low, upper


@implements(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    packed, b = operands(lu_and_piv[0], b, check_finite=check_finite)
    check_system(square(packed), b)
    order = call_constant(_row_order, asarray(lu_and_piv[1]), packed.shape[-1])
    upper = {"a": packed, "trans": trans}
    low = {**upper, "lower": True, "unit_diagonal": True}

    def solver(columns: Array) -> Array:
        if trans:
            return _take_rows(_solve_in_turn(columns, upper, low), np.argsort(order))
        return _solve_in_turn(_take_rows(columns, order), low, upper)

    return linalg.by_columns(solver, b)


@implements(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    bands, b = operands(ab, b, check_finite=check_finite)
    below, above = map(int, l_and_u)
    check_system(bands, b)
    return linalg.by_columns(
        lambda columns: matrix_functions.solve_banded(bands, columns, below=below, above=above), b
    )


@implements(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    half, b = operands(ab, b, check_finite=check_finite)
    factor = functools.partial(scipy.linalg.cholesky_banded, lower=lower, check_finite=False)
    call_constant(linalg.for_each_matrix, factor, half)  # raises unless it is positive definite
    k = half.shape[-2] - 1
    other = conj(matrix_functions.transpose_bands(half, *((k, 0) if lower else (0, k))))
    top, bottom = (other, half) if lower else (half, other)
    bands = np.concatenate([top[..., :k, :], top[..., k:, :].real, bottom[..., 1:, :]], -2)
    return solve_banded((k, k), bands, b, check_finite=False)


@implements(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    return matrix_functions.solve_sylvester(*operands(a, b, q))


@implements(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    a, q = map(np.atleast_2d, operands(a, q, check_finite=True))
    return matrix_functions.solve_sylvester(square(a), linalg.adjoint(a), q)


@implements(scipy.linalg.pinv)
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    (a,) = operands(a, check_finite=check_finite)
    if rtol is None:
        rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    if rtol < 0 or (atol or 0) < 0:
        raise ValueError("atol and rtol values must be positive.")
    inverse, _, kept = least_squares.truncated_inverse(linalg.check_matrices(a), rtol, atol or 0)
    return (inverse, np.sum(kept, -1)) if return_rank else inverse


@implements(scipy.linalg.lstsq)
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Array, ...]:
    a, b = operands(a, b, check_finite=check_finite)
    check_system(linalg.check_matrices(a).mT, b)
    (m, n), rtol = a.shape[-2:], np.finfo(a.dtype).eps if cond is None or cond < 0 else cond
    x, errors, rank, s = least_squares.least_squares(a, b[:, None] if b.ndim == 1 else b, rtol)
    batch = x.shape[:-2]
    if b.ndim == 1:
        x, errors = x[..., 0], errors[..., 0][()]
    if lapack_driver == "gelsy" or m <= n or not least_squares.has_rank(rank, n):
        errors = np.zeros_like(x, shape=(*batch, 0))
    if batch != a.shape[:-2]:
        rank, s = (
            np.broadcast_to(rank, batch).copy(),
            np.broadcast_to(s, (*batch, min(m, n))).copy(),
        )
    return x, errors, rank, None if lapack_driver == "gelsy" else s
