"""ODE solvers under `tape.function` and `vmap`, where our steppers stand in for SciPy's."""

import numpy as np
import pytest
import scipy.integrate

import tape
from tape.scipy.integrate import odeint, solve_ivp
from tests.checks import assert_close
from tests.scipy.test_events import POINT, exact_landing, landing
from tests.scipy.test_integrate import TIMES, decay, exact
from tests.scipy.test_switches import JUMPS, level

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # that a call runs eagerly


def van_der_pol(t, y, mu):
    return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau"])
def test_each_example_takes_the_steps_that_scipy_would(method):
    def solve(mu, solver=solve_ivp):
        return solver(van_der_pol, (0, 2), [2, 0], method, TIMES, args=(mu,)).y

    mus = np.array([0.5, 4.0])
    expected = np.stack([solve(mu, scipy.integrate.solve_ivp) for mu in mus])
    assert_close(tape.vmap(solve)(mus), expected, 1e-7)


@pytest.mark.parametrize(("method", "rate"), [("RK45", 1.5), ("Radau", 2000.0)])
def test_one_program_serves_any_parameters(method, rate):
    ours = tape.function(tape.value_and_grad(lambda p: np.sum(decay(*p, method) ** 2)))
    expected = tape.value_and_grad(lambda p: np.sum(exact(*p) ** 2))
    # The second point is an equilibrium, where the values alone would allow steps of any length.
    for point in np.array([[2, rate, 0.5 * rate], [1, 2 * rate, 2 * rate]]):
        assert_close(ours(point), expected(point), 1e-5, 1e-8)


def test_a_compiled_batch_has_each_examples_gradient():
    def total(rates):
        return np.sum(tape.vmap(lambda k: odeint(lambda y, t: -k * y, 1.0, TIMES)[-1])(rates))

    rates = np.array([0.1, 1.0, 3.0])
    assert_close(tape.function(tape.grad(total))(rates), -2 * np.exp(-2 * rates), 1e-5)


def test_events_are_compiled():
    ours = tape.function(tape.grad(lambda p: landing(p).sum()))
    for point in POINT * [[1, 1], [0.3, 2]]:
        assert_close(ours(point), tape.grad(lambda p: exact_landing(p).sum())(point), 1e-6)


def test_switches_are_compiled():
    ours = tape.function(tape.grad(level(JUMPS["if"])))
    for p in np.array([1.3, 2.1]):
        assert_close(ours(p), np.exp(p - 3), 1e-5)


def test_the_steps_between_the_ends_are_refused_under_vmap():
    with pytest.raises(tape.TapeError, match="give t_eval"):
        tape.vmap(lambda k: solve_ivp(lambda t, y: -k * y, (0, 1), [1.0]).y.sum())(np.ones(2))
