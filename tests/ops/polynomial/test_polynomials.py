"""Polynomials, old and new."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
import tape.numpy as tnp
from tape.numpy.polynomial import Chebyshev, Polynomial, legendre
from tape.testing import check_gradients
from tests.ops.math.test_reductions import gradient, row_sums_of_hessian


@pytest.mark.parametrize(
    "at_two",
    [
        lambda c: np.polyval(c, 2),
        lambda c: np.poly1d(c)(2),
        lambda c: tnp.poly1d(list(c))(2),
        lambda c: np.polyval(np.polymul(c, [1, -1]), 2),
        lambda c: np.polyval(np.polydiv(c, [1, 0, 0, 0])[1], 2),
        lambda c: np.polyder(np.polyint(tnp.poly1d(c)))(2),
        lambda c: (Polynomial(c[::-1]) * Polynomial([-1, 1]) + 0).integ().deriv()(2),
        lambda c: Polynomial(c[::-1]).convert(kind=Chebyshev)(2),
    ],
)
def test_coefficients_that_are_zero_keep_their_gradients(at_two):
    assert_allclose(gradient(at_two, [0, 0, 0]), [4, 2, 1])


def assert_follows_numpy(program, *arrays):
    for ours, theirs in zip(
        program(tnp, *map(tape.tensor, arrays)), program(np, *arrays), strict=True
    ):
        assert_allclose(ours, theirs, rtol=1e-9)
    check_gradients(lambda *xs: program(tnp, *xs), *arrays, modes=["reverse"])


C, X, Y = np.array([[0.5, -1, 2], [-1, 0.2, 0.9], [1, 3, -2]])


@pytest.mark.parametrize("name", "Polynomial Chebyshev Legendre Hermite HermiteE Laguerre".split())
def test_series_objects_carry_gradients(name):
    def program(np, c, x, y):
        series, domain = getattr(np.polynomial, name), [-3, 2]
        p, q = series(c, domain), series.fromroots(x[:2], domain)
        r = (p * q - c[0] * p**2).deriv().integ(lbnd=1) / c[1] + q % series([1, 2], domain)
        return r(x), p(q)(y), p.trim().convert().coef, q.roots(), series.fit(x, y, 1)(0.5)

    assert_follows_numpy(program, C, X, Y)


def test_poly1d_objects_carry_gradients():
    def program(np, c, x, y):
        p, q = np.poly1d(c), np.poly1d(y[:2], r=True)
        quotient, remainder = (p * q + p) / q
        return (p(q) - q**2).deriv()(x), np.polyint(p / y[0])(x), quotient(x), remainder(x), q.r

    assert_follows_numpy(program, C, X, Y)


def test_powers_are_smooth_at_zero():
    assert_array_equal(row_sums_of_hessian(lambda x: np.vander(x, 4), [0]), [2])


def test_a_root_at_zero_moves_with_the_constant_term():
    # The roots of x**2 - 2 x + c are 1 -+ sqrt(1 - c).
    assert_allclose(gradient(lambda p: np.min(np.roots(p)), [1, -2, 0]), [0, 0, 0.5])


def test_a_repeated_root_is_loud_only_if_it_is_used():
    p = [1, -2, 0, 0]
    assert_allclose(gradient(lambda p: np.max(np.roots(p)), p), [-2, -1, -0.5, -0.25])
    assert not np.isfinite(gradient(lambda p: np.min(np.roots(p)), p)).any()


def test_a_poor_fit_warns():
    with pytest.warns(np.exceptions.RankWarning):
        np.polyfit([1, 1, 1], tape.tensor([1.0, 2.0, 3.0]), 1)


def test_series_take_lists_of_tensors():
    assert_allclose(gradient(lambda c: legendre.legval(0.5, [c[0], 1, c[1]]), [1, 1]), [1, -0.125])


def test_series_of_plain_numbers_are_numpys():
    ours, theirs = Chebyshev([1, 2, 0]), np.polynomial.Chebyshev([1, 2, 0])
    assert isinstance(theirs, Chebyshev) and not isinstance(theirs, Polynomial)
    assert ours * theirs == theirs**2 == pickle.loads(pickle.dumps(ours**2))
    assert type(ours([0.5])) is np.ndarray
    assert str(Chebyshev(tape.tensor([1.0, 2.0, 0.0]))) == str(theirs)


def test_the_package_loads_when_it_is_first_used():
    program = """
import sys, tape, tape.numpy as np
assert "numpy.polynomial" not in sys.modules
assert tape.grad(lambda c: np.polynomial.polynomial.polyval(2.0, [c, c]))(1.0) == 3
import tape.numpy.polynomial.chebyshev as chebyshev
assert chebyshev.Chebyshev is np.polynomial.Chebyshev
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(
    not hasattr(np.polynomial.polynomial.polyval2d, "_implementation"),
    reason="this NumPy does not dispatch it",
)
def test_plain_numpy_finds_the_series_functions_that_it_dispatches():
    program = """
import tape
from numpy.polynomial.polynomial import polyval2d
assert tape.grad(lambda x: polyval2d(x, x, [[0, 1], [2, 0]]))(1.0) == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)
