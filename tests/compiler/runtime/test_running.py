"""A compiled function in use: threads, interrupts, limits, and `explain`."""

import functools
import gc
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.compiler.runtime import variant
from tape.compiler.runtime.host import table
from tape.compiler.trace import tracer
from tests.compiler.common import X, counted


def test_a_long_chain_of_copies_compiles():
    def f(x):
        for _ in range(1001):
            x = x[::-1].copy()
        return x

    assert_array_equal(tape.function(f)(X), X[::-1])


def test_threads_share_a_function_and_its_first_trace():
    w = tape.Variable(2.0)
    f, runs = counted(tape.grad(lambda x: np.sum(np.tanh(x * w)[1:] * x[:-1])))
    inputs = list(np.random.default_rng(0).random((8, 50_000)))
    expected = [f.__wrapped__(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for k, result in enumerate(pool.map(f, inputs * 10)):
            assert_allclose(result, expected[k % 8], rtol=1e-12)
    assert len(runs) == len(inputs) + 1


def test_other_threads_see_a_variable_as_it_is_during_a_trace():
    w, seen = tape.Variable(1.0), []

    @tape.function
    def f():
        w.assign_add(1.0)
        reader = threading.Thread(target=lambda: seen.append(float(w * 1)))
        reader.start()
        reader.join()

    f()
    assert (seen, float(w)) == ([1.0], 2.0)


def test_ctrl_c_stops_a_replay_and_leaves_the_function_usable(monkeypatch):
    monkeypatch.setattr(table, "_CALL_LIST_WORK", 1)
    w = tape.Variable(0.0)

    @tape.function
    def f(x):
        for _ in range(20):
            x = np.sin(x[::-1]) - x.mean()
        w.assign_add(1.0)
        return x

    expected, call_lists = f(X), []
    ((_, parts),) = f._idle[0].bound.values()
    first = parts[0]

    def interrupted(arrays):
        call_lists.append(first(arrays))
        signal.raise_signal(signal.SIGINT)

    parts[0] = interrupted
    with pytest.raises(KeyboardInterrupt):
        f(X)
    parts[0] = first
    assert (len(call_lists), float(w)) == (1, 1.0)
    assert len(parts) > 20
    assert_array_equal(f(X), expected)


def test_a_trace_that_is_too_long_runs_eagerly(monkeypatch):
    monkeypatch.setattr(tracer, "MOST_OPS", 50)

    def long(x):
        return functools.reduce(lambda y, _: y + 1, range(200), x)

    with pytest.warns(RuntimeWarning, match="more than 100 ops"):
        assert_array_equal(tape.function(long)(X), X + 200)


def test_without_a_compiler_it_replays_and_says_so_once(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(variant, "_WARNED", [])

    def loss(x):
        y = x * 1
        y[1:] += np.sin(x[:-1])
        return y[y > 0].sum() if x[0] > 0 else y @ y

    f, runs = counted(tape.grad(loss))
    with pytest.warns(RuntimeWarning, match="no-such-compiler") as caught:
        for x in (X, -X, 1.1 * X, -1.1 * X):
            assert_allclose(f(x), tape.grad(loss)(x))
    assert (len(caught), len(runs)) == (1, 2)


def test_a_function_keeps_no_argument_alive():
    f, x = tape.function(tape.grad(lambda x: x.sum() ** 2)), np.ones(1000)
    gone = weakref.ref(x)
    gc.disable()
    try:
        f(x)
        del x
        assert gone() is None
    finally:
        gc.enable()


def test_explain_tells_the_graph_kernels_memory_fallbacks_and_last_trace():
    w = tape.Variable(0.0)

    @tape.function
    def f(x):
        w.assign_add(1.0)
        return np.fft.rfft(np.exp(x) * 2, 11).sum()

    f(X)
    text = f.explain(X[:5])
    for part in (
        "= exp(v0)",
        "loop over [5]: exp, multiply",
        "Memory: an arena of",
        "Fell back to NumPy: rfft (1)",
        "Traced 2 times, last because argument 0 was float64[6] and is float64[5]",
    ):
        assert part in text
    assert float(w) == 1
