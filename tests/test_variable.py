import copy
import pickle

import numpy as np
import pytest

import tape
from tape import GradientLostError, NotWatchedError, Tape, TapeError, Variable
from tests.checks import assert_close


def test_only_trainable_variables_are_watched_on_sight():
    v, fixed, chosen = Variable(3.0), Variable(3.0, trainable=False), Variable(3.0, False)
    with Tape(persistent=True) as t, Tape(watch_variables=False) as blind:
        t.watch(chosen)
        y = v * v * fixed * chosen
    assert_close(t.gradient(y, [v, chosen]), [54, 27])
    for asked, source in [(t, fixed), (blind, v)]:
        with pytest.raises(NotWatchedError):
            asked.gradient(y, source)


def test_watched_variables_are_in_order_of_creation():
    variables = [Variable(2.0), Variable(3.0), Variable(5.0)]
    with Tape() as t:
        y = max(reversed(variables))
    assert [id(v) for v in t.watched_variables()] == [id(v) for v in variables]
    assert_close(t.gradient(y, variables), [0, 0, 1])


def test_the_gradient_sums_over_reads_of_every_value():
    v = Variable(3.0)
    with Tape(persistent=True) as t:
        y = v * v
        v.assign(5)
        z = y + v * v
    v.assign(10)
    assert_close([t.gradient(y, v), t.gradient(z, v)], [6, 16])


def test_every_kind_of_write_is_an_assignment():
    v = Variable(np.ones(4, np.float32))
    tail = v[2:]
    with Tape() as t:
        y = np.sum(v * v)
        v += 1
        v[0] = 5
        tail *= 2
        np.add(v, 1, out=v)
        v.assign_sub(np.ones(4, np.float32)).assign_add([0, 1, 0, 0])
        y = y + np.sum(tail * tail)
    assert v.dtype == np.float32
    assert_close([v, t.gradient(y, v)], [[5, 3, 4, 4], [2, 2, 10, 10]])


@pytest.mark.parametrize(
    ("value", "named"),
    [(np.ones(2), "float32.*float64"), (np.ones(3, "f"), r"\(2,\).*\(3,\)"), ([1j, 1], "complex")],
)
def test_assign_keeps_shape_and_dtype(value, named):
    v = Variable(np.zeros(2, np.float32), name="bias")
    for method in (v.assign, v.assign_add, v.assign_sub):
        with pytest.raises(TapeError, match=f"bias.*{named}"):
            method(value)
    assert_close(v, [0, 0])


@pytest.mark.parametrize(
    "write",
    [
        Variable.assign,
        Variable.assign_add,
        lambda v, x: v.__setitem__(0, x[0]),
        lambda v, x: v[:1].__imul__(x[0]),
        lambda v, x: np.sin(x, out=v),
        lambda v, x: np.add.at(v, [0], x[0]),
        lambda v, x: v.assign(v * 2),
        lambda v, x: Variable(x),
    ],
)
def test_a_tracked_value_is_refused(write):
    v = Variable(np.ones(2))
    with Tape() as t, pytest.raises(GradientLostError, match="Variable"):
        write(v, t.watch(np.full(2, 3.0)))
    assert_close(v, [1, 1])


def test_a_variable_cannot_leave_a_tape_that_would_watch_it():
    v = Variable(1.0)
    with Tape(), pytest.raises(GradientLostError):
        float(v)


def test_transforms_do_not_watch_variables():
    v = Variable(2.0)
    assert tape.grad(lambda x: x * float(v))(1.0) == 2
    assert_close(tape.grad(lambda x: x * v)(v), 2)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))]
)
def test_a_clone_is_another_variable(clone):
    v = Variable([1, 2], name="w")
    other = clone(v)
    v.assign([0, 0])
    assert (type(other), other.name, other.tolist()) == (Variable, "w", [1.0, 2.0])


def test_a_view_made_while_paused_is_a_constant():
    v = Variable([3.0])
    with Tape() as t:
        with tape.no_recording():
            view = v[:]
        y = view * v
    assert_close(t.gradient(y, v), [3])


def test_unfreezing_every_variable_leaves_a_counter_untrained():
    params = [tape.Variable(2.0, trainable=False), tape.Variable(0, trainable=False)]
    for variable in params:
        variable.trainable = True
    tape.optim.SGD(params, 0.5).step([1.0, 1.0])
    assert [(v.trainable, v.item()) for v in params] == [(True, 1.5), (False, 0)]
