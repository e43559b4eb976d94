import numpy as np
import pytest
import scipy.integrate

import tape
from tape.scipy.integrate import odeint, solve_ivp
from tests.checks import assert_close

TIMES = np.array([0, 0.3, 1.1, 2])


def decay(y0, rate, source, method, times=TIMES):
    """y' = source - rate * y, with `rate` in args and `source` closed over."""
    if method == "odeint":
        return odeint(lambda y, t, k: source - k * y, y0, times, (rate,))[:, 0]
    span, options = times[[0, -1]], {"args": (rate,), "rtol": 1e-7, "atol": 1e-9}
    return solve_ivp(lambda t, y, k: [source - k * y[0]], span, [y0], method, times, **options).y[0]


def exact(y0, rate, source, times=TIMES):
    return source / rate + (y0 - source / rate) * np.exp(-rate * (times - times[0]))


@pytest.mark.parametrize(
    ("method", "rate"),
    [(m, 1.5) for m in ("RK45", "RK23", "DOP853", "LSODA", "odeint")]
    + [(m, 2000.0) for m in ("Radau", "BDF", "odeint")],
)
def test_values_are_scipys_and_derivatives_the_equations(method, rate):
    point, weights = (2.0, rate, 0.5 * rate), np.arange(1.0, 5)
    value, pullback = tape.vjp(lambda *p: decay(*p, method), *point)
    assert_close(value, decay(*point, method))
    assert_close(pullback(weights), tape.vjp(exact, *point)[1](weights), 1e-5, 1e-8)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_second_derivatives_backwards_in_time_from_an_equilibrium(method):
    times, p, v = TIMES[::-1] / 2, np.array([1.0, 1.5, 1.5]), np.array([0.3, -1, 0.7])
    ours = tape.hvp(lambda p: decay(*p, method, times)[-1], (p,), (v,))
    assert_close(ours, tape.hvp(lambda p: exact(*p, times)[-1], (p,), (v,)), 1e-5)


def test_dense_output_and_vectorized_systems():
    def positions(omega):
        matrix = tape.numpy.array([[0, 1], [-(omega**2), 0]])
        options = {"dense_output": True, "vectorized": True, "rtol": 1e-8, "atol": 1e-10}
        result = solve_ivp(lambda t, y: matrix @ y, (0, 2), [1, 0], **options)
        return result.sol(0.7)[0], result.sol([1.0, 1.5])[0], result.y[0, -1]

    slopes = tape.jvp(positions, (2.0,), (1.0,))[1]
    assert_close(slopes, tuple(-t * np.sin(2 * t) for t in (0.7, np.array([1, 1.5]), 2)), 1e-5)


def test_a_stiff_nonlinear_system_matches_finite_differences():
    def final(solve, k, **options):
        def robertson(t, y):
            made, used = k * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
            return [-made, made - used, used]

        return solve(robertson, (0, 40), [1, 0, 0], "Radau", **options).y[0, -1]

    tight = [final(scipy.integrate.solve_ivp, k, rtol=1e-9, atol=1e-12) for k in (0.0399, 0.0401)]
    ours = tape.grad(lambda k: final(solve_ivp, k, rtol=1e-5, atol=1e-9))(0.04)
    assert_close(ours, (tight[1] - tight[0]) / 2e-4, 1e-4)


def test_a_solution_that_blows_up_raises():
    with pytest.raises(tape.TapeError, match="solve_ivp failed"):
        tape.grad(lambda p: solve_ivp(lambda t, y: y * y, (0, 2), [p]).y[0, -1])(1.0)


@pytest.mark.parametrize("method", ["RK45", "Radau", "odeint"])
def test_start_end_and_output_times_have_derivatives(method):
    weights = np.arange(1.0, 5)
    ours = tape.grad(lambda t: weights @ decay(2.0, 1.5, 0.7, method, t))(TIMES)
    assert_close(ours, tape.grad(lambda t: weights @ exact(2.0, 1.5, 0.7, t))(TIMES), 1e-5)


def test_the_ends_of_the_span_have_second_derivatives():
    def final(span):
        return solve_ivp(lambda t, y: -t * y, span, [1.0], rtol=1e-8).y[0, -1]

    span = np.array([0.4, 1.3])
    expected = tape.hessian(lambda s: np.exp((s[0] ** 2 - s[1] ** 2) / 2))(span)
    assert_close(tape.hessian(final)(span), expected, 1e-5)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_term_whose_parameter_is_zero_still_sets_the_steps(method):
    def final(p):
        slope = lambda t, y: p[0] * np.cos(3 * t) + p[1] + 0 * y  # noqa: E731
        return solve_ivp(slope, (0, 4), [0.0], method, rtol=1e-7).y[0, -1]

    assert_close(tape.grad(final)(np.array([0.0, 1.0])), [np.sin(12) / 3, 4], 1e-5)


def test_a_short_pulse_that_the_solver_found_is_not_missed():
    def dose(p):
        return odeint(lambda y, t: p * np.exp(-10 * (t - 5) ** 2), 0.0, np.linspace(0, 10, 101))[
            -1, 0
        ]

    assert_close(tape.value_and_grad(dose)(1.0), ((np.pi / 10) ** 0.5,) * 2, 1e-5)
