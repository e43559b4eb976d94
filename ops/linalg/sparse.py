"""Products and solves with a compressed sparse matrix. Importing this imports SciPy.

The matrix is given by SciPy's three arrays. They are all inputs, so a tape saves them as it does
any plain array, and their owner may change them afterwards.
"""

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from tape.backends import Array, Shape
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.linalg.sparse_factors import Factors


def _matrix(values: Array, indices: Array, indptr: Array, shape: Shape, by_rows: bool) -> Any:
    kind = scipy.sparse.csr_array if by_rows else scipy.sparse.csc_array
    return kind((values, indices, indptr), shape)


@primitive(Kind.MULTILINEAR)
def sparse_matmul(
    values: Array, indices: Array, indptr: Array, x: Array, *, shape: Shape, by_rows: bool
) -> Array:
    """`a @ x` for a dense vector or matrix `x`."""
    return np.asarray(_matrix(values, indices, indptr, shape, by_rows) @ x)


@primitive(Kind.GENERAL)
def sparse_solve(
    values: Array, indices: Array, indptr: Array, b: Array, *, by_rows: bool, factors: Factors
) -> Array:
    """Solves `a @ x = b` for a dense vector or matrix `b`, as `spsolve` does.

    The arrays of a matrix by rows are those of its transpose by columns, which SuperLU takes.
    """
    dtype = np.result_type(values, b, np.float32)
    by_columns = _matrix(values.astype(dtype, copy=False), indices, indptr, (len(b),) * 2, False)
    try:
        lu = factors.of(by_columns)
    except RuntimeError:  # It is singular, for which `spsolve` has a warning and NaNs.
        return scipy.sparse.linalg.spsolve(by_columns.copy(), b.astype(dtype)).reshape(b.shape)
    return lu.solve(b.astype(dtype, copy=False), "T" if by_rows else "N")


def coordinates(indices: Array, indptr: Array, by_rows: bool) -> tuple[Array, Array]:
    """The row and the column of each stored value."""
    major = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    return (major, indices) if by_rows else (indices, major)
