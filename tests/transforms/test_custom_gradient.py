import math

import numpy as np
import pytest

import tape
from tape import GradientLostError, NoGradientError, TapeError, custom_gradient, grad
from tape.testing import check_gradients
from tests.checks import assert_close


@custom_gradient
def steep_square(x, scale=1):
    return x * x, lambda dy: (4 * dy, None)


@custom_gradient
def black_box_sin(x):
    return np.sin(np.asarray(x)), lambda dy: (dy * np.cos(x),)


@custom_gradient
def reusing_exp(x):
    y = np.exp(x)
    return y, lambda dy: (dy * y,)


def test_the_rule_is_used_in_both_modes_and_by_keyword():
    assert grad(steep_square)(1.0) == grad(lambda x: steep_square(scale=2, x=x))(1.0) == 4
    assert tape.jvp(steep_square, (1.0,), (1.0,)) == (1, 4)


def test_plain_arguments_give_plain_results():
    assert type(reusing_exp(np.ones(2))) is np.ndarray


def test_a_body_may_return_its_input():
    double = custom_gradient(lambda x: (x, lambda dy: (2 * dy,)))
    assert grad(lambda x: double(x) + x)(1.0) == 3


def test_nests_go_in_and_out_and_an_unused_output_gets_zeros():
    seen = []

    @custom_gradient
    def f(p):
        def pullback(dy):
            seen.append(dy[1].tolist())
            return ({"a": dy[0] * p["b"], "b": dy[0] * p["a"]},)

        return (p["a"] * p["b"], np.ones(2)), pullback

    assert grad(lambda p: f(p)[0])({"a": 2.0, "b": 3.0}) == {"a": 3, "b": 2}
    assert seen == [[0, 0]]


def test_a_black_box_body_has_higher_derivatives_through_its_pullback():
    assert_close(
        [grad(black_box_sin)(1.0), grad(grad(black_box_sin))(1.0)], [math.cos(1), -math.sin(1)]
    )
    assert_close(tape.jvp(black_box_sin, (1.0,), (2.0,))[1], 2 * math.cos(1))


def test_a_pullback_may_reuse_what_the_body_computed():
    check_gradients(reusing_exp, np.array([0.5, 1.0]), order=3)


@pytest.mark.parametrize("way_out", [np.asarray, tape.Tensor.numpy, float])
def test_a_pullback_that_is_off_the_tape_has_no_derivative(way_out):
    @custom_gradient
    def in_body(x):
        y = np.exp(way_out(x))
        return y, lambda dy: (dy * y,)

    @custom_gradient
    def in_pullback(x):
        return np.exp(x), lambda dy: (dy * np.exp(way_out(x)),)

    for f in (in_body, in_pullback):
        assert_close(grad(f)(1.0), math.e)
        with pytest.raises(NoGradientError, match="plain arrays"):
            grad(grad(f))(1.0)


@pytest.mark.parametrize("rule", [lambda dy: np.clip(dy, -1, 1), tape.stop_gradient, np.asarray])
def test_forward_mode_refuses_a_pullback_that_it_cannot_transpose(rule):
    f = custom_gradient(lambda x: (x, lambda dy: (rule(dy),)))
    with pytest.raises(NoGradientError):
        tape.jvp(f, (np.ones(3),), (np.ones(3),))
    assert_close(tape.jacobian(lambda x: f(x * np.ones(4)))(1.0), np.ones(4))


def test_complex_pullbacks_use_the_public_convention():
    check_gradients(
        custom_gradient(lambda z: (z * z, lambda dy: (dy * np.conj(2 * z),))), 1 + 2j, order=2
    )


@pytest.mark.parametrize(
    "body",
    [lambda x, w, v: x * w, lambda x, w, v: w, lambda x, w, v: float(w), lambda x, w, v: x * v],
)
def test_closing_over_a_tracked_value_raises(body):
    v = tape.Variable(2.0)
    with tape.Tape() as t, pytest.raises(GradientLostError, match="positional argument"):
        x, w = t.watch([1.0, 1.0])
        custom_gradient(lambda x: (body(x, w, v), lambda dy: (dy,)))(x)


@pytest.mark.parametrize("position", [0, 1])
def test_writing_to_an_argument_raises(position):
    @custom_gradient
    def f(*args):
        args[position][1:] *= 2
        return args[0], lambda dy: (dy, None)

    plain = np.ones(2)
    with pytest.raises(TapeError, match="wrote to one of its arguments"):
        grad(lambda x: f(x, plain).sum())(plain)
    assert_close(plain, [1, 1])


@pytest.mark.parametrize("pullback", [lambda dy: dy, lambda dy: (dy, dy), lambda dy: (dy.sum(),)])
def test_a_malformed_gradient_raises(pullback):
    with pytest.raises(TapeError, match="pullback"):
        grad(lambda x: custom_gradient(lambda x: (x, pullback))(x).sum())(np.ones(2))


def test_later_writes_do_not_reach_the_pullback():
    scale = custom_gradient(lambda x, w: (x * w, lambda dy: (dy * w * x / x, None)))

    def f(x):
        w = np.full(2, 3.0)
        y = scale(x, w)
        w[:], x[:] = 0, 0
        return y.sum()

    assert_close(grad(f)(np.ones(2)), [3, 3])


def test_the_rule_holds_inside_and_outside_vmap():
    @custom_gradient
    def f(x, w):
        return x * w, lambda dy: (2 * dy * w, 3 * dy * x)

    x, mapped = np.array([1.0, 2.0]), tape.vmap(f, (0, None))
    assert_close(grad(lambda x, w: mapped(x, w).sum(), (0, 1))(x, 5.0), ([10, 10], 9))
    assert_close(tape.vmap(grad(f, (0, 1)), (0, None))(x, 5.0), ([10, 10], [3, 6]))
    assert_close(tape.jvp(mapped, (x, 5.0), (x, 0.0))[1], [10, 20])
    check_gradients(tape.vmap(reusing_exp), x, order=2)
    check_gradients(tape.vmap(grad(reusing_exp)), x)


def test_a_result_found_by_comparisons_has_no_second_derivative():
    @custom_gradient
    def ceiling_root(c):
        root = next(k / 8 for k in range(99) if (k / 8) ** 2 >= c)
        return root, lambda dy: (dy / (2 * root),)

    assert grad(ceiling_root)(4.0) == 0.25
    with pytest.raises(NoGradientError):
        grad(grad(ceiling_root))(4.0)


def test_keyword_arrays_may_change_afterwards():
    scale, w = custom_gradient(lambda x, *, w: (x * w, lambda dy: (dy * w,))), np.ones(2)
    pullback = tape.vjp(lambda x: scale(x, w=w), np.ones(2))[1]
    w *= 9
    assert_close(pullback(np.ones(2)), ([1, 1],))


def test_nested_modes_leave_the_callers_tensors_as_they_were():
    def f(x):
        a = x * 1
        head = a[:1]
        y = reusing_exp(head)
        a[0] = 7 * x[1]
        return head * y

    check_gradients(f, np.array([0.5, 1.0]), order=2)


def test_the_body_may_close_over_a_batched_constant():
    def f(x, w):
        return custom_gradient(lambda s: (s * w, lambda dy: (7 * dy * w,)))(x)

    assert grad(lambda x: tape.vmap(f, (None, 0))(x, np.array([1.0, 2.0])).sum())(1.0) == 21


class Layer:
    def __init__(self, scale):
        self.scale = scale

    def pullback(self, dy):
        return (dy * self.scale,)


def pullbacks_over(scale):
    def helper(dy):
        return dy * scale

    options = {"scale": scale}
    yield lambda dy: (dy * scale,)
    yield lambda dy, s=scale: (dy * s,)
    yield lambda dy: (dy * options["scale"],)
    yield lambda dy: (helper(dy),)
    yield eval("lambda dy: (dy * scale,)", options)
    yield Layer(scale).pullback


@pytest.mark.parametrize("make", [np.array, tape.tensor])
def test_a_pullback_refuses_an_array_that_changed_under_it(make):
    scale = make([2.0, 3.0])
    for pullback in pullbacks_over(scale):
        f = tape.custom_gradient(lambda x, pullback=pullback: (x * scale, pullback))
        for g, x in (f, np.ones(2)), (tape.vmap(f), np.ones((1, 2))):
            _, pull = tape.vjp(g, x)
            np.testing.assert_array_equal(pull(x)[0].ravel(), np.asarray(scale))
            scale[:] = scale + 1
            with pytest.raises(tape.TapeError, match="has changed since the function ran"):
                pull(x)


def test_pullbacks_may_write_to_an_array_that_they_share():
    log = np.zeros(2)

    @tape.custom_gradient
    def spy(x):
        def pullback(dy):
            log[:] += dy.numpy()
            return (dy,)

        return x * 1, pullback

    grad(lambda x: np.sum(spy(2 * spy(x))))(np.ones(2))
    assert log.tolist() == [3, 3]


def test_a_pullback_may_name_a_variable_that_this_branch_never_set():
    @tape.custom_gradient
    def sine(x):
        if far := bool(x > 100):
            factor = 0.0
        return math.sin(x), lambda dy: (dy * (factor if far else np.cos(x)),)

    assert tape.grad(tape.grad(sine))(1.0) == pytest.approx(-math.sin(1.0))
