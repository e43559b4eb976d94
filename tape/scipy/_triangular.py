"""Triangular systems, and the checks that all of `tape.scipy.linalg` shares. None needs SciPy.

They run on NumPy's BLAS. SciPy ships another, and their threads fight when calls alternate.
"""

from typing import Any

import numpy as np

from tape._mirror import promote
from tape.backends import Array
from tape.ops import linalg
from tape.ops.arrays import asarray, cast
from tape.ops.values import complain_if


def operands(*values: Any, check_finite: bool = False) -> list[Array]:
    """`values` as arrays of the one dtype in which LAPACK would work on them."""
    arrays = [asarray(value) for value in values]
    for x in arrays if check_finite else ():
        complain_if(~np.isfinite(x), ValueError("array must not contain infs or NaNs"))
    dtype = np.result_type(*(x.dtype for x in arrays), np.float32)
    return [cast(x, dtype) for x in arrays]


def square(a: Array) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected square matrix, but got the shape {a.shape}")
    return a


def check_system(a: Array, b: Array) -> None:
    if not b.ndim or b.shape[-2:][0] != a.shape[-1]:
        raise ValueError(f"shapes of a {a.shape} and b {b.shape} are incompatible")


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """As `scipy.linalg.solve_triangular`."""
    a, b = operands(a, b, check_finite=check_finite)
    check_system(square(a), b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = linalg.adjoint(a) if trans in (2, "C") else a.mT, not lower
    x = linalg.by_columns(lambda y: linalg.solve_triangular(a, y, lower=bool(lower)), b)
    return promote(x, (), {})
