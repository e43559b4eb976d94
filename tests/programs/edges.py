"""Points at which autodiff libraries have gone wrong, with their exact gradients.

Each note says whether a true derivative exists ("smooth"), or whether the point is a kink, where
the smallest subgradient is expected.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Edge(NamedTuple):
    name: str
    note: str
    f: Callable
    args: tuple
    expected: tuple
    """A gradient for each argument. At order 2, the Hessian times a vector of ones."""
    order: int = 1


NAN, INF, PI = np.nan, np.inf, np.pi
W33 = [[1.0, 2.0, -3.0], [4.0, -5.0, 6.0], [7.0, 8.0, 0.5]]


def R(values):
    return np.array(values, dtype=np.float64)


def C(values):
    return np.array(values, dtype=np.complex128)


def F32(values):
    return np.array(values, dtype=np.float32)


def _ramp(y):
    """Sum with weights 1, 2, 3, ... so that a misplaced gradient entry shows."""
    y = np.ravel(y)
    return np.sum(y * np.arange(1.0, y.shape[0] + 1.0))


def _residual_with_gaps(x):
    seen = np.array([1.0, NAN, -2.0])
    return np.sum(np.where(np.isnan(seen), 0.0, (x - seen) ** 2))


def _eigh_projector(a):
    basis = np.linalg.eigh((a + a.T) / 2)[1][:, :2]
    return np.sum(np.array(W33) * (basis @ basis.T))


def _svd_best_rank_one(a):
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return np.sum(np.array(W33) * s[0] * np.outer(u[:, 0], vt[0]))


def _svd_rebuild(a):
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return np.sum(np.array(W33) * ((u * s) @ vt))


def _rfft_cropped(x):
    spectrum = np.fft.rfft(x, n=5)
    return _ramp(np.real(spectrum)) + np.sum(np.imag(spectrum) ** 2)


def _fill_plain_zeros(x):
    out = np.zeros(2)
    for i in range(2):
        out[i] = x[i] * x[i + 1]
    return _ramp(out)


def _write_through_view(a):
    b = a * 1.0
    before = np.sum(b * b)
    column = b.T[0]
    column *= a[1]
    return before + _ramp(b)


def _reused_constant(x):
    scale, total = np.zeros(2), 0.0
    for step in (1.0, 2.0, 4.0):
        scale[:] = step
        total = total + np.sum(scale * x)
    return total


def _overwritten_result(x):
    y = np.exp(x)
    total = np.sum(y)
    y *= 0.5
    return total + np.sum(y)


def _long_chain(x):
    for _ in range(2000):
        x = x * 1.0005
    return np.sum(x)


EDGES = [
    # A branch that is not selected must not poison the gradient
    Edge(
        "where_sqrt_unused",
        "smooth: both points are far from the switch",
        lambda x: np.sum(np.where(x > 1, np.sqrt(x - 1), 3 * x)),
        args=(R([-2, 5]),),
        expected=(R([3, 0.25]),),
    ),
    Edge(
        "where_zero_divisor",
        "smooth: linear in x",
        lambda x: np.sum(np.where(np.array([True, False]), x / np.array([4.0, 0.0]), 0.0)),
        args=(R([3, 7]),),
        expected=(R([0.25, 0]),),
    ),
    # NaN used to mean "no observation"
    Edge(
        "residual_with_gaps",
        "smooth: the middle entry never reaches the loss",
        _residual_with_gaps,
        args=(R([2, 5, 1]),),
        expected=(R([2, 0, 6]),),
    ),
    # Norms at the origin
    Edge(
        "norm_at_origin",
        "subgradient: centre of the unit ball",
        lambda x: np.linalg.norm(x - np.array([1.0, -2.0])),
        args=(R([1, -2]),),
        expected=(R([0, 0]),),
    ),
    # Powers with a zero base or a zero exponent
    Edge(
        "polynomial_at_zero",
        "smooth: a cubic",
        lambda x: np.sum(np.array([4.0, 3.0, 2.0, 1.0]) * x[:, None] ** np.arange(4.0)),
        args=(R([0, 1]),),
        expected=(R([3, 10]),),
    ),
    Edge(
        "zero_base_exponent",
        "smooth: 0**p is constant for p > 0",
        lambda p: np.sum(np.array([0.0, 3.0]) ** p),
        args=(R([2.5, 2]),),
        expected=(R([0, 9 * np.log(3)]),),
    ),
    # Products containing zeros
    Edge(
        "prod_zeros",
        "smooth: rows with one zero, two and none",
        lambda a: np.sum(np.prod(a, axis=1)),
        args=(R([[5, 0, 2], [0, 4, 0], [1, 2, 3]]),),
        expected=(R([[0, 10, 0], [0, 0, 0], [6, 3, 2]]),),
    ),
    Edge(
        "cumprod_zeros",
        "smooth: a polynomial",
        lambda x: np.sum(np.cumprod(x)),
        args=(R([2, 0, 3, 0, 5]),),
        expected=(R([1, 8, 0, 0, 0]),),
    ),
    # Sums in log space
    Edge(
        "logaddexp_neg_inf",
        "smooth: equals 2 * x[2] for all finite x",
        lambda x: np.logaddexp(np.logaddexp(x[0] - INF, x[1] - INF), 2 * x[2]),
        args=(R([0.5, -1, 3]),),
        expected=(R([0, 0, 2]),),
    ),
    # Spread of data that has none
    Edge(
        "std_constant_row",
        "subgradient: zero for the constant row",
        lambda a: np.sum(np.std(a, axis=1)),
        args=(R([[7, 7], [1, 5]]),),
        expected=(R([[0, 0], [-0.5, 0.5]]),),
    ),
    # Repeated eigenvalues and singular values
    Edge(
        "eigh_repeated_projector",
        "smooth: the projector onto a whole repeated eigenspace is analytic",
        _eigh_projector,
        args=(R([[1, 0, 0], [0, 1, 0], [0, 0, 3]]),),
        expected=(R([[0, 0, -1], [0, 0, -3.5], [-1, -3.5, 0]]),),
    ),
    Edge(
        "eigh_reads_one_triangle",
        "smooth: NumPy never reads the upper triangle",
        lambda a: np.linalg.eigh(a)[0][1],
        args=(R([[2, 1], [1, 2]]),),
        expected=(R([[0.5, 0], [1, 0.5]]),),
    ),
    Edge(
        "svd_repeated_zeros",
        "smooth: only the simple top singular triple is used",
        _svd_best_rank_one,
        args=(R([[3, 0, 0], [0, 0, 0], [0, 0, 0]]),),
        expected=(R([[1, 2, -3], [4, 0, 0], [7, 0, 0]]),),
    ),
    Edge(
        "svd_repeated_rebuild",
        "smooth: linear overall, but u and vt have no derivative here, so it may raise",
        _svd_rebuild,
        args=(R([[2, 0, 0], [0, 2, 0], [0, 0, 1]]),),
        expected=(R(W33),),
    ),
    # Determinant of a singular matrix
    Edge(
        "det_rank_deficient",
        "smooth: the cofactor matrix",
        lambda a: np.linalg.det(a),
        args=(R([[1, 0, 2], [0, 1, 1], [1, 1, 3]]),),
        expected=(R([[2, 1, -1], [2, 1, -1], [-2, -1, 1]]),),
    ),
    Edge(
        "det_singular_hvp",
        "smooth: a polynomial; 4x4 to get past closed forms for small sizes",
        lambda a: np.linalg.det(a),
        args=(R([[1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 3, 0], [0, 0, 0, 0]]),),
        expected=(R([[6, 0, 0, -6], [0, 3, 0, -3], [0, 0, 2, -2], [-6, -3, -2, 11]]),),
        order=2,
    ),
    # The textbook derivative formula breaks in floating point
    Edge(
        "sinc_at_zero",
        "smooth: sinc is entire",
        lambda x: np.sum(np.sinc(x)),
        args=(R([0, 1]),),
        expected=(R([0, -1]),),
    ),
    Edge(
        "sinc_near_zero",
        "smooth: the quotient rule cancels to noise; scaled so the answer is of order 1",
        lambda x: 1e9 * np.sum(np.sinc(x)),
        args=(R([1e-9]),),
        expected=(R([-(PI**2) / 3]),),
    ),
    # Kinks
    Edge(
        "abs_at_zero",
        "subgradient: 0 from [-1, 1]",
        lambda x: np.sum(np.abs(x)),
        args=(R([-3, 0, 2]),),
        expected=(R([-1, 0, 1]),),
    ),
    Edge(
        "maximum_tie",
        "subgradient: equal shares, both operands being variables",
        lambda x, y: np.sum(np.maximum(x, y)),
        args=(R([2, 5]), R([2, 1])),
        expected=(R([0.5, 1]), R([0.5, 0])),
    ),
    Edge(
        "clip_on_variable_bound",
        "subgradient: as maximum(x, low)",
        lambda x, low: np.sum(np.clip(x, low, None)),
        args=(R([-1, 2, 6]), R([0, 2, 3])),
        expected=(R([0, 0.5, 1]), R([1, 0.5, 0])),
    ),
    # Broadcasting
    Edge(
        "broadcast_to_new_axis",
        "smooth: linear; one axis is added and one is stretched",
        lambda a: _ramp(np.broadcast_to(a, (2, 2, 3))),
        args=(R([[1], [-1]]),),
        expected=(R([[30], [48]]),),
    ),
    # The gradient's dtype
    Edge(
        "max_keeps_float32",
        "smooth: the gradient must be float32",
        lambda a: np.sum(np.max(a, axis=0)),
        args=(F32([[1, 8], [3, 2]]),),
        expected=(F32([[0, 1], [1, 0]]),),
    ),
    Edge(
        "sum_as_complex",
        "smooth: linear; the gradient must be real",
        lambda x: np.real((2 - 5j) * np.sum(x, dtype=np.complex128)),
        args=(R([1, 4]),),
        expected=(R([2, 2]),),
    ),
    # The same position more than once
    Edge(
        "gather_repeats",
        "smooth: linear; 1 and -2 are the same position",
        lambda x: _ramp(x[np.array([1, -2, 0, 1])]),
        args=(R([5, 6, 7]),),
        expected=(R([3, 7, 0]),),
    ),
    Edge(
        "repeat_with_counts",
        "smooth: linear",
        lambda x: _ramp(np.repeat(x, np.array([3, 0, 1]))),
        args=(R([5, 6, 7]),),
        expected=(R([6, 0, 4]),),
    ),
    # Diagonals
    Edge(
        "einsum_diagonal_operand",
        "smooth: bilinear",
        lambda a, x: np.einsum("kk,k->", a, x),
        args=(R([[1, 2], [3, 4]]), R([5, 6])),
        expected=(R([[5, 0], [0, 6]]), R([1, 4])),
    ),
    Edge(
        "trace_tall",
        "smooth: the diagonal must not wrap round",
        lambda a: np.trace(a) ** 2,
        args=(np.arange(10.0).reshape(5, 2),),
        expected=(R([[6, 0], [0, 6], [0, 0], [0, 0], [0, 0]]),),
    ),
    # Real FFTs
    Edge(
        "rfft_cropped_odd",
        "smooth: by extrapolated differences; n is odd and shorter than the input",
        _rfft_cropped,
        args=(R([1, -2, 0.5, 3, 2, 9, -4]),),
        expected=(R([6.0, -10.8090169944, -5.9409830056, 6.5590169944, 9.1909830056, 0.0, 0.0]),),
    ),
    Edge(
        "irfft_even_forward",
        "smooth: linear; the imaginary parts of the first and last bins are ignored",
        lambda z: _ramp(np.fft.irfft(z, norm="forward")),
        args=(C([1 + 2j, -1j, 3 + 0.5j]),),
        expected=(C([10, -4 + 4j, -2]),),
    ),
    # Complex arguments
    Edge(
        "complex_norm",
        "smooth: z / norm(z)",
        lambda z: np.linalg.norm(z),
        args=(C([1 + 2j, -2 + 4j]),),
        expected=(C([0.2 + 0.4j, -0.4 + 0.8j]),),
    ),
    # Padding
    Edge(
        "pad_reflect",
        "smooth: linear",
        lambda x: _ramp(np.pad(x, (2, 1), mode="reflect")),
        args=(R([5, 6, 7]),),
        expected=(R([3, 12, 6]),),
    ),
    # Writing into arrays
    Edge(
        "fill_plain_zeros",
        "smooth: right through tape.numpy; with plain NumPy's zeros it must raise",
        _fill_plain_zeros,
        args=(R([2, 3, 5]),),
        expected=(R([3, 12, 6]),),
    ),
    Edge(
        "write_through_view",
        "smooth: an array that one op used twice, then changed through a view",
        _write_through_view,
        args=(R([[1, 2], [3, 4]]),),
        expected=(R([[5, 6], [19, 21]]),),
    ),
    # An operand or result changes after it was used
    Edge(
        "reused_constant_buffer",
        "smooth: linear; a tape that keeps a reference to the buffer gives 12",
        _reused_constant,
        args=(R([1, -1]),),
        expected=(R([7, 7]),),
    ),
    Edge(
        "overwritten_result",
        "smooth: the rule for exp wants the result that was overwritten",
        _overwritten_result,
        args=(R([0, 1]),),
        expected=(R([1.5, 1.5 * np.e]),),
    ),
    # Graphs larger than Python's recursion limit
    Edge(
        "long_chain",
        "smooth: linear; 2000 operations deep",
        _long_chain,
        args=(R([1]),),
        expected=(R([1.0005**2000]),),
    ),
]
