"""Higher derivatives of custom rules whose pullbacks use the values of their bodies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape import NoGradientError, custom_gradient, grad


def forward(f):
    return lambda x: tape.jvp(f, (x,), (1.0,))[1]


def one_tape(f):
    def second(x):
        with tape.Tape(persistent=True) as t:
            x = t.watch(x)
            slope = t.gradient(f(x), x)
        return t.gradient(slope, x).numpy()

    return second


def mapped(f):
    return lambda x: tape.vmap(f)(x * np.ones(2))[1]


SECOND = {
    "hessian": tape.hessian,
    "reverse over reverse": lambda f: grad(grad(f)),
    "forward over reverse": lambda f: forward(grad(f)),
    "reverse over forward": lambda f: grad(forward(f)),
    "forward over forward": lambda f: forward(forward(f)),
    "one tape": one_tape,
    "vmap inside": lambda f: grad(grad(mapped(f))),
    "vmap between": lambda f: grad(mapped(grad(f))),
    "vmap outside": lambda f: mapped(grad(grad(f))),
    "recomputed": lambda f: grad(grad(tape.recompute(f))),
}
in_every_mode = pytest.mark.parametrize("second", SECOND.values(), ids=SECOND)


def bracket(x, low, high):
    for _ in range(36):
        middle = (low + high) / 2
        below = middle**3 < x
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low, high


@custom_gradient
def cube_root(x):
    low, _ = bracket(x, 0 * x, 1 + x)
    return low, lambda dy: (dy / (3 * low**2),)


@custom_gradient
def cube_root_in_fixed_bracket(x):
    low, _ = bracket(x, 0.0, 9.0)
    return low, lambda dy: (dy / (3 * low**2),)


@custom_gradient
def frozen_cube_root(x):
    y = np.cbrt(tape.stop_gradient(x)) + 0 * x
    return y, lambda dy: (dy * y / (3 * x),)


@in_every_mode
@pytest.mark.parametrize("f", [cube_root, cube_root_in_fixed_bracket, frozen_cube_root])
def test_the_result_has_the_derivative_of_the_rule(f, second):
    assert_allclose(second(f)(8.0), -1 / 144, rtol=1e-7)


def test_third_derivative():
    assert_allclose(grad(grad(grad(frozen_cube_root)))(8.0), 10 / 27 / 256)


@in_every_mode
@pytest.mark.parametrize("slope_at", [lambda low, high: low, lambda low, high: high])
def test_values_of_a_body_that_contradicts_its_rule_are_refused(slope_at, second):
    @custom_gradient
    def f(x):
        low, high = bracket(x, 0 * x, 1 + x)
        slope = 1 / (3 * slope_at(low, high) ** 2)
        return low, lambda dy: (dy * slope,)

    assert_allclose(grad(f)(8.0), 1 / 12)
    with pytest.raises(NoGradientError, match="intermediate values"):
        second(f)(8.0)


@in_every_mode
def test_values_of_a_body_that_agrees_with_its_rule_are_believed(second):
    @custom_gradient
    def softplus(x):
        e = np.exp(x)
        return np.log1p(e), lambda dy: (dy * e / (1 + e),)

    assert_allclose(second(softplus)(0.0), 0.25)


def test_a_surrogate_slope_is_believed():
    @custom_gradient
    def spike(x):
        smooth = np.tanh(x)
        return np.sign(smooth), lambda dy: (dy * (1 - smooth**2),)

    assert_allclose(grad(grad(spike))(0.5), -2 * np.tanh(0.5) / np.cosh(0.5) ** 2)
