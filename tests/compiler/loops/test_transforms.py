"""`vmap`, `custom_gradient`, `iterate` and tapes, over and inside rolled loops."""

import numpy
import pytest
from numpy.testing import assert_allclose
from scipy.special import digamma

import tape
import tape.numpy as np
from tape.compiler.loops import operations
from tests.compiler.loops.cases import ROLLED, X
from tests.compiler.loops.reports import is_rolled, loops_of

pytestmark = pytest.mark.usefixtures("short_loops_rolled")

BATCH = numpy.stack([X, X[::-1], X * 0.9])


def spill(x):
    """Each example takes its own branches, and its own number of steps."""
    level, path = x[:2] * 1.0, np.zeros(len(x))
    for i in range((40 * x[0]).astype(int) if x[1] > 0.4 else 7):
        level = 0.8 * level + x[i]
        while level[0] > 2:
            level = level * x[i] / 2
        path[i] = level @ level
    return path @ x


BATCHED = {
    "value": (tape.vmap(spill), spill),
    "gradient of each": (tape.vmap(tape.grad(spill)), tape.grad(spill)),
    "gradient of all": (tape.grad(lambda x: tape.vmap(spill)(x).sum()), tape.grad(spill)),
}


@pytest.mark.parametrize("name", BATCHED)
def test_vmap_over_a_loop(name):
    mapped, single = BATCHED[name]
    compiled = tape.function(mapped)
    assert_allclose(compiled(BATCH), [single(x) for x in BATCH], rtol=1e-10)
    assert is_rolled(compiled, BATCH)


def test_long_examples_run_one_at_a_time(monkeypatch):
    monkeypatch.setattr(operations, "BUDGET", 0)
    mapped, single = BATCHED["gradient of each"]
    assert_allclose(tape.function(mapped)(BATCH), [single(x) for x in BATCH], rtol=1e-10)


def test_vmap_of_a_gradient_in_what_the_examples_share():
    def f(weights, x):
        s = 0.0
        for a in x:
            s = np.tanh(weights[0] * s + np.sort(weights * a)[1])
        return s

    each = tape.function(tape.vmap(tape.grad(f), in_axes=(None, 0)))(X[:3], BATCH)
    assert_allclose(each, [tape.grad(f)(X[:3], x) for x in BATCH], rtol=1e-10)


def test_hessian_and_jacobian():
    f = ROLLED["conditions"]
    for transform in tape.hessian, tape.jacobian:
        assert_allclose(tape.function(transform(f))(X), transform(f)(X), rtol=1e-9, atol=1e-12)


def test_a_compiled_loop_under_a_tape():
    f = ROLLED["conditions"]
    assert_allclose(tape.grad(tape.function(f))(X), tape.grad(f)(X), rtol=1e-10)


def test_a_loop_that_reads_a_variable_in_a_training_step():
    rate = tape.Variable(0.5)

    @tape.function
    def train():
        with tape.Tape() as t:
            level = 1.0
            for _ in range(20):
                level = level * rate
        rate.assign(rate + t.gradient(level, rate))

    expected = 0.5
    for _ in range(3):
        train()
        expected += 20 * expected**19
    assert_allclose(rate.numpy(), expected, rtol=1e-13)
    assert is_rolled(train)


@tape.custom_gradient
def clip_gradient(x, limit):
    return x, lambda g: (np.clip(g, -limit, limit), None)


@tape.custom_gradient
def square_root(a):
    root = a + 1
    while np.max(abs(root * root - a)) > 1e-13:
        root = (root + a / root) / 2
    return (root, np.floor(root)), lambda g: (g[0] / (2 * root) + 3 * g[1],)


def with_custom_rules(x):
    u = x[:3] * 1.0
    for i, a in enumerate(x):
        root, whole = square_root(u * u + a)
        u = clip_gradient(1.5 * root - 0.1 * whole - 1, 0.3 + 0.01 * i)
        if a > 0.7:
            u[1] = clip_gradient(u[0] * a, 0.2)
    return u @ x[3:6]


def test_custom_rules_inside_a_loop():
    compiled = tape.function(tape.value_and_grad(with_custom_rules))
    for x in BATCH:
        value, gradient = tape.value_and_grad(with_custom_rules)(x)
        assert_allclose(compiled(x)[0], value, rtol=1e-10)
        assert_allclose(compiled(x)[1], gradient, rtol=1e-9)
    assert is_rolled(compiled, X)


def test_a_pullback_is_not_called_for_a_result_that_is_discarded():
    @tape.custom_gradient
    def biased(x):
        return x * 1, lambda g: (g + 1,)

    def f(x):
        total = 0.0
        for a in x:
            y = biased(a)
            if a > 0.7:
                total += y
        return total

    assert_allclose(tape.function(tape.grad(f))(X), 2.0 * (X > 0.7))


def test_a_custom_rule_that_closes_over_a_tracked_value_is_refused():
    def f(x):
        total = 0.0
        for a in x:
            total += tape.custom_gradient(lambda v: (v * x[0], lambda g: (g,)))(a)
        return total

    with pytest.raises(tape.GradientLostError, match="not one of its positional arguments"):
        tape.function(tape.grad(f))(X)


def test_forward_mode_through_a_custom_rule_unrolls():
    doubled = tape.custom_gradient(lambda v: (v * 1, lambda g: (2 * g,)))

    def f(a):
        for _ in range(10):
            a = doubled(a)
        return a

    compiled = tape.function(lambda a: tape.jvp(f, (a,), (1.0,))[1])
    assert compiled(0.5) == 2**10
    assert "derivative of a custom_gradient pullback" in loops_of(compiled, 0.5)[0]


def grow(i, state):
    amount, rate = state
    return amount * (1 + rate / (i + 1)), rate


@pytest.mark.parametrize("where", ["around", "inside"])
def test_iterate_is_a_rolled_loop(where):
    """The product of 1 + r / k is Gamma(n + 1 + r) / (n! Gamma(1 + r)), so n + 1 at r = 1."""
    n, given = 10_000_000, tape.function(grow) if where == "inside" else grow
    f = tape.value_and_grad(lambda rate: tape.iterate(given, (1.0, rate), n)[0])
    value, slope = (f if where == "inside" else tape.function(f))(1.0)
    assert_allclose(value, n + 1, rtol=1e-8)
    assert_allclose(slope, (n + 1) * (digamma(n + 2) - digamma(2)), rtol=1e-8)
