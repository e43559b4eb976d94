"""The times and the states of an ODE's events move with its parameters."""

import numpy as np
import pytest

import tape
from tape.scipy.integrate import solve_ivp
from tests.checks import assert_close

POINT = np.array([9.8, 5.0])


def ground(t, y):
    return y[0]


ground.terminal, ground.direction = True, -1


def fall(gravity, start, state, **options):
    return solve_ivp(lambda t, y: [y[1], -gravity], (start, 20), state, events=ground, **options)


def landing(p, **options):
    result = fall(p[0], 0, [p[1], 0], **options)
    return np.stack(
        [result.t_events[0][0], result.y_events[0][0, 1], result.t[-1], result.y[1, -1]]
    )


def exact_landing(p):
    time = np.sqrt(2 * p[1] / p[0])
    return np.stack([time, -p[0] * time] * 2)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_terminal_event_moves_the_end(method, mode):
    ours = tape.jacobian(lambda p: landing(p, method=method), mode=mode)(POINT)
    assert_close(ours, tape.jacobian(exact_landing)(POINT), 1e-6)


def test_an_event_has_second_derivatives():
    ours, exact = (tape.hessian(lambda p, f=f: f(p).sum())(POINT) for f in (landing, exact_landing))
    assert_close(ours, exact, 1e-6)


def test_a_solution_can_start_where_an_event_ended_the_last():
    def second_landing(p):
        first = fall(p[0], 0, [p[1], 0])
        return fall(p[0], first.t[-1], [1e-12, -0.8 * first.y[1, -1]]).t[-1]

    expected = tape.grad(lambda p: 2.6 * exact_landing(p)[0])(POINT)
    assert_close(tape.grad(second_landing)(POINT), expected, 1e-6)


def test_every_occurrence_moves_and_an_event_may_close_over_tracked_values():
    def crossings(level):
        options = {"events": lambda t, y: y[0] - level, "rtol": 1e-8, "atol": 1e-10}
        return solve_ivp(lambda t, y: [y[1], -y[0]], (0, 6), [1, 0], **options).t_events[0]

    assert_close(tape.jvp(crossings, (0.6,), (1.0,))[1], np.array([-1.25, 1.25]), 1e-5)


def test_each_example_has_its_own_event():
    points = POINT * [[1, 1], [0.3, 2]]
    ours = tape.vmap(tape.grad(lambda p: landing(p).sum()))(points)
    assert_close(ours, tape.vmap(tape.grad(lambda p: exact_landing(p).sum()))(points), 1e-6)


def test_an_event_that_jumps_is_refused():
    def when(p):
        options = {"events": lambda t, y: float(y[0] > 1) - 0.5}
        return solve_ivp(lambda t, y: p, (0, 2), [0.0], **options).t_events[0][0]

    with pytest.raises(tape.NoGradientError, match="passes smoothly through zero"):
        tape.grad(when)(1.3)
