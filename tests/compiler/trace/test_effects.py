"""Writes to arguments, Variables and other state under `tape.function`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
import tape.numpy as tnp
from tests.compiler.common import Slotted, X, counted


@pytest.mark.parametrize("make", [np.array, tape.tensor])
def test_a_write_to_an_argument_happens_once_whichever_branch_is_taken(make):
    @tape.function
    def f(x):
        x[1:] += 1
        if x[1] > 1:
            x[0] = 9
        return x

    x = make(np.zeros(6))
    assert f(x) is x
    assert_array_equal(x, [0, 1, 1, 1, 1, 1])
    f(x)
    assert_array_equal(x, [9, 2, 2, 2, 2, 2])


def test_written_arguments_that_share_memory_run_eagerly():
    @tape.function
    def f(a, b):
        a += 1
        return b * 1

    x = np.zeros(6)
    assert_array_equal(f(x.copy(), x), 0)
    with pytest.warns(RuntimeWarning, match="shares memory"):
        assert_array_equal(f(x, x[::-1][::-1]), 1)


def test_variables_are_read_and_assigned_in_every_call():
    w, steps = tape.Variable(np.zeros(6)), tape.Variable(0, trainable=False)
    head = w[:2]

    def step(rate):
        with tape.Tape() as t:
            loss = np.sum((w - X) ** 2)
        w.assign_sub(rate * t.gradient(loss, w))
        steps.assign_add(1)

    f, runs = counted(step)
    f(0.25)
    f(0.25)
    assert_allclose(head, 0.75 * X[:2])
    w.assign(2 * X)
    f(0.25)
    assert_allclose(w, 1.5 * X)
    assert (int(steps), len(runs)) == (3, 1)


def test_freezing_a_variable_takes_effect():
    w = tape.Variable(1.0)

    def slope():
        with tape.Tape() as t:
            w * 3
        return len(t.watched_variables())

    f, runs = counted(slope)
    for trainable in (True, False, True, False):
        w.trainable = trainable
        assert f() == trainable
    assert len(runs) == 2


def test_a_write_that_depends_on_an_arguments_gaps_runs_eagerly():
    y = np.zeros((6, 2))
    with pytest.warns(RuntimeWarning, match="view with gaps"):
        tape.function(lambda a: a.ravel().__iadd__(9))(y[:, 0])
    assert not y.any()


def test_nothing_is_assigned_when_a_call_fails():
    w = tape.Variable(np.zeros(6))

    @tape.function
    def f(k):
        w.assign_add(X)
        return w[k]

    f(np.array([0]))
    with pytest.raises(IndexError):
        f(np.array([6]))
    assert_array_equal(w, X)


def test_the_first_call_may_make_variables():
    state = {}

    def step(x):
        if not state:
            state["total"] = tape.Variable(np.zeros(6))
        state["total"] += x

    f, runs = counted(step)
    for _ in range(5):
        f(X)
    assert_array_equal(state["total"], 5 * X)
    assert len(runs) == 3


def test_state_that_a_trace_cannot_follow_runs_eagerly():
    total, w = tape.tensor(np.zeros(6)), tape.Variable(X)
    head, box = w[:2], [X]
    adds = tape.function(lambda x: total.__iadd__(x) * 1)
    views = tape.function(lambda: head * 1)
    rebinds = tape.function(lambda box: box.__setitem__(0, box[0] + 1))
    for f, args, why in [
        (adds, (X,), "neither an argument nor a Variable"),
        (views, (), "view of a Variable"),
        (rebinds, (box,), "changes a list"),
    ]:
        with pytest.warns(RuntimeWarning, match=why):
            f(*args)
    w.assign(-X)
    rebinds(box)
    assert_array_equal([adds(X), box[0]], [2 * X, X + 2])
    assert_array_equal(views(), -X[:2])


def test_state_that_is_kept_in_attributes_is_updated_eagerly():
    class Walker:
        def __init__(self):
            self.x, self.steps = X, 0

        @tape.function
        def step(self, dx):
            self.x, self.steps = self.x + dx, self.steps + 1

    walker = Walker()
    with pytest.warns(RuntimeWarning, match="in an attribute"):
        walker.step(1.0), walker.step(2.0)
    assert_array_equal(walker.x, X + 3)
    assert walker.steps == 2


def test_state_that_is_kept_in_a_slot_is_updated_eagerly():
    @tape.function
    def step(state, dx):
        state.n = state.n + dx

    with pytest.warns(RuntimeWarning, match="in an attribute"):
        step(state := Slotted(X), 1.0)
    assert_array_equal(state.n, X + 1, strict=True)


def test_a_change_to_plain_state_is_made_in_every_call():
    @tape.function
    def alternate(sign):
        sign.n = -sign.n
        return sign.n * X

    sign = Slotted(1)
    assert_array_equal([alternate(sign), alternate(sign)], [-X, X])
    with pytest.warns(RuntimeWarning, match="changes an attribute"):
        assert_array_equal([alternate(sign), alternate(sign)], [-X, X])


def test_a_float_that_escaped_its_trace_cannot_be_read():
    log = []
    tape.function(lambda x: log.append(x.sum()))(X)
    with pytest.raises(tape.TapeError, match="after the trace"):
        float(log[0])


def test_captured_arrays_are_followed():
    data = X.copy()
    f = tape.function(lambda x: x * data)
    f(X)
    data[:] = 0
    assert_array_equal(f(X), 0 * X)


def test_results_share_memory_with_nothing():
    f = tape.function(lambda x: (x[1:], y := x + 1, y[:], tnp.ones(6), X))
    first, second = f(X), f(X * 2)
    arrays = [X, *first, *second]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
    assert_array_equal(first[1], X + 1)


def test_a_tensor_that_leaves_by_a_side_door_is_refused():
    leaked = []
    tape.function(lambda x: leaked.append(x * 2))(X)
    with pytest.raises(tape.TapeError, match="after the trace"):
        leaked[0] + 1
