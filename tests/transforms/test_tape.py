import collections
import dataclasses

import numpy as np
import pytest

import tape
from tape import NotWatchedError, Tape, TapeConsumedError, TapeError
from tests.checks import assert_close


@pytest.mark.parametrize("watch_y", [False, True])
def test_an_intermediate_value_can_be_a_source(watch_y):
    with Tape() as t:
        x = t.watch(3.0)
        y = x * x
        if watch_y:
            t.watch(y)
        z = y * y
    assert_close(t.gradient(z, [x, y, x]), [108, 18, 108])


def test_targets_are_summed():
    with Tape(persistent=True) as t:
        v, x, y = t.watch([np.array([1.0, 2.0]), 2, 5.0])
        vv, xx, yy, twice = v * v, x * x, y * y, 2 * x
    assert_close(t.gradient(vv, v), [2, 4])
    assert_close(t.gradient([x, y, yy], [x, y]), [1, 11])
    assert_close([t.gradient(x, x), t.gradient([x, x], x), t.gradient([x, xx], x)], [1, 2, 5])
    assert_close(t.gradient([twice, x], x, output_gradients=[1, 2]), 4)


@pytest.mark.parametrize("weights", [[1], [1, 2, 3], [1, np.ones(2)], [1, 1j]])
def test_wrong_output_gradients_raise_and_leave_the_tape_whole(weights):
    with Tape() as t:
        x = t.watch(2.0)
        y = 2 * x
    with pytest.raises(TapeError, match=r"output.gradient"):
        t.gradient([y, x], x, output_gradients=weights)
    assert_close(t.gradient(y, x), 2)


def test_results_mirror_the_nest_of_sources():
    Pair = collections.namedtuple("Pair", "left right")

    @dataclasses.dataclass(frozen=True)
    class Box:
        item: float
        empty: None = None

    with Tape() as t:
        a, d, pair = sources = t.watch([1.0, {"b": 1.0}, Pair(1.0, Box(1.0))])
        y = a + 2 * d["b"] + 3 * pair.left + 4 * pair.right.item
    assert t.gradient(y, sources) == [1, {"b": 2}, Pair(3, Box(4))]


def test_a_nest_that_is_no_tree_is_refused():
    cycle, deep = [], 1.0
    cycle.append(cycle)
    for _ in range(5000):
        deep = [deep]
    for bad, reason in [(cycle, "itself"), (deep, "deep"), (["text"], "str")]:
        with Tape() as t, pytest.raises(TapeError, match=reason):
            t.watch(bad)


def test_watching_is_not_retroactive():
    x = tape.tensor(3.0)
    with Tape() as t:
        y = x * x
        assert t.watch(x) is x
        z = y * x
    assert_close(t.gradient(z, x), 9)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_a_gradient_has_the_dtype_of_its_source(dtype):
    with Tape() as t:
        x = t.watch(np.ones(3, dtype))
        y = np.real(x.astype(complex) * np.arange(3))
    g = t.gradient(y, x)
    assert g.dtype == dtype
    assert_close(g, [0, 1, 2])


def test_a_float16_gradient_is_summed_in_float32():
    g = tape.grad(lambda b: (np.ones((5000, 2), np.float16) + b).sum(dtype="f"))(np.ones(2, "e"))
    assert_close(g, [5000, 5000])


def test_a_cast_through_integers_has_zero_gradient():
    assert tape.grad(lambda x: x.astype(int).astype(float))(2.5) == 0


def test_only_a_persistent_tape_answers_twice():
    with Tape() as once, Tape(persistent=True) as often:
        x = often.watch(once.watch(3.0))
        y = x * x
    assert_close([once.gradient(y, x), often.gradient(y, x), often.gradient(y, x)], [6, 6, 6])
    with pytest.raises(TapeConsumedError, match="persistent=True"):
        once.gradient(y, x)


def test_a_persistent_tape_records_its_own_backward_pass():
    with Tape(persistent=True) as t:
        x = t.watch(3.0)
        first = t.gradient(x**3, x)
        second = t.gradient(first, x)
        third = t.gradient(second, x)
    assert_close([first, second, third], [27, 18, 6])


def test_a_tape_can_be_entered_again_but_not_twice():
    with Tape() as t:
        x = t.watch(1.0)
        y = 2 * x
        with pytest.raises(TapeError, match="already open"), t:
            pass
    with t:
        z = 2 * y
    assert_close(t.gradient(z, x), 4)


def test_watching_and_pausing_are_per_tape():
    with Tape() as outer:
        x, w = outer.watch([3.0, 2.0])
        with Tape(persistent=True) as inner:
            inner.watch(x)
            with inner.stop_recording():
                y = x * x
            z = y * x * w
        with pytest.raises(NotWatchedError):
            inner.gradient(z, w)
    assert_close([inner.gradient(z, x), outer.gradient(z, x)], [18, 54])


def test_either_of_two_tapes_can_differentiate_the_other():
    with Tape() as a, Tape() as b:
        x = b.watch(a.watch(0.5))
        g = a.gradient(np.exp(np.sin(x)), x)
    assert_close(b.gradient(g, x), np.exp(np.sin(0.5)) * (np.cos(0.5) ** 2 - np.sin(0.5)))


def test_reset_forgets():
    v = tape.Variable(1.0)
    with Tape() as t:
        loss = v * v
        t.reset()
        loss = loss + v * v
    assert_close(t.gradient(loss, v), 2)


def test_an_exception_leaves_no_tape_open():
    with pytest.raises(KeyError), Tape() as t:
        x = t.watch(1.0)
        raise KeyError
    assert float(x * 2) == 2


@tape.custom_gradient
def faulty(a):
    return a, lambda dy: (1 / 0,)


def test_only_needed_rules_run_and_their_errors_keep_their_type():
    with Tape(persistent=True) as t:
        a, b = t.watch([1.0, 1.0])
        y = faulty(a) + b
    assert_close(t.gradient(y, b), 1)
    with pytest.raises(ZeroDivisionError):
        t.gradient(y, a)


def test_stop_gradient_and_no_recording_make_constants():
    def f(x):
        with tape.no_recording():
            c, view = x * 1, x[:]
        return np.sum(x * tape.stop_gradient(x) + x * c + x * view)

    assert_close(tape.grad(f)(np.array([3.0])), [9])


def test_indexed_and_dense_gradients_add_up():
    x = np.array([1.0, 2, 3, 4])
    assert_close(tape.grad(lambda x: np.sum(np.split(x, 2)[0] ** 2))(x), [2, 4, 0, 0])
    assert_close(tape.grad(lambda x: x[[0, 0, 2]].sum() + x.sum())(x[:3]), [3, 1, 2])


def test_complex_gradients_are_conjugate_wirtinger():
    with Tape(persistent=True) as t:
        z, w = t.watch([1 + 2j, 3 + 4j])
        square, power = z * z, abs(w) ** 2
    assert_close([t.gradient(square, z, 1), t.gradient(power, w)], [2 - 4j, 6 + 8j])
    with pytest.raises(TapeError, match="complex"):
        t.gradient(square, z)


def test_nothing_unrecorded_gives_a_silent_zero():
    plain, stranger = np.ones(2), tape.tensor(1.0)
    with Tape(persistent=True) as t:
        x, count = t.watch([plain, np.arange(2)])
        y = x * count
        with t.stop_recording():
            paused = x * x
    edited = y.copy()
    for target, source, reason in [
        (y, plain, "not a Tensor"),
        (y, stranger, "never tracked"),
        (y, count, "dtype"),
        (y.sum(), x, "not recording"),
        (paused, x, "not recording"),
        (edited, x, "not recording"),
    ]:
        with pytest.raises(NotWatchedError, match=reason):
            t.gradient(target, source)
    y[0] = y[1] * 2
    with pytest.raises(NotWatchedError, match="not recording"):
        t.gradient(y, x)


def test_an_unconnected_source_gives_zeros_or_none():
    with Tape(persistent=True) as t:
        x, w = t.watch([np.ones(2, np.float32), 1.0])
        targets = [w * 2, tape.tensor(1.0) * 2, np.floor(x), 3.0]
    for y in targets:
        assert t.gradient(y, x, unconnected="none") is None
        np.testing.assert_array_equal(t.gradient(y, x).numpy(), np.zeros(2, "f"), strict=True)


def test_gradients_share_memory_with_nothing():
    weights = np.ones(3)
    first, second = tape.vjp(lambda a, b: a + b, np.ones(3), np.ones(3))[1](weights)
    first += 1
    assert_close([second, weights], [[1, 1, 1], [1, 1, 1]])
    total = tape.grad(np.sum)(np.ones(20000))
    total[0] = 5
    assert total.sum() == 20004
