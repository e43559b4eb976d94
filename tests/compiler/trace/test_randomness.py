"""Random draws under `tape.function`, which a trace must not freeze."""

import random
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tape
from tests.compiler.common import X

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),
        lambda: RNG.normal(),
        lambda: np.random.default_rng().random(),
        random.random,
        lambda: RNG.spawn(1)[0].random(),
    ],
)
def test_a_draw_that_would_be_frozen_raises(draw):
    with pytest.raises(tape.TapeError, match="drew random numbers"):
        tape.function(lambda x: x * draw())(X)


def test_a_generator_seeded_inside_is_a_constant():
    def f(x):
        return x * np.random.default_rng(3).random(6)

    assert_array_equal(tape.function(f)(X), f(X))


def test_dropout_follows_the_stream_across_failed_guards():
    def f(x, rng):
        y = tape.nn.dropout(x, 0.5, rng) + tape.nn.dropout(X, 0.5, rng)
        return y if x[0] > 0 else -y

    compiled, ours, theirs = tape.function(f), *map(np.random.default_rng, (1, 1))
    for x in (X, X, -X, X, -X):
        compiled.explain(x, ours)
        assert_array_equal(compiled(x, ours), f(x, theirs))


def test_equal_constants_need_not_share_memory_in_both_traces():
    first, runs = np.arange(300.0), []

    def f(x):
        runs.append(1)
        return x * first + first.copy() + np.random.default_rng(0).normal()

    expected = 3 * first + np.random.default_rng(0).normal()
    np.testing.assert_allclose(tape.function(f)(np.full(300, 2.0)), expected)
    assert len(runs) == 2


def test_an_unseeded_generator_is_noticed_even_if_two_traces_agree():
    with pytest.raises(tape.TapeError, match="drew random numbers"):
        tape.function(lambda x: x * (np.random.default_rng().random() < 0.999))(X)


def test_a_draw_in_another_thread_is_no_error():
    asked, drawn = threading.Lock(), threading.Lock()
    asked.acquire(), drawn.acquire()

    def load():
        asked.acquire()
        np.random.normal(size=3)
        drawn.release()

    def f(x):
        if drawn.locked():
            asked.release()
            with drawn:
                pass
        return x * 2

    (loader := threading.Thread(target=load)).start()
    assert_array_equal(tape.function(f)(X), 2 * X)
    loader.join()


@pytest.mark.parametrize("source", [np.random, np.random.RandomState()])
def test_the_second_normal_of_a_pair_is_noticed(source):
    source.seed(0)
    source.randn()
    with pytest.raises(tape.TapeError, match="drew random numbers"):
        tape.function(lambda x: x + source.randn())(X)
