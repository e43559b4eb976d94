"""ODEs whose right-hand sides switch, at times that may move with tracked values."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape.scipy.integrate import odeint, solve_ivp

MODES = {"reverse": tape.grad, "forward": lambda f: lambda p: tape.jvp(f, (p,), (1.0,))[1]}
in_both_modes = pytest.mark.parametrize("derivative", MODES.values(), ids=MODES)


def level(inflow, rtol=1e-7, **options):
    """The last level of a tank that leaks, as a function of the inflow's parameter."""

    options |= {"rtol": rtol, "atol": rtol / 100}

    def f(p):
        solution = solve_ivp(lambda t, y: inflow(t, y[0], p) - y, (0, 3), [0], **options)
        return solution.y[0, -1]

    return f


JUMPS = {
    "if": lambda t, y, p: 1.0 if t < p else 0.0,
    "float": lambda t, y, p: float(t < p),
    "where": lambda t, y, p: np.where(t - p > 0, 0.0, 1.0),
    "heaviside": lambda t, y, p: np.heaviside(p - t, 0.5),
    "sign": lambda t, y, p: np.sign(np.sin(p * t)),
    "copysign": lambda t, y, p: np.copysign(1.0, p - t),
    "quotient": lambda t, y, p: (t - p) / abs(t - p),
    "floor": lambda t, y, p: np.floor(t / p),
    "int": lambda t, y, p: int(t / p),
    "math.floor": lambda t, y, p: math.floor(t / p),
    "round": lambda t, y, p: round(t / p),
    "np.round": lambda t, y, p: np.round(t / p),
    "astype": lambda t, y, p: np.divide(t, p).astype(int),
    "sawtooth": lambda t, y, p: t % p,
    "searchsorted": lambda t, y, p: [1, 0, 2][np.searchsorted(p * np.array([1, 2]), t)],
    "argmax": lambda t, y, p: np.argmax(np.stack([p, t + 0 * p])),
    "pulse": lambda t, y, p: float(p < t < p + 0.5),
    "small": lambda t, y, p: 5 + 0.01 * (t < p),
    "after a fixed jump": lambda t, y, p: p * (t < 1) + (t > p),
    "state": lambda t, y, p: 3.0 if y < p else 2.0,
    "state against time": lambda t, y, p: p if y < 2 - t else 2 * p,
}


@pytest.mark.parametrize("inflow", JUMPS.values(), ids=JUMPS)
def test_a_jump_that_moves_adds_its_term(inflow):
    by_scipy = level(inflow, rtol=1e-12, max_step=0.1)
    expected = (by_scipy(1.302) - by_scipy(1.298)) / 0.004
    assert_allclose(tape.grad(level(inflow, rtol=1e-6))(1.3), expected, rtol=2e-4)


@in_both_modes
@pytest.mark.parametrize("options", [{"method": "Radau"}, {"rtol": 1e-4}])
def test_it_does_with_any_solver(options, derivative):
    assert_allclose(derivative(level(JUMPS["if"], **options))(1.3), np.exp(-1.7), rtol=1e-4)


def test_odeint_follows_a_switch_at_a_variable():
    stop = tape.Variable(1.3)
    with tape.Tape() as t:
        y = odeint(lambda y, t: float(t < stop) - y, [0.0], [0.0, 3.0])[-1, 0]
    assert_allclose(t.gradient(y, stop), np.exp(-1.7), rtol=1e-5)


def test_a_solution_that_slides_along_a_switch_is_refused():
    def final(p):
        return solve_ivp(lambda t, y: -np.sign(y - p), (0, 1.1), [0.0], max_step=0.01).y[0, -1]

    with pytest.raises(tape.NoGradientError, match="back and forth"):
        tape.grad(final)(1.0)


FIRST_SECOND = np.exp(-2) - np.exp(-3)
HARMLESS = {
    "fixed jump": (lambda t, y, p: p * (t < 1), FIRST_SECOND),
    "test of a fixed jump": (lambda t, y, p: max(p * (t < 1), 0.5), FIRST_SECOND),
    "test after a fixed jump": (lambda t, y, p: max(p, 0.5) if t < 1 else 0.0, FIRST_SECOND),
    "frozen time": (lambda t, y, p: p * (t < tape.stop_gradient(p) - 0.3), FIRST_SECOND),
    "kink": (lambda t, y, p: t - p if t > p else 0.0, np.exp(-1.7) - 1),
    "kink by where": (lambda t, y, p: np.where(t > p, t - p, 0), np.exp(-1.7) - 1),
    "kink by interp": (lambda t, y, p: np.interp(t - p, [0, 5], [0, 5]), np.exp(-1.7) - 1),
}


@in_both_modes
@pytest.mark.parametrize(("inflow", "slope"), HARMLESS.values(), ids=HARMLESS)
def test_kinks_and_jumps_at_constant_times_have_their_derivatives(inflow, slope, derivative):
    assert_allclose(derivative(level(inflow))(1.3), slope, rtol=1e-4)


@pytest.mark.parametrize(
    ("inflow", "curvature"),
    [
        (JUMPS["if"], np.exp(-1.7)),
        (lambda t, y, p: t - p if t > p else 0.0, np.exp(-1.7)),
        (lambda t, y, p: np.maximum(t - p, 0), np.exp(-1.7)),
    ],
)
def test_jumps_and_kinks_that_move_have_second_derivatives(inflow, curvature):
    assert_allclose(tape.hessian(level(inflow, rtol=1e-6))(1.3), curvature, rtol=1e-4)


def test_a_persistent_tape_has_the_first_derivative_through_a_kink():
    with tape.Tape(persistent=True) as t:
        p = t.watch(1.3)
        y = level(HARMLESS["kink"][0])(p)
    assert_allclose(t.gradient(y, p), np.exp(-1.7) - 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("inflow", "curvature"),
    [
        (lambda t, y, p: p * p * (t < 1), 2 * FIRST_SECOND),
        (lambda t, y, p: np.maximum(t - p, 0) ** 2, 2 - 2 * np.exp(-1.7)),
    ],
)
def test_fixed_jumps_and_smooth_switches_have_second_derivatives(inflow, curvature):
    assert_allclose(tape.hessian(level(inflow))(1.3), curvature, rtol=1e-4)
