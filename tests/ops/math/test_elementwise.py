"""Elementwise rules where the textbook formula cancels, overflows or gives NaN."""

import numpy as np
import pytest
from numpy import inf, nan, pi
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import tape


def slope(f, order=1):
    """The elementwise derivative of `f`, of any order."""
    return f if not order else tape.grad(lambda x: np.sum(slope(f, order - 1)(x)))


@pytest.mark.parametrize(
    ("f", "x", "first", "second"),
    [
        (lambda x: x ** np.arange(4.0), 0.0, 1, 2),
        (lambda x: x ** np.arange(4, dtype=np.uint8), 0.0, 1, 2),
        (lambda x: np.float_power(x, np.arange(4)), 0.0, 1, 2),
        (lambda y: 0.0**y, 2.5, 0, 0),
        (lambda y: np.power(inf, y), -1.0, 0, 0),
        (lambda y: 1e-200 / y, 1e-160, -1e120, 2e280),
        (lambda y: 1e300 / y, 1e200, -1e-100, 2e-300),
        (lambda x: np.hypot(x, 4e200), 3e200, 0.6, 0.128e-200),
        (lambda x: np.hypot(x, 4e-200), 3e-200, 0.6, 0.128e200),
        (lambda x: np.hypot(x, 1), 1e10, 1, 1e-30),
        (lambda x: np.hypot(x, 0), 0.0, 0, 0),
        (lambda x: np.hypot(x, 1), -inf, -1, 0),
        (lambda x: np.hypot(x, inf), 1.0, 0, 0),
        (lambda x: np.arctan2(x, 1e200), 1e200, 0.5e-200, 0),
        (lambda x: np.arctan2(x, 1e-100), 1e-100, 0.5e100, -0.5e200),
        (lambda x: np.arctan2(x, 0), 0.0, 0, 0),
        (lambda x: np.arctan2(1, x), inf, 0, 0),
        (lambda x: 1e300 * np.arctan(x), 1e200, 1e-100, -2e-300),
        (np.arctan, inf, 0, 0),
        (np.arcsinh, -1e200, 1e-200, 0),
        (np.arccosh, 1e200, 1e-200, 0),
        (np.arcsin, 1e-20, 1, 1e-20),
        (np.arctanh, 1e-20, 1, 2e-20),
        (np.arctanh, 1 - 2.0**-50, 2.0**49, 2.0**99),
        (np.expm1, -100.0, np.exp(-100), np.exp(-100)),
        (np.tanh, 800.0, 0, 0),
        (lambda x: np.logaddexp(x, -inf), 3.0, 1, 0),
        (lambda x: np.logaddexp(x, inf), 3.0, 0, 0),
        (lambda x: np.logaddexp(x, 1e300), 1e300, 0.5, 0.25),
        (lambda x: np.logaddexp(0, x), 100.0, 1, np.exp(-100)),
        (lambda x: np.logaddexp2(0, x), -2000.0, 0, 0),
        (lambda x: np.logaddexp(np.logaddexp(x - inf, x - inf), x * x), 3.0, 6, 2),
        (np.sinc, 0.0, 0, -(pi**2) / 3),
        (np.sinc, 1e-9, -1e-9 * pi**2 / 3, -(pi**2) / 3),
        (np.i0, 0.0, 0, 0.5),
        (np.i0, 1e-30, 0.5e-30, 0.5),
        (lambda x: np.fmod(1.0, x), 0.1, -9, 0),
        (lambda x: np.fmax(np.sqrt(x), x * x), -3.0, -6, 2),
        (lambda x: np.fmin(x, nan), 1.0, 1, 0),
        (lambda x: np.fmax(x, 1), 1.0, 0.5, 0),
        (lambda x: np.heaviside(np.array([-1, 0, 1]), x * x), 3.0, 6, 2),
        (lambda x: np.nan_to_num(np.log(x)) + x * x, -3.0, -6, 2),
        (lambda x: np.modf(x)[0], inf, 1, 0),
    ],
)
def test_first_and_second_derivatives_at_an_edge(f, x, first, second):
    with np.errstate(invalid="ignore"):
        assert_allclose([slope(f)(x), slope(f, 2)(x)], [first, second], 1e-12)


def test_sinc_and_i0_to_higher_orders():
    x = np.array([0, 1e-3, 0.3, 0.5, 0.9, -2.5, 30, 700])
    nodes, weights = np.polynomial.legendre.leggauss(40)
    for n in (1, 2, 3, 4):
        assert_allclose(slope(np.i0, n)(x), special.ivp(0, x, n), 1e-12)
        waves = (pi * nodes) ** n * np.cos(pi * np.outer(x[:6], nodes) + n * pi / 2)
        assert_allclose(slope(np.sinc, n)(x[:6]), waves @ weights / 2, 1e-11, 1e-13)


@pytest.mark.parametrize("side", [0.0, -0.0])
@pytest.mark.parametrize("at", [2.0, -2.0])
@pytest.mark.parametrize("name", "sqrt log arcsin arccos arctan arcsinh arccosh arctanh".split())
def test_on_a_branch_cut_the_sign_of_zero_picks_the_side(name, at, side):
    f, nudge = getattr(np, name), np.copysign(1e-9, side)
    point = (lambda a, b: complex(b, a)) if name in ("arctan", "arcsinh") else complex
    gradient = tape.grad(lambda z: np.real((1 + 2j) * f(z)))
    assert_allclose(gradient(point(at, side)), gradient(point(at, nudge)), 1e-7)


@pytest.mark.parametrize(
    ("f", "x"), [(np.arctan, 300), (np.arcsinh, 300), (lambda x: np.hypot(x, x), 3e4)]
)
def test_half_precision_does_not_overflow_on_the_way(f, x):
    gradient = slope(f)(np.array([x], np.float16))
    assert gradient.dtype == np.float16
    assert_allclose(gradient, slope(f)(float(x)), 1e-2)


def test_nan_to_num_in_place_and_on_complex_parts():
    def f(z):
        y = z + np.array([complex(nan, 0), complex(0, inf)])
        assert np.nan_to_num(y, copy=False, posinf=0) is y
        return np.sum(y.real + 2 * y.imag)

    assert_array_equal(tape.grad(f)(np.array([1j, 2])), [2j, 1])


def test_real_if_close_drops_only_a_negligible_imaginary_part():
    assert np.real_if_close(tape.tensor([1 + 1e-15j])).dtype == float
    assert np.real_if_close(tape.tensor([1 + 1e-12j])).dtype == complex


def test_integers_give_what_numpy_gives():
    n = np.array([1, 5, -7], np.int8)
    for f in (np.sinc, np.i0, np.angle, np.fix, np.nan_to_num, np.emath.sqrt, np.unwrap):
        assert_array_equal(f(tape.tensor(n)).numpy(), f(n), strict=True)
    for f in (np.modf, np.frexp, lambda x: np.divmod(x, 3)):
        assert_array_equal([y.numpy() for y in f(tape.tensor(n))], f(n), strict=True)
