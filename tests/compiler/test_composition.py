"""`tape.function` with the other transforms, inside and out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
import tape.numpy as tnp
from tests.compiler.common import X, counted


@tape.custom_gradient
def reversed_gradient(x):
    return x * 1, lambda dy: (-3 * dy,)


def model(x):
    u = tnp.zeros(6)
    u[1:] = np.sin(x[:-1] * x[1:])
    with tape.no_recording():
        scale = np.abs(x).max()
    return reversed_gradient(u) * scale + tape.stop_gradient(x) * x**2


def loss(f):
    return lambda x: np.sum(np.cos(f(x)))


TRANSFORMS = {
    "grad": lambda f: tape.grad(loss(f)),
    "jvp": lambda f: lambda x: tape.jvp(f, (x,), (X[::-1],))[1],
    "vmap": lambda f: lambda x: tape.vmap(f)(np.stack([x, 2 * x])),
    "grad of grad": lambda f: tape.grad(loss(tape.grad(loss(f)))),
    "vmap of grad": lambda f: lambda x: tape.vmap(tape.grad(loss(f)))(np.stack([x, 2 * x])),
    "jacobian": lambda f: tape.jacobian(f, mode="reverse"),
    "hessian": lambda f: tape.hessian(loss(f)),
    "recompute": lambda f: tape.grad(loss(tape.recompute(f))),
    "iterate": lambda f: tape.grad(loss(lambda x: tape.iterate(lambda i, s: f(s) / 9, x, 5, 2))),
    "root": lambda f: tape.grad(loss(lambda x: tape.find_root(lambda y: y**3 + y - f(x), X))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_inside_and_out(name):
    transform = TRANSFORMS[name]
    inside, outside = tape.function(transform(model)), transform(tape.function(model))
    for x in (X, 0.99 * X):
        expected = transform(model)(x)
        assert_allclose(inside(x), expected, rtol=1e-9, atol=1e-12)
        assert_allclose(outside(x), expected, rtol=1e-9, atol=1e-12)


def test_under_a_tape_it_is_one_op_and_python_runs_only_to_trace():
    f, runs = counted(model)
    for k in range(3):
        with tape.Tape() as t:
            x = t.watch(X + k)
            y = f(x)
        assert t.num_ops == 1
        assert_allclose(t.gradient(y, x), tape.grad(lambda x: model(x).sum())(X + k))
        traced = len(runs) if k == 0 else traced  # noqa: F821
    assert len(runs) == traced


def test_masks_pass_through_a_compiled_call_both_ways():
    root, positive = tape.function(np.sqrt), tape.function(lambda y, x: np.where(x > 0, y, 0))
    expected = np.where(X > 0, 0.5 / np.sqrt(abs(X)), 0)
    with np.errstate(invalid="ignore"):
        assert_allclose(tape.grad(lambda x: np.where(x > 0, root(x), 0).sum())(X), expected)
        assert_allclose(tape.grad(lambda x: positive(np.sqrt(x), x).sum())(X), expected)


def test_the_gradient_follows_the_branch_of_each_call():
    f = tape.grad(tape.function(lambda x: np.sum(x**2) if x[0] > 0 else np.sum(x**3)))
    assert_allclose([f(X), f(-X), f(2 * X)], [2 * X, 3 * X**2, 4 * X])


def test_a_variable_gets_the_gradient_for_the_value_that_was_read():
    w = tape.Variable(X)
    f = tape.function(lambda: np.sum(w**3))
    for _ in range(2):
        before = w.numpy()
        with tape.Tape() as t:
            y = f()
        w.assign_add(np.ones(6))
        assert_allclose(t.gradient(y, w), 3 * before**2)


def test_a_write_to_an_argument_is_differentiated():
    @tape.function
    def square_tail(u):
        u[1:] *= u[1:]

    def f(x):
        square_tail(x)
        return x.sum()

    assert_allclose(tape.grad(f)(X), [1, *2 * X[1:]])


def test_a_captured_tracked_tensor_raises_even_if_it_was_a_constant_before():
    w = tape.tensor(X)
    f = tape.function(lambda x: np.sum(x * w))
    assert_array_equal(tape.grad(f)(X), X)
    with tape.Tape() as t, pytest.raises(tape.GradientLostError, match="not one of its arguments"):
        t.watch(w)
        f(X)


def test_a_closure_that_changes_before_the_gradient_is_traced_raises():
    data = X.copy()
    f = tape.function(lambda x: np.sum(x * data))
    with tape.Tape() as t:
        y = f(x := t.watch(X))
    data[0] = 7
    with pytest.raises(tape.TapeError, match="a value that has changed"):
        t.gradient(y, x)


def test_a_closure_that_changes_a_view_raises_too():
    total = 0
    with tape.Tape() as t:
        x = t.watch(X)
        for stop in (2, 3):
            total += tape.function(lambda a: a[:stop].sum())(x)  # noqa: B023 (that is the fault)
    with pytest.raises(tape.TapeError, match="a value that has changed"):
        t.gradient(total, x)


def test_only_the_results_that_depend_on_a_source_are_tracked():
    @tape.function
    def f(x, count):
        count += 1
        return x**2, x > 0, tape.stop_gradient(x).sum()

    count = np.zeros(1)
    with tape.Tape() as t:
        y, positive, metric = f(x := t.watch(X), count)
        total = np.where(positive, y, 0).sum() + float(metric)
    assert_allclose(t.gradient(total, x), 2 * X * (X > 0))
    assert count == 1


def test_iterate_traces_a_compiled_step_for_no_particular_i():
    forcing = tape.tensor(np.linspace(0, 1, 240).reshape(40, 6))

    def step(i, state):
        u, k = state
        u[1:-1] += k * (u[2:] - 2 * u[1:-1] + u[:-2]) + 0.01 * i * forcing[i][1:-1]
        return u, k

    def final(step):
        return lambda k: np.sum(tape.iterate(step, (X, k), 40)[0] ** 2)

    compiled, runs = counted(step)
    assert_allclose(
        tape.value_and_grad(final(compiled))(0.2), tape.value_and_grad(final(step))(0.2)
    )
    assert len(runs) < 12


def test_a_compiled_function_inside_another_is_fused_with_it():
    inner = tape.function(np.sin)
    assert "sin, cos" in tape.function(lambda x: np.cos(inner(x))).explain(X)
