"""Branches and indices that depend on values stay right under `tape.function`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tests.compiler.common import X, counted


def test_each_branch_is_traced_once():
    f, runs = counted(lambda x: x * 2 if x.sum() > 0 else -x)
    for x in (X, -X, 2 * X, -3 * X):
        assert_array_equal(f(x), x * 2 if x.sum() > 0 else -x)
    assert len(runs) == 2


def test_a_loop_runs_as_often_as_its_values_say():
    def halvings(x):
        while x > 1:
            x = x / 2
        return x

    f, runs = counted(halvings)
    assert [f(x) for x in (3.0, 12.0, 0.5, 3.5, 9.0)] == [0.75, 0.75, 0.5, 0.875, 0.5625]
    assert len(runs) == 1


@pytest.mark.parametrize(
    "read",
    [
        *[int, round, math.floor, math.ceil, float, bool, math.exp],
        lambda x: len(X[x < X]),
        lambda x: len((x * X)[x < X]),
        lambda x: np.asarray(x > X).sum(),
        lambda x: np.unique(np.round(x * X)).size,
        lambda x: np.count_nonzero(x < X),
        lambda x: f"{x:.1f}",
    ],
)
def test_every_way_to_read_a_value_is_guarded(read):
    f = tape.function(read)
    for x in map(np.float64, (0.3, 2.6, 0.0, 0.3)):
        assert f(x) == pytest.approx(read(x))


def test_an_integer_read_does_not_depend_on_every_digit():
    f, runs = counted(lambda x: X[: int(x)] * x)
    assert_allclose([f(2.25), f(2.5)], [X[:2] * 2.25, X[:2] * 2.5])
    assert len(runs) == 1


def test_past_the_cap_it_warns_once_and_stays_right():
    f = tape.function(lambda x: x * float(x[0]))
    with pytest.warns(RuntimeWarning, match="more than 8 different ways") as caught:
        for k in range(14):
            assert_array_equal(f(X + k), (X + k) * (X[0] + k))
    assert len(caught) == 1


def test_reading_a_computed_float_runs_eagerly_at_once():
    total = np.zeros(6)

    @tape.function
    def f(x):
        total[:] += x * 2

    with pytest.warns(RuntimeWarning, match="reads a float"):
        f(X), f(X), f(X)
    assert_array_equal(total, 6 * X)


def test_an_error_that_values_cause_is_numpys_and_can_be_caught_inside():
    def factor(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return a * 0

    good, f, g = np.eye(3) * 4, tape.function(factor), tape.function(np.linalg.cholesky)
    assert_allclose([f(good), g(good)], [np.eye(3) * 2] * 2)
    with pytest.warns(RuntimeWarning, match="catches a LinAlgError"):
        assert_array_equal(f(-good), 0)
    with pytest.raises(np.linalg.LinAlgError):
        g(-good)
    assert_allclose(g(good), np.eye(3) * 2)


@pytest.mark.parametrize("bad", [6, -7, 2**40])
def test_indices_are_checked_in_reads_and_writes(bad):
    def scatter(x, k):
        y = np.zeros_like(x)
        np.add.at(y, k, 1.0)
        return y

    for f in (lambda x, k: x[k], scatter, lambda x, k: x[k[1]]):
        compiled, good = tape.function(f), np.array([0, -6, 5, 5, 1])
        assert_array_equal(compiled(X, good), f(X, good))
        for _ in range(10):
            with pytest.raises(IndexError):
                compiled(X, np.array([0, bad, 1, 1, 1]))
        assert_array_equal(compiled(X, good[::-1]), f(X, good[::-1]))


def test_one_trace_serves_every_row():
    f, runs = counted(lambda a: a[np.argmax(a[:, 0])] * 2)
    for k in range(12):
        a = np.roll(np.arange(36.0).reshape(12, 3), k, 0)
        assert_array_equal(f(a), [66, 68, 70])
    assert len(runs) == 1


@pytest.mark.parametrize("through_row", [True, False])
def test_a_row_chosen_by_value_is_still_a_view(through_row):
    def f(a):
        a = a * 1
        row = a[np.argmax(a[:, 0])]
        (row if through_row else a)[...] = -1
        return a.sum() + row.sum()

    compiled, a = tape.function(f), np.arange(9.0).reshape(3, 3)
    assert [compiled(a), compiled(a[::-1] * 2)] == [f(a), f(a[::-1] * 2)]


def test_elements_of_an_input_may_be_read_as_floats_at_any_point():
    def scaled(x):
        a, b = x[0], x[1]
        return (x + 1) * float(a) + float(b)

    f, runs = counted(scaled)
    for x in (X, -X, X):
        assert_array_equal(f(x), scaled(x))
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("fails", "error"),
    [(lambda k: k[np.array([9])], IndexError), (lambda k: 2**-k, ValueError)],
)
def test_an_op_raises_where_it_would_eagerly_even_if_its_result_is_unused(fails, error):
    def catching(k):
        try:
            return fails(k)
        except error:
            return k + 1

    k = np.arange(6)
    with pytest.raises(error):
        tape.function(lambda k: (fails(k), k)[1])(k)
    with pytest.warns(RuntimeWarning, match="it catches"):
        assert_array_equal(tape.function(catching)(k), k + 1)


def test_storing_a_computed_float_in_a_plain_array_runs_eagerly():
    def f(x):
        plain = np.zeros(2)
        plain[0] = 2 * x[1]
        return plain

    with pytest.warns(RuntimeWarning, match="storing it in a plain array"):
        assert tape.function(f)(np.array([1.0, 3.0])).tolist() == [6, 0]


@pytest.mark.parametrize(
    ("dtype", "good", "bad", "error"),
    [
        (np.int64, -2.5, np.nan, ValueError),
        (np.int64, 2.0**62, np.inf, OverflowError),
        (np.int64, -(2.0**63), 2.0**63, OverflowError),
        (np.int8, np.float32(127.5), np.float32(128), OverflowError),
        (np.int8, -128, -129, OverflowError),
        (np.int8, -128.5, -129.0, OverflowError),
    ],
)
@pytest.mark.parametrize("place", [0, slice(1, 3)])
def test_a_scalar_that_integers_cannot_hold_is_refused(dtype, good, bad, error, place):
    def store(k, x):
        k[place] = x[0]

    compiled, k, expected = tape.function(store), np.ones(6, dtype), np.ones(6, dtype)
    store(expected, np.array([good]))
    for _ in range(10):
        for f in store, compiled:
            with pytest.raises(error):
                f(k, np.array([bad]))
        compiled(k, np.array([good]))
        assert_array_equal(k, expected)
