"""The check for a row in the tables of SciPy's solvers, which cannot run under `vmap`."""

import numpy as np
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import tape
import tape.scipy
from tape.core.containers import nest

POINT, DIRECTION = np.array([1.3, 0.7]), np.array([0.6, -0.8])


def check_row(row, step=1e-3, rtol=1e-4, value_rtol=1e-12):
    """`row(scipy, p)` has SciPy's value, and first and second derivatives that match differences.

    The first derivatives are compared with differences of SciPy's own function. The second are
    compared with differences of the first, since a solver's noise would swamp those of values.
    """

    def flat(library, p):
        return np.concatenate([np.ravel(leaf) for leaf in nest.leaves(row(library, p))])

    def difference(f):
        return (f(POINT + step * DIRECTION) - f(POINT - step * DIRECTION)) / (2 * step)

    def assert_near(ours, expected):
        assert_allclose(ours, expected, rtol=rtol, atol=rtol * np.abs(expected).max() + 1e-9)

    def loss(p):
        y = flat(tape.scipy, p)
        return np.sum(np.real(weights * y) + np.real(y * np.conj(y)))

    expected = flat(scipy, POINT)
    weights = np.cos(np.arange(expected.size))
    slopes = difference(lambda p: flat(scipy, p))
    assert np.abs(slopes).max() > 1e-3
    assert_allclose(flat(tape.scipy, POINT), expected, rtol=value_rtol, atol=value_rtol)
    value, tangent = tape.jvp(lambda p: flat(tape.scipy, p), (POINT,), (DIRECTION,))
    assert_allclose(value, expected, rtol=value_rtol, atol=value_rtol, strict=True)
    assert_near(tangent, slopes)
    gradient, curvature = tape.jvp(tape.grad(loss), (POINT,), (DIRECTION,))
    chained = np.sum(np.real((weights + 2 * np.conj(expected)) * tangent))
    assert_allclose(gradient @ DIRECTION, chained, rtol=1e-6, atol=1e-9)
    assert_near(curvature, difference(tape.grad(loss)))
