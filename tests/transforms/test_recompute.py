import functools
import math
import weakref

import numpy as np
import pytest

import tape
import tape.numpy as tnp
from tape import GradientLostError, Tape, TapeError, grad, iterate, recompute
from tape.testing import check_gradients
from tests.checks import assert_close


def test_the_body_runs_once_more_for_each_backward_pass():
    intermediates = []

    @recompute
    def f(x, w):
        square = x * x
        intermediates.append(weakref.ref(square._array))
        return square * w

    with Tape(persistent=True) as t:
        x, w = t.watch([np.array([3.0]), np.array([2.0])])
        y = f(x, w=w)
        assert (t.num_ops, intermediates[0]()) == (1, None)
    for runs in (2, 3):
        assert_close(t.gradient(y, [x, w]), [[12], [9]])
        assert len(intermediates) == runs


def test_closures_and_arguments_in_every_mode_and_order():
    def f(x, w):
        tail = w[1:]
        inner = recompute(lambda a, b: (np.sin(a * w) * b, a, tail * tail, np.argmax(a)))
        y = inner(x, w)
        return recompute(lambda y: inner(y[0], y[1])[0] * y[2] + x)(y)

    x, w = np.array([0.3, 0.5]), np.array([0.7, 1.1 + 0.2j])
    check_gradients(f, x, w.real, order=2)
    check_gradients(f, x, w)
    check_gradients(
        tape.vmap(grad(lambda x, w: f(x, w).sum()), (0, None)), np.stack([x, -x]), w.real
    )
    check_gradients(tape.jacobian(f), x, w.real)


def test_variables_views_and_cached_values_may_be_closed_over():
    v = tape.Variable([1.0, 2.0])
    tail, cached = v[1:], functools.cache(lambda: v * v)
    with Tape() as t:
        y = recompute(lambda: v * tail + cached())().sum() + cached()[0]
    assert_close(t.gradient(y, v), [6, 9])


def test_later_writes_to_arguments_and_results_change_nothing():
    def f(x):
        weights = np.array([1.0, 2.0])
        y = recompute(lambda x, w: x * x * w)(x, weights)
        weights[:], x[:] = 0, 0
        y[0] = 0
        return y.sum()

    assert_close(grad(f)(np.ones(2)), [0, 4])


def test_a_second_run_that_differs_raises():
    v, rng, scale = tape.Variable(2.0), np.random.default_rng(0), np.ones(())

    def late_binding(x):
        for w in (x * 1, x * 1):
            x = recompute(lambda a: a * w)(x)  # noqa: B023 (the mistake under test)
        return x

    for f in (
        *map(recompute, [lambda x: x * rng.random(), lambda x: x * v, lambda x: x * scale]),
        late_binding,
    ):
        with Tape() as t:
            x = t.watch(1.0)
            y = f(x)
        v.assign_add(1)
        scale[()] += 1
        with pytest.raises(TapeError, match="run again"):
            t.gradient(y, x)


def test_side_effects_and_exits_raise():
    with Tape() as t:
        x, outside = t.watch(np.ones(2)), tnp.zeros(2)
        outside[0] = x[0]
        for f, error in [
            (lambda x: x.__imul__(2), "its arguments"),
            (lambda x: outside.__setitem__(0, x[0]), "made outside"),
            (outside.__iadd__, "made outside"),
        ]:
            with pytest.raises(TapeError, match=error):
                recompute(f)(x)
        with pytest.raises(GradientLostError):
            recompute(np.asarray)(x)


def simulate(x, k, n=13, checkpoints=3):
    def step(i, state):
        u, trace, count = state
        u[1:] += 0.1 * np.sin(k * u[:-1] + i)
        trace[i] = u[-1]
        return u, trace, count + 1

    u, trace, count = iterate(step, (x, np.zeros(n), 0), n, checkpoints)
    return u.sum() * count + trace @ trace + x[1]


def test_iterate_in_every_mode_and_order():
    x = np.array([0.1, 0.5, 0.9])
    check_gradients(functools.partial(simulate, n=6, checkpoints=2), x, 0.7, order=2)
    assert_close(
        tape.jacobian(lambda x: simulate(x, 0.7) * np.ones(2))(x), [grad(simulate)(x, 0.7)] * 2
    )
    assert_close(x, [0.1, 0.5, 0.9])


def test_a_persistent_tape_goes_through_iterate_again():
    with Tape(persistent=True) as t:
        x = t.watch(1.01)
        first = t.gradient(iterate(lambda i, y: y * x, x, 9, 3), x)
        second = t.gradient(first, x)
    assert_close([first, second, t.gradient(first, x)], [10 * 1.01**9, 90 * 1.01**8, 90 * 1.01**8])


@pytest.mark.parametrize(
    ("n", "slots"), [(0, 1), (1, 1), (7, 1), (10, 3), (50, 4), (200, 6), (5, 9)]
)
def test_iterate_keeps_to_its_checkpoints_with_the_fewest_steps(n, slots):
    states, most, calls = [], 0, 0

    def step(i, x):
        nonlocal most, calls
        calls += 1
        states.append(weakref.ref(x._array))
        most = max(most, len({id(state()) for state in states if state() is not None}))
        return x * 1.01

    assert_close(grad(lambda x: iterate(step, x, n, slots).sum())(np.ones(2)), [1.01**n] * 2)
    assert most <= slots + 2  # the kept ones, the one at work and the final result
    repeats = next(t for t in range(n + 1) if math.comb(slots + t, t) >= n)
    optimal = repeats * n - math.comb(slots + repeats, slots + 1)  # Griewank and Walther, (3)
    assert calls <= optimal + 2 * n  # plus the first sweep's last stretch, and each recorded run


def test_iterate_refuses_bad_counts():
    for n, slots in [(-1, None), (3, 0)]:
        with pytest.raises(TapeError, match="checkpoints"):
            iterate(lambda i, x: x, 1.0, n, slots)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(
    ("x", "f"),
    [
        (np.linspace(1, 2, 5120), lambda x, rng: x[rng.permutation(5120)]),
        (np.ones(5120), lambda x, rng: x * rng.permutation(np.resize([-1.0, 1.0], 5120))),
        (np.zeros(3), lambda x, rng: np.sin(x * rng.random())),
    ],
    ids=["shuffled", "signs", "same result"],
)
def test_a_subtle_difference_raises_too(x, f, persistent):
    with Tape(persistent) as t:
        x = t.watch(x)
        y = recompute(f)(x, np.random.default_rng(0))
    with pytest.raises(TapeError, match="run again"):
        t.gradient(y, x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_masks_pass_in_and_out():
    x = np.array([-1.0, 4.0])
    assert_close(grad(lambda x: np.where(x > 0, recompute(np.sqrt)(x), 0).sum())(x), [0, 0.25])
    assert_close(grad(lambda x: recompute(lambda y: y[1])(np.sqrt(x)))(x), [0, 0.25])


def test_a_write_to_parts_of_the_state_that_share_memory_raises():
    def step(i, state):
        u, tail = state
        tail *= 2
        return u, u[1:]

    with pytest.raises(TapeError, match="share memory"):
        grad(lambda x: iterate(step, (x, x * 1), 3)[0].sum())(np.ones(3))


def test_what_a_second_run_cannot_honour_raises():
    inner = []
    with Tape() as t:
        x = t.watch(3.0)
        y = recompute(lambda x: inner.append(x * x) or inner[-1] * 2)(x)
        with pytest.raises(TapeError, match="no_recording"):
            recompute(t.stop_recording)()
    with pytest.raises(tape.NotWatchedError, match="inside recompute"):
        t.gradient(y, inner[0])
    assert_close(t.gradient(y, x), 12)


def test_a_second_run_rounds_a_buffered_sum_as_the_first_did():
    def total(x):
        return x.T[::-1].sum()  # NumPy adds this up one buffer at a time

    for x in np.random.default_rng(0).normal(size=(10, 96, 96)):
        assert_close(grad(recompute(total))(x), np.ones_like(x))
        thrice = grad(lambda x: iterate(lambda i, s: s * 0 + total(s), x, 3)[0, 0])
        assert_close(thrice(x), np.full_like(x, x.size**2))


def test_a_second_run_may_catch_a_floating_point_error_as_the_first_did():
    def f(x):
        try:
            return np.log(x).sum()
        except FloatingPointError:
            return (3 * x).sum()

    with np.errstate(divide="raise"):
        assert_close(grad(recompute(f))(np.array([0.0, 1.0])), [3, 3])


def test_nbytes_counts_what_is_kept_for_the_second_run():
    with Tape() as t:
        x = t.watch(np.ones(1000))
        y = recompute(lambda x: np.tanh(np.tanh(x)))(x)
        assert t.nbytes == x.nbytes
        y = iterate(lambda i, s: np.tanh(s), y, 50, checkpoints=4)
        assert t.nbytes == (1 + 4) * x.nbytes


def test_iterate_with_plain_arrays_in_its_state_and_new_ones_in_its_step():
    def step(i, state):
        before, now, rate = state
        after = tnp.zeros(4)
        after[1:] = 2 * now[1:] - before[1:] + rate * now[:-1]
        return now, after, rate

    def final(rate):
        return np.sum(tape.iterate(step, (np.ones(4), np.ones(4), rate), 12)[1])

    np.testing.assert_allclose(
        tape.grad(final)(0.1), (final(0.1 + 1e-6) - final(0.1 - 1e-6)) / 2e-6, rtol=1e-7
    )
