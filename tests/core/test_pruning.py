import gc
import sys
import weakref

import numpy as np
import pytest

import tape
from tape import Tape
from tests.checks import assert_close


@pytest.fixture(autouse=True)
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=[False, True], ids=["one-shot", "persistent"])
def t(request):
    with Tape(persistent=request.param) as recording:
        yield recording


def test_usage_counts_tensors_and_readers(t):
    x = t.watch(np.ones(3))
    a = x * x
    b = np.sin(a)
    usage = t._recorder.usage
    assert (usage[a._id], usage[b._id], t.num_ops) == (2, 1, 2)
    del a
    assert t.num_ops == 2
    del b
    assert t.num_ops == 0
    assert_close(t.gradient(x * 2, x), [2, 2, 2])


def test_an_op_that_saved_its_output_is_freed_with_it(t):
    x = t.watch(np.ones(100))
    y = np.exp(np.sin(x + 1))
    assert (t.num_ops, t.nbytes) == (3, 1600)
    del y
    assert (t.num_ops, t.nbytes) == (0, 0)


def test_only_what_a_rule_names_is_saved(t):
    a = t.watch(np.ones(100)) + 1
    b, buffer = np.exp(a), weakref.ref(a._array)
    del a
    assert buffer() is None
    assert t.nbytes == b.nbytes


def test_an_op_with_several_outputs_goes_with_the_last(t):
    x = t.watch(np.diag([1.0, 2.0]))
    pair = tape.custom_gradient(lambda x: ((x * 2, x * 3), lambda dy: (2 * dy[0] + 3 * dy[1],)))
    a, b = pair(x)
    del a
    assert t.num_ops == 1
    del b
    assert t.num_ops == 0


@pytest.mark.parametrize("persistent", [False, True])
def test_gradient_frees_saved_values_unless_persistent(persistent):
    with Tape(persistent) as t:
        x = t.watch(np.ones(100))
        y = np.sin(x + 1)
    t.gradient(y, x)
    assert t.nbytes == 800 * persistent


def test_dropped_results_leave_nested_tapes_flat():
    with Tape() as outer, Tape() as inner:
        x = inner.watch(outer.watch(np.ones(4)))
        for _ in range(500):
            np.exp(x * x)[1:].sum()
            assert len(outer._recorder.producers) < 100
        assert inner.num_ops == outer.num_ops == 0


def test_a_loop_that_never_asks_still_prunes(t):
    x = t.watch(np.ones(4))
    for _ in range(1000):
        np.array_equal(np.stack([x[0], x[1]]), x[:2])
    assert len(t._recorder.producers) < 100


def test_a_full_overwrite_drops_the_history(t):
    x = t.watch(np.ones(4))
    scratch = np.zeros_like(x)
    for i in range(100):
        scratch[:] = x * i
        scratch.reshape(2, 2)[...] = x[0]
        np.sin(x, out=scratch)
    assert t.num_ops <= 2


def test_a_long_chain_needs_no_recursion():
    length = 20 * sys.getrecursionlimit()
    for keep in (False, True):
        with Tape() as t:
            y = x = t.watch(np.ones(2))
            for _ in range(length):
                y = (y * 1.0001)[:]
        if keep:
            assert_close(t.gradient(y, x), [1.0001**length] * 2, rtol=1e-9)
        del y
        assert t.num_ops == 0


def test_finished_tapes_leave_nothing_on_their_sources():
    x, v = tape.tensor(1.0), tape.Variable(1.0)
    for i in range(50):
        with Tape(persistent=bool(i % 2)) as t:
            y = t.watch(x) * v
        t.gradient(y, [x, v])
    recorder = weakref.ref(t._recorder)
    del t
    assert recorder() is None
    assert max(len(x._tags), len(v._tags), len(x._watched_as)) <= 2


def test_an_inner_tape_that_has_forgotten_a_saved_value_says_so():
    x = tape.tensor(1.0)
    with Tape() as outer:
        outer.watch(x)
        with Tape() as inner:
            inner.watch(x)
            y = np.sin(np.exp(x)) * np.ones(1)
            loss = np.sum(y.astype(float))
            with inner.stop_recording():
                later = loss * 2
            del y, loss
            assert inner.num_ops == 0
            with pytest.raises(tape.TapeError, match="the inner of two"):
                outer.gradient(later, x)
