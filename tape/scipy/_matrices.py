"""The matrix functions and special matrices of `scipy.linalg`."""

from typing import Any

import numpy as np
import scipy.linalg

import tape.gradients.linalg.matrix_functions  # noqa: F401 (registers its rules)
from tape.backends import Array
from tape.ops.arrays import as_tensor, asarray, inexact
from tape.ops.dispatch import implements
from tape.ops.linalg import matrix_functions
from tape.ops.linalg.matrices import check_matrices
from tape.ops.math.elementwise import conj


def _matrices(value: Any) -> Array:
    a = inexact(asarray(value))
    return check_matrices(a.reshape(1, 1) if a.ndim < 2 and a.size == 1 else a, square=True)


@implements(scipy.linalg.expm)
def expm(A: Any) -> Array:
    return matrix_functions.expm(_matrices(A))


@implements(scipy.linalg.logm)
def logm(A: Any) -> Array:
    return matrix_functions.logm(_matrices(A))


@implements(scipy.linalg.sqrtm)
def sqrtm(A: Any) -> Array:
    return matrix_functions.sqrtm(_matrices(A))


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Array:
    blocks = [np.atleast_2d(asarray(a)) for a in arrs]
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    corners = np.cumsum([(0, 0)] + [block.shape[-2:] for block in blocks], 0).tolist()
    dtype = np.result_type(*(block.dtype for block in blocks))
    result = as_tensor(np.zeros((*batch, *corners[-1]), dtype), blocks)
    for block, (top, left), (bottom, right) in zip(blocks, corners, corners[1:], strict=False):
        result[..., top:bottom, left:right] = block
    return result


def _from_edges(first: Array, second: Array, pattern: Any) -> Array:
    """The matrices that `pattern` makes of two vectors, found by running it on their positions."""
    m, n = first.shape[-1], second.shape[-1]
    batch = np.broadcast_shapes(first.shape[:-1], second.shape[:-1])
    edges = [np.broadcast_to(x, (*batch, x.shape[-1])) for x in (first, second)]
    return np.concatenate(edges, -1)[..., pattern(np.arange(m), np.arange(m, m + n))]


@implements(scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Array:
    column = np.atleast_1d(asarray(c))
    row = conj(column) if r is None else np.atleast_1d(asarray(r))
    return _from_edges(column, row, scipy.linalg.toeplitz)


@implements(scipy.linalg.hankel)
def hankel(c: Any, r: Any = None) -> Array:
    column = asarray(c).ravel()
    row = np.zeros_like(column) if r is None else asarray(r).ravel()
    return _from_edges(column, row, scipy.linalg.hankel)


@implements(scipy.linalg.circulant)
def circulant(c: Any) -> Array:
    column = np.atleast_1d(asarray(c))
    return column[..., scipy.linalg.circulant(np.arange(column.shape[-1]))]
