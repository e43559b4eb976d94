"""A write under one name is seen under another, wherever a rolled loop has passed the array on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tests.compiler.loops.reports import is_rolled

pytestmark = pytest.mark.usefixtures("short_loops_rolled")

X = np.linspace(0.1, 1, 9)


def through_two_loops(x):
    u, v = x * 2, x * 3
    first = u
    for _ in range(9):
        u, v = v, u
    for _ in range(9):
        u, v = v, u
    first[0] = 7
    return u @ x + v.sum()


def written_in_the_next_loop(x):
    u, v, total = x * 2, x * 3, 0.0
    first = u
    for _ in range(9):
        u, v = v, u
    for _ in range(9):
        first[0] += 1
        total = total + v[0]
    return total


def written_through_a_choice_and_read_in_the_next_step(x):
    u, v, total = x * 2, x * 3, 0.0
    for i in range(9):
        total = total + u[0]
        chosen = u if x[i] > 0.5 else v
        chosen[0] += 1
    return total


def written_through_a_choice_from_the_second_step(x):
    u, v, total = x * 2, x * 3, 0.0
    for i in range(9):
        chosen = u if x[i] > 0.5 else x * 4
        chosen[0] += 1
        total = total + v[0]
        u = v
    return total


def plain_array_read_afterwards(x):
    u = first = np.ones(9)
    v = x * 3
    for _ in range(9):
        u, v = v, u
    v[0] = 7
    return first.sum() + u.sum()


def plain_array_written_afterwards(x):
    u = first = np.ones(9)
    v = x * 3
    for _ in range(9):
        u, v = v, u
    first[0] = 7
    return v @ x


def plain_array_written_in_the_next_loop(x):
    best = first = np.ones(9)
    for i in range(9):
        if x[i] > 2:
            best = x * i
    for _ in range(9):
        best *= 0.9
    return first.sum() + best @ x


def arrays_of_no_axes(x):
    s, t = (x * 2)[0, ...].copy(), (x * 3)[0, ...].copy()
    first = s
    for i in range(9):
        s, t = t, s
        s += x[i]
    return first


def one_array_twice_in_a_list(x):
    path = []
    for i in range(9):
        row = x * i
        path.append(row)
        path.append(row)
    path[4][0] = 7
    return path[5].sum()


CASES = [
    through_two_loops,
    written_in_the_next_loop,
    written_through_a_choice_and_read_in_the_next_step,
    written_through_a_choice_from_the_second_step,
    plain_array_read_afterwards,
    plain_array_written_afterwards,
    plain_array_written_in_the_next_loop,
    arrays_of_no_axes,
    one_array_twice_in_a_list,
]


@pytest.mark.parametrize("f", CASES)
def test_the_value_is_that_of_the_plain_call(f):
    assert_allclose(tape.function(f)(X), f(X), rtol=1e-12)


def two_buffers_in_two_loops(x):
    u, v = x * 2, x * 3
    for _ in range(9):
        v[1:] = np.sin(u[:-1])
        u, v = v, u
    for _ in range(9):
        v[:-1] = np.cos(u[1:])
        u, v = v, u
    return u @ v


def plain_first_value_with_no_other_name(x):
    u, change = np.ones(9), 1.0
    while change > 1e-9:
        new = 0.1 * np.sin(u) + x
        u, change = new, np.abs(new - u).sum()
    u /= 2
    return u.sum()


@pytest.mark.parametrize("f", [two_buffers_in_two_loops, plain_first_value_with_no_other_name])
def test_writes_that_no_other_name_can_see_are_rolled(f):
    compiled = tape.function(f)
    assert_allclose(compiled(X), f(X), rtol=1e-12)
    assert is_rolled(compiled, X)
