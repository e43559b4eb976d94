"""Random draws under `tape.function`, which a trace must not freeze."""

import random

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
    first, tables = np.arange(300.0), []

    def f(x):
        tables.append(first.copy() if tables else first)
        return x * first + tables[-1] + np.random.default_rng(0).normal()

    expected = 3 * first + np.random.default_rng(0).normal()
    np.testing.assert_allclose(tape.function(f)(np.full(300, 2.0)), expected)
    assert len(tables) == 2
