"""Ops with no scalar code of their own, in a loop: their values, and that Python is not called."""

import math

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tape
from tape.compiler.loops.runtime.kernels import BoundKernel
from tests.compiler.loops.reports import loops_of

pytestmark = pytest.mark.usefixtures("short_loops_rolled")

DATA = np.random.default_rng(0).uniform(0.2, 0.9, 40)
KNOTS = np.linspace(0.2, 0.8, 1000) ** 2
THREE = np.arange(3.0)

STEPS = {
    "angles": lambda a, x: np.hypot(a, x) + np.radians(a * x) + a * np.heaviside(a - x, 0.5),
    "likelihoods": lambda a, x: math.lgamma(a + x) + scipy.special.xlogy(x, a) * math.gamma(a),
    "ufuncs": lambda a, x: np.sum(scipy.special.j0(a * THREE) + scipy.special.beta(a, x)),
    "discrete": lambda a, x: a * np.round(a * x, 2) * np.any(a * THREE > 2 * x),
    "extremes": lambda a, x: (v := np.sin(9 * a * x * THREE))[np.argmax(v)] + np.nanmin(v),
    "complex": lambda a, x: np.exp(1j * a * x).real + np.logaddexp.reduce(a * THREE),
    "table": lambda a, x: np.interp(a * x, KNOTS, np.sqrt(KNOTS), right=2.0),
    "bins": lambda a, x: a * np.searchsorted(KNOTS, a * x) + np.searchsorted(THREE, 1.0 + 0 * a),
}


def looped(step):
    def f(a):
        total = 0.0
        for x in DATA:
            total = 0.5 * total + step(a + 1e-5 * total, x)
        return total

    return f


@pytest.mark.parametrize("name", STEPS)
def test_it_runs_without_python(name, monkeypatch):
    monkeypatch.setattr(BoundKernel, "_call_back", lambda *_: pytest.fail("it called back"))
    f = looped(STEPS[name])
    compiled = tape.function(tape.value_and_grad(f))
    for a in 0.7, 0.93:
        value, slope = compiled(a)
        assert_allclose(value, f(a), rtol=1e-12)
        assert_allclose(slope, (f(a + 1e-7) - f(a - 1e-7)) / 2e-7, rtol=1e-6)
    assert ": rolled" in loops_of(compiled, 0.7)[0]


def test_explain_names_what_calls_back():
    compiled = tape.function(looped(lambda a, x: np.fft.fft(a * THREE)[1].real))
    assert "calls back into Python for fft" in loops_of(compiled, 0.7)[0]


def test_a_warning_is_given_only_for_the_data_that_causes_it():
    compiled = tape.function(looped(lambda a, x: np.fmax(np.nanmax(a * THREE), 0)))
    compiled(0.7)
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        assert compiled(np.nan) == 0


def test_a_list_that_outlasts_the_call_does_not_spoil_later_traces():
    history = []

    def step(a, x):
        history.append(a)
        return np.sin(a * x)

    f = looped(step)
    slope = tape.grad(tape.function(f))(0.7)
    assert_allclose(slope, (f(0.7 + 1e-6) - f(0.7 - 1e-6)) / 2e-6, rtol=1e-7)
