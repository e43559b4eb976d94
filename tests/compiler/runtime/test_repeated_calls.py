"""Compiled calls inside `iterate` and `recompute`, which run them again in the backward pass."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
import tape.numpy as tnp

SEEN = tape.tensor(np.cos(np.arange(200.0)).reshape(50, 4))
A = np.array([0.2, 0.3])


def step(i, state):
    mean, total, move = state
    surprise = SEEN[i] - move @ mean
    return mean + 0.3 * surprise, total + np.log(1 + surprise @ surprise), move


def start(a):
    return tnp.zeros(4), 0.0, np.sum(a) * np.eye(4) + 0.1


def iterated(step, a):
    return tape.iterate(step, start(a), 20)


def recomputed(step, a):
    state = start(a)
    for i in range(4):
        state = tape.recompute(step)(i % 2, state)
    return state


def nested(step, a):
    return tape.recompute(lambda a: tape.iterate(tape.recompute(step), start(a), 3))(a)


def gradient_after_a_forward_pass(f):
    with tape.Tape() as t:
        a = t.watch(A)
        y = tape.jvp(lambda b: f(a * b)[1], (1.0,), (1.0,))[0]
    return t.gradient(y, a)


TRANSFORMS = {
    "scalar hessian": lambda f: tape.hessian(lambda a: f(a)[1])(0.5),
    "hessian": lambda f: tape.hessian(lambda a: f(a)[1])(A),
    "jacobian": lambda f: tape.jacobian(lambda a: f(a)[0], mode="reverse")(A),
    "jvp of a pullback": lambda f: tape.jvp(tape.vjp(lambda a: f(a)[1], A)[1], (1.0,), (1.0,))[1],
    "gradient after a forward pass": gradient_after_a_forward_pass,
}


@pytest.mark.parametrize("loop", [iterated, recomputed, nested])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_derivatives_are_those_of_the_eager_step(name, loop):
    compiled, transform = tape.function(step), TRANSFORMS[name]
    got = transform(lambda a: loop(compiled, a))
    assert_allclose(got, transform(lambda a: loop(step, a)), rtol=1e-10)


def test_a_hessian_does_not_trace_each_step():
    runs = []

    def counted(i, state):
        runs.append(None)
        return step(i, state)

    def python_runs(n):
        compiled = tape.function(counted)
        runs.clear()
        tape.hessian(lambda a: tape.iterate(compiled, start(a), n)[1])(0.5)
        return len(runs)

    assert python_runs(50) <= python_runs(10) + 5


def test_a_step_that_runs_out_of_traces_half_way():
    def branching(i, state):
        return step(int(f"{i}"), state)  # no loop can roll this, and each `i` needs a trace

    def slope(step):
        return tape.grad(lambda a: iterated(step, a)[1])(0.5)

    with pytest.warns(RuntimeWarning, match="eagerly"):
        got = slope(tape.function(branching))
    assert_allclose(got, slope(branching), rtol=1e-10)
