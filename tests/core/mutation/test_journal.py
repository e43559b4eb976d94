"""Saved values that later writes overwrite in place."""

import numpy as np
import pytest

import tape
from tape.core.mutation.journal import Journal
from tests.checks import assert_close

N = 4096
X = np.linspace(0.5, 1.5, N)


def squares_between_writes(x, write):
    """Each square saves all of `y`, which is soon too much to copy."""
    y, total = x * 1.0, 0.0
    for k in range(6):
        write(y, k)
        total = total + np.sum(y * y)
    return total


def expected_slope():
    """Element k counts until the write of step k."""
    return 2 * X * np.minimum(np.arange(N), 6)


def test_a_rule_gets_the_elements_as_they_were():
    slope = tape.grad(squares_between_writes)(X, lambda y, k: y.__setitem__(k, 7.0))
    assert_close(slope, expected_slope())


@pytest.mark.parametrize("make", [np.array, tape.tensor])
def test_the_indices_of_a_write_may_change_afterwards(make):
    indices = make([0])

    def write(y, k):
        indices[0] = k
        y[indices] = 7.0

    assert_close(tape.grad(squares_between_writes)(X, write), expected_slope())


def test_a_journal_stays_smaller_than_a_copy_or_two():
    journal = Journal(np.zeros(N))
    assert not journal.note(None, slice(N // 2))
    noted = sum(journal.note(None, slice(N // 8)) for _ in range(100))
    assert 0 < noted <= 9
