"""An operand with arithmetic of its own keeps it, or the call raises."""

import operator

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import tape
import tape.numpy as tnp
from tape.scipy import special, stats


class Doubling(np.ndarray):
    def __rmul__(self, other):
        return 2 * self.view(np.ndarray) * other


class Quantity:
    """Takes part in NumPy's protocols as libraries of units do."""

    def __array__(self, dtype=None, copy=None):
        return np.ones(3)

    def __array_function__(self, *args):
        return NotImplemented


class Labelled(np.ndarray):
    """A subclass that leaves arithmetic alone."""


X = np.array([1.0, 2.0, 3.0])
MASKED = np.ma.masked_invalid([1.0, np.nan, 3.0])
SERIES = pd.Series([6.0, 4.0, 2.0], list("cba"))
LABELLED = [SERIES, pd.DataFrame(np.eye(3)), xr.DataArray(X, dims="time")]
COMBINATIONS = [
    *(operator.add, operator.mul, operator.imul, operator.matmul, operator.gt),
    *(np.maximum, tnp.subtract, np.multiply.outer, special.xlogy),
    lambda x, a: np.clip(x, a, None),
    lambda x, a: np.add(x, 1, out=a),
]


def name_of(value):
    return type(value).__name__


@pytest.mark.parametrize("combine", COMBINATIONS)
def test_an_unknown_kind_of_array_raises_beside_a_tracked_tensor(combine):
    with pytest.raises(tape.TapeError, match="arithmetic of its own"):
        tape.vjp(lambda x: combine(x * 1, Quantity()), X)


@pytest.mark.parametrize("other", [MASKED, X.view(Doubling), *LABELLED], ids=name_of)
@pytest.mark.parametrize("combine", [operator.sub, operator.mul, operator.pow, np.maximum])
@pytest.mark.parametrize("x", [X + 0.5, 2.5], ids=name_of)
def test_a_known_kind_keeps_its_arithmetic_on_either_side(other, combine, x):
    for f in (
        lambda x: combine(x, other + 1).sum().sum(),
        lambda x: combine(other + 1, x).sum().sum(),
    ):
        value, slope = tape.jvp(f, (x,), (x,))
        assert_allclose(value, f(x))
        assert_allclose(slope, (f(x * (1 + 1e-6)) - f(x * (1 - 1e-6))) / 2e-6, 1e-6)


@pytest.mark.parametrize("name", "getdata sum median exp array masked_invalid cumsum".split())
@pytest.mark.parametrize("module", [np.ma, tnp.ma])
def test_numpy_ma_loses_no_gradient(module, name):
    try:
        slope = tape.grad(lambda x: getattr(module, name)(x).sum())(X)
    except tape.TapeError:
        return
    plain = getattr(np.ma, name)
    steps = 1e-6 * np.eye(3)
    assert_allclose(slope, [(plain(X + h) - plain(X - h)).sum() / 2e-6 for h in steps], 1e-6)


def test_an_unknown_kind_of_array_is_no_argument_of_a_transform():
    other = Quantity()
    for call in (
        lambda: tape.grad(np.sum)(other),
        lambda: tape.jvp(np.sum, (other,), (other,)),
        lambda: tape.vmap(np.sum)(other),
        lambda: tape.Tape().watch(other),
    ):
        with pytest.raises(tape.TapeError, match="arithmetic of its own"):
            call()


def test_masked_data_and_labels_in_a_loss():
    x = pd.Series(X, list("abc"))
    for loss in (
        lambda k: ((MASKED - k * np.arange(3.0)) ** 2).sum(),
        lambda b: np.sum((b * x - SERIES) ** 2),
        lambda b: (b * x).var(),
    ):
        assert_allclose(tape.grad(loss)(2.0), (loss(2.001) - loss(1.999)) / 0.002)
    with pytest.raises(tape.TapeError, match="arithmetic of its own"):
        tape.grad(lambda mean: stats.norm.logpdf(MASKED, mean).sum())(2.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_compiled_function_keeps_the_mask():
    for call in (
        lambda: tape.function(lambda x: (MASKED * x).sum())(X),
        lambda: tape.function(lambda x: (x * MASKED).sum())(X),
        lambda: tape.function(lambda x, m: (x * m).sum())(X, MASKED),
    ):
        assert call() == 10


def test_an_untracked_tensor_gives_way():
    with tape.Tape():
        ones = tnp.ones(3)
        assert (ones * MASKED).sum() == (MASKED * ones).sum() == 4
        assert (ones * SERIES)["a"] == np.multiply(ones, SERIES)["a"] == 2


def test_what_numpy_converts_is_converted():
    assert_allclose(tape.grad(lambda x: np.dot(SERIES, x))(X), [6, 4, 2])
    assert_allclose(tape.grad(lambda mean: stats.norm.logpdf(SERIES, mean).sum())(1.0), 9)
    assert_allclose(tape.grad(lambda x: (x * X.view(Labelled)).sum())(X), X)
