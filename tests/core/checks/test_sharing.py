"""Work that a tape hands to another thread is refused, and unrelated threads are left alone."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape import GradientLostError, Tape, Variable


def in_worker(f, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f, *args).result()


def with_own_tape(finish):
    def work(w, view):
        with Tape(persistent=True) as t:
            y = np.sum(w * w)
        return finish(t, y, w)

    return work


def compiled(w, view):
    f = tape.function(lambda x: np.sum(w * x))
    with tape.no_recording():
        f(np.ones(2))
    return f(np.ones(2))


WORK = {
    "binary": lambda w, view: np.sum(w * 2),
    "unary": lambda w, view: np.sum(np.sin(w)),
    "reduction": lambda w, view: w.sum(),
    "element": lambda w, view: w[0],
    "old view": lambda w, view: np.sum(view * 2),
    "exit": lambda w, view: np.asarray(w).sum(),
    "closure of grad": lambda w, view: tape.grad(lambda x: np.sum(w * x * x))(1.0),
    "argument of grad": lambda w, view: tape.grad(lambda x: np.sum(x**3))(w)[0],
    "compiled": compiled,
    "value": with_own_tape(lambda t, y, w: y),
    "later value": with_own_tape(lambda t, y, w: 2 * y + 1),
    "gradient": with_own_tape(lambda t, y, w: t.gradient(y, w)[0]),
    "jacobian": with_own_tape(lambda t, y, w: t.jacobian(y, w)[0]),
}


@pytest.mark.parametrize("is_read_first", [False, True])
@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_a_variable_that_a_worker_used_has_no_gradient(work, is_read_first):
    w = Variable(np.array([2.0, 3.0]))
    view = w[:1]
    with pytest.raises(GradientLostError, match="another thread"):
        with Tape() as t:
            first = w[0] if is_read_first else 0.0
            loss = first + in_worker(work, w, view) + w[1]
        t.gradient(loss, w)


def test_a_workers_result_is_no_target():
    w = Variable(2.0)
    with Tape() as t:
        y = in_worker(WORK["value"], w, None)
    with pytest.raises(GradientLostError, match="another thread"):
        t.gradient(y, w)


def test_a_worker_that_watches_a_tracked_value_cannot_hand_back_its_result():
    def work(x):
        with Tape() as t:
            y = t.watch(x) ** 3
        return t.gradient(y, x)

    with pytest.raises(GradientLostError, match="another thread"):
        tape.grad(lambda x: x * in_worker(work, 2 * x))(1.0)


def test_forward_mode_knows_of_a_workers_use():
    w = Variable(np.array([2.0, 3.0]))
    with pytest.raises(GradientLostError, match="another thread"):
        with tape.ForwardAccumulator(w, np.ones(2)) as accumulator:
            y = w * in_worker(WORK["closure of grad"], w, None)
        accumulator.jvp(y)


def test_another_thread_may_train_and_use_another_model():
    ours, theirs = Variable(2.0), Variable(3.0)

    def train():
        with Tape() as t:
            loss = theirs * theirs
        tape.optim.SGD([theirs], learning_rate=0.25).step([t.gradient(loss, theirs)])
        return float(theirs * 2)

    with Tape() as t:
        loss = ours * in_worker(train)
    assert_allclose(t.gradient(loss, ours), 3)


@pytest.mark.parametrize("name", ["binary", "closure of grad", "value", "gradient"])
def test_a_worker_may_use_a_variable_as_a_constant_on_purpose(name):
    w = Variable(np.array([2.0, 3.0]))
    with Tape() as t:
        constant = in_worker(tape.no_recording()(WORK[name]), w, None)
        loss = np.sum(w) * constant
    assert_allclose(t.gradient(loss, w), [float(constant)] * 2)


def test_threads_may_share_variables_in_compiled_steps():
    w = Variable(np.array([2.0, 3.0]))

    @tape.function
    def slope(x):
        with Tape() as t:
            loss = np.sum(w * w) * np.sum(x)
        return t.gradient(loss, w)

    sizes = [1 + k % 5 for k in range(200)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(slope, map(np.ones, sizes)))
    assert_allclose(found, np.outer(sizes, [4, 6]))
