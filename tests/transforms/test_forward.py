import itertools
import weakref

import numpy as np
import pytest

import tape
from tape import ForwardAccumulator, NotWatchedError, Tape, TapeError, tensor
from tests.checks import assert_close


def test_a_tangent_follows_its_value():
    x, z = tensor(0.1), tensor(1 + 2j)
    with ForwardAccumulator([x, z], [0.2, 1]) as acc:
        results = {"sin": np.sin(x), "square": z * z, "constant": tensor(1.0) * 2}
    assert_close(acc.jvp(results), {"sin": 0.2 * np.cos(0.1), "square": 2 + 4j, "constant": 0})
    with pytest.raises(NotWatchedError, match="not recording"):
        acc.jvp(x * 2)


def test_a_tangent_is_freed_with_its_tensor():
    y = x = tensor(np.ones(3))
    with ForwardAccumulator(x, np.ones(3)) as acc:
        y = np.sin(x)
        first = weakref.ref(acc._recorder.tangents[y._id].values)
        for _ in range(200):
            y = np.sin(y[::-1]) + x
        assert first() is None
        assert len(acc._recorder.tangents) < 8


def test_only_the_outer_of_two_sees_the_other():
    x = tensor(1.1)
    with ForwardAccumulator(x, 1.0) as outer, ForwardAccumulator(x, 1.0) as inner:
        y = x**3.5
        first, other = inner.jvp(y), outer.jvp(y)
    assert_close([first, outer.jvp(first)], [3.5 * 1.1**2.5, 3.5 * 2.5 * 1.1**1.5])
    assert_close(inner.jvp(other), 0)


def test_a_tape_inside():
    x = tensor([1.0, 2.0])
    with ForwardAccumulator(x, np.ones(2)) as acc:
        with Tape() as t:
            y = np.sum(t.watch(x) ** 3)
        g = t.gradient(y, x)
    assert_close([g, acc.jvp(g)], [[3, 12], [6, 12]])


def test_a_tape_outside():
    with Tape() as t:
        x = t.watch(1.0)
        with ForwardAccumulator(x, 0.1) as acc:
            y = np.cos(x)
        dy = acc.jvp(y)
    assert_close(t.gradient(dy, x), -0.1 * np.cos(1))


def test_batched_tangents():
    x, y = tensor(2.0), tensor(5.0)
    with ForwardAccumulator([x, y], [np.array([1.0, 0, 1]), np.array([0.0, 1, 1])], True) as acc:
        results = [x * y, x * 5, tensor([1.0]) * 2]
    assert_close(acc.jvp(results), [[5, 2, 7], [5, 0, 5], [[0], [0], [0]]])
    with pytest.raises(TapeError, match="first axis"):
        ForwardAccumulator([x, y], [np.ones(2), np.ones(3)], batched=True)


@pytest.mark.parametrize(("inner", "outer"), list(itertools.product([False, True], repeat=2)))
def test_all_pairings_of_modes(inner, outer):
    def cube(x):
        m = x.copy()
        return (m * m) * m

    def derivative(f, forward):
        return (lambda x: tape.jvp(f, (x,), (1.0,))[1]) if forward else tape.grad(f)

    assert_close(derivative(derivative(cube, inner), outer)(0.7), 4.2)


def test_zero_tangents_stay_symbolic():
    assert tape.jvp(lambda x: x * 2, (np.inf,), (1.0,))[1] == 2


def test_a_zero_tangent_still_has_a_derivative():
    assert tape.grad(lambda t: tape.jvp(np.exp, (0.0,), (t,))[1])(0.0) == 1


def test_variables_views_and_pauses():
    v, base = tape.Variable([1.0, 2.0]), tensor([1.0, 2.0, 3.0])
    with ForwardAccumulator([v, base[1:]], [np.ones(2), np.array([10.0, 20.0])]) as acc:
        y = v * base[:2]
        with tape.no_recording():
            base[2] = 0
    assert_close(acc.jvp([y, base]), [[1, 22], [0, 10, 0]])


def test_hvp_of_two_arguments():
    assert_close(tape.hvp(lambda a, b: a * a * b, (2.0, 3.0), (1.0, 10.0)), (46, 4))


def test_accumulators_nest_in_order_of_entry_not_of_making():
    x, u = tensor(2.0), tensor(1.0)
    inner, outer = ForwardAccumulator(x, u), ForwardAccumulator(u, 1.0)
    with outer:
        with inner:
            y = x * x
        slope = inner.jvp(y)
    assert_close(outer.jvp(slope), 4)
