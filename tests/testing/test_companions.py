"""`check_gradient_function`, `taylor_test` and the strategies."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import special
from scipy.optimize import rosen, rosen_der, rosen_hess

import tape
from tape.testing import check_gradient_function, check_gradients, strategies, taylor_test

X = np.array([0.4, -1.3, 2.1])
A = np.arange(6.0).reshape(2, 3)

RIGHT = {
    "vector": (rosen, rosen_der, X),
    "float32": (rosen, rosen_der, X.astype(np.float32)),
    "list": (lambda x: rosen(np.array(x)), rosen_der, [1.0, 2.0, 3.0]),
    "jacobian": (rosen_der, rosen_hess, X),
    "number": (math.sin, math.cos, 1e7),
    "further arguments": (lambda x, a, n: x @ a * n, lambda x, a, n: a * n, X, X + 1, 2),
    "each argument": (lambda a, n, x: a * n * x, lambda a, n, x: (n * x, None, a * n), 2.0, 3, 4.0),
    "nest": (
        lambda p: p["a"] * p["b"].sum(),
        lambda p: {"b": p["a"] + 0 * X, "a": p["b"].sum()},
        {"a": 2.0, "b": X},
    ),
    "pair": (lambda p: p[0] * p[1], lambda p: (p[1], p[0]), (2.0, 3.0)),
    "complex": (lambda z: np.sum(z * z).real, lambda z: 2 * np.conj(z), X + 1j),
}


@pytest.mark.parametrize("case", RIGHT.values(), ids=RIGHT)
def test_a_hand_written_gradient_passes_unless_it_is_off(case):
    f, df, *args = case
    check_gradient_function(f, df, *args)
    with pytest.raises(AssertionError, match=r"0\.999001 times the true derivative"):
        check_gradient_function(lambda *xs: 1.001 * f(*xs), df, *args)


def test_a_hand_written_gradients_worst_element_is_named():
    with pytest.raises(AssertionError, match=r"d result / d x\[1\] is 0, but .* give -2\.6 "):
        check_gradient_function(lambda x: x @ x, lambda x: 2 * x * [1, 0, 1.01], X)


def test_a_hand_written_gradient_of_the_wrong_form_is_refused():
    with pytest.raises(AssertionError, match=r"shape \(3, 2\).*shape \(2, 3\)\. Is it transposed"):
        check_gradient_function(lambda a: np.sum(A * a), lambda a: A.T, A)
    with pytest.raises(tape.TapeError, match="real numbers"):
        check_gradient_function(np.sin, np.cos, 1j)
    with pytest.raises(tape.TapeError, match="nothing to vary"):
        check_gradient_function(np.sin, lambda x: None, 1.0)


@pytest.mark.parametrize(
    ("f", "df", "x", "rate"),
    [
        (rosen, rosen_der, X, 2),
        (rosen, lambda x: 1.001 * rosen_der(x), X, 1),
        (np.sin, None, 1e7, 2),
        (np.sin, None, 0.0, 3),
        (np.log, None, X * 1e-7j, 2),
        (lambda x: x * tape.stop_gradient(x), None, X, 1),
        (lambda x: A @ x, None, X, np.inf),
    ],
)
def test_the_taylor_rate(f, df, x, rate):
    assert taylor_test(f, x, df=df).rate == pytest.approx(rate, abs=0.05)


def test_a_taylor_plot_shows_the_remainders():
    result = taylor_test(np.square, 1.0)
    ax = result.plot(Figure().subplots())
    steps, remainders = ax.lines[1].get_data()
    np.testing.assert_allclose(remainders[:5] / remainders[0], (steps[:5] / steps[0]) ** 2)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert "rate 2.00" in ax.lines[1].get_label()


@pytest.mark.parametrize("f", [np.log, np.arccos, np.arccosh, np.power, np.maximum, special.logit])
@given(data=st.data())
def test_arguments_lie_in_a_functions_domain(f, data):
    check_gradients(f, *data.draw(strategies.arguments_of(f)))


@given(strategies.arrays(1e-3, 10, shape=(2, 3), dtype=np.float32, log=True))
def test_arrays_are_as_asked_and_have_no_ties(x):
    assert (x.shape, x.dtype, len(np.unique(x))) == ((2, 3), np.float32, 6)
    assert 1e-3 <= x.min() < x.max() <= 10


@given(strategies.positive_definite(dtype=complex), strategies.invertible(3))
def test_matrices_are_well_conditioned(a, b):
    np.testing.assert_array_equal(a, a.conj().T)
    for values in np.linalg.eigvalsh(a), np.linalg.svdvals(b):
        assert 1 < values.min() <= values.max() < 4
    check_gradients(np.linalg.cholesky, a)


def test_a_strategy_refuses_what_it_cannot_draw():
    for make in (
        lambda: strategies.arrays(2, 1),
        lambda: strategies.arrays(-1, 1, log=True),
        lambda: strategies.arrays(dtype=int),
        lambda: strategies.arguments_of(lambda x: np.log(x - 100)),
    ):
        with pytest.raises(tape.TapeError):
            make()
