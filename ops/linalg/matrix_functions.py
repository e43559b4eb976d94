"""Functions of matrices, and structured and Sylvester systems. Importing this imports SciPy."""

import functools

import numpy as np
import scipy.linalg

from tape.backends import Array
from tape.core.checks.examples import drawing_from
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.linalg.matrices import for_each_matrix


@primitive(Kind.GENERAL, stacked=True)
def expm(a: Array) -> Array:
    return scipy.linalg.expm(a)


@primitive(Kind.GENERAL, stacked=True)
def logm(a: Array) -> Array:
    # SciPy estimates norms with random vectors, which the examples of a `vmap` may share.
    with drawing_from(np.random):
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


@primitive(Kind.GENERAL, stacked=True)
def solve_toeplitz(diagonals: Array, b: Array) -> Array:
    """Solves `a @ x = b`, where `a[i, j]` is `diagonals[n - 1 + i - j, 0]`."""

    def solver(diagonals: Array, b: Array) -> Array:
        edges = diagonals[len(b) - 1 :, 0], diagonals[len(b) - 1 :: -1, 0]
        return scipy.linalg.solve_toeplitz(edges, b, check_finite=False)

    return for_each_matrix(solver, diagonals, b)


def convolve_columns(x: Array, y: Array) -> Array:
    """The full convolution of each pair of columns."""
    size = x.shape[-2] + y.shape[-2] - 1
    is_real = "c" not in (x.dtype.kind, y.dtype.kind)
    there, back = (np.fft.rfft, np.fft.irfft) if is_real else (np.fft.fft, np.fft.ifft)
    length = 1 << size.bit_length()
    return back(there(x, length, -2) * there(y, length, -2), length, -2)[..., :size, :]


def band_rows(below: int, above: int, n: int) -> tuple[Array, Array]:
    """For each place in the bands, its row of the matrix, and whether there is such a row."""
    rows = np.arange(n) + np.arange(-above, below + 1)[:, None]
    return rows.clip(0, n - 1), (rows >= 0) & (rows < n)


def transpose_bands(bands: Array, below: int, above: int) -> Array:
    """The bands of the transpose, which has `above` of them below its diagonal."""
    columns, _ = band_rows(above, below, bands.shape[-1])
    return bands[..., np.arange(below + above, -1, -1)[:, None], columns]
