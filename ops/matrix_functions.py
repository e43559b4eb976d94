"""Functions of matrices, and banded and Sylvester systems. Importing this imports SciPy."""

import functools

import numpy as np
import scipy.linalg

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.linalg import for_each_matrix


@primitive(Kind.GENERAL, stacked=True)
def expm(a: Array) -> Array:
    return scipy.linalg.expm(a)


@primitive(Kind.GENERAL, stacked=True)
def logm(a: Array) -> Array:
    return for_each_matrix(scipy.linalg.logm, a)


@primitive(Kind.GENERAL, stacked=True)
def sqrtm(a: Array) -> Array:
    return for_each_matrix(scipy.linalg.sqrtm, a)


@primitive(Kind.GENERAL, stacked=True)
def solve_sylvester(a: Array, b: Array, c: Array) -> Array:
    """Solves `a @ x + x @ b = c`."""
    dtype = np.result_type(a, b, c)  # real Schur forms do not suit a complex `c`
    return for_each_matrix(scipy.linalg.solve_sylvester, *(x.astype(dtype) for x in (a, b, c)))


@primitive(Kind.GENERAL, stacked=True)
def solve_banded(bands: Array, b: Array, *, below: int, above: int) -> Array:
    """Solves `a @ x = b`, where `a[i, j]` is `bands[above + i - j, j]`."""
    solver = functools.partial(scipy.linalg.solve_banded, (below, above), check_finite=False)
    return for_each_matrix(solver, bands, b)


def band_rows(below: int, above: int, n: int) -> tuple[Array, Array]:
    """For each place in the bands, its row of the matrix, and whether there is such a row."""
    rows = np.arange(n) + np.arange(-above, below + 1)[:, None]
    return rows.clip(0, n - 1), (rows >= 0) & (rows < n)


def transpose_bands(bands: Array, below: int, above: int) -> Array:
    """The bands of the transpose, which has `above` of them below its diagonal."""
    columns, _ = band_rows(above, below, bands.shape[-1])
    return bands[..., np.arange(below + above, -1, -1)[:, None], columns]
