import tracemalloc

import numpy as np
import pytest

import tape

WRITES = {
    "put": lambda a, v: np.put(a, [0, 4], v),
    "put_along_axis": lambda a, v: np.put_along_axis(a, np.arange(len(a))[:, None], v, 1),
    "putmask": lambda a, v: np.putmask(a, np.eye(len(a), dtype=bool), v),
    "place": lambda a, v: np.place(a, np.eye(len(a), dtype=bool), v),
    "copyto": lambda a, v: np.copyto(a, v, where=np.eye(len(a), dtype=bool)),
    "fill_diagonal": np.fill_diagonal,
    "flat": lambda a, v: a.flat.__setitem__(slice(None, None, 4), v),
}
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


@each_write
def test_a_tracked_value_cannot_go_into_a_plain_array(write):
    plain = np.zeros((3, 3))
    with pytest.raises((tape.GradientLostError, ValueError)) as error, tape.Tape() as t:
        write(plain, t.watch(2.0))
    assert error.type is tape.GradientLostError or write is WRITES["flat"]
    assert not plain.any()


@each_write
def test_an_untracked_value_can(write):
    ours, expected = np.zeros((3, 3)), np.zeros((3, 3))
    write(ours, tape.tensor(2.0))
    write(expected, 2.0)
    np.testing.assert_array_equal(ours, expected)


@each_write
def test_what_is_overwritten_contributes_zero_even_if_it_is_nan(write):
    written = np.zeros((3, 3))
    write(written, 1.0)

    def f(x):
        write(y := np.sqrt(x), 0.0)
        return y.sum()

    with np.errstate(invalid="ignore"):
        gradient = tape.grad(f)(np.where(written, -1.0, 4.0))
    np.testing.assert_array_equal(gradient, np.where(written, 0, 0.25))


@each_write
def test_a_paused_write_leaves_the_other_elements_tracked(write):
    written = np.zeros((3, 3))
    write(written, 1.0)
    with tape.Tape() as t:
        x = t.watch(np.ones((3, 3)))
        y = 2 * x
        with t.stop_recording():
            write(y, 5.0)
        total = y.sum()
    np.testing.assert_array_equal(t.gradient(total, x), 2 - 2 * written)


@each_write
def test_a_variable_can_be_written_while_a_tape_is_open(write):
    v, expected = tape.Variable(np.zeros((3, 3))), np.zeros((3, 3))
    write(expected, 2.0)
    with tape.Tape() as t:
        write(v, 2.0)
        total = (v * v).sum()
    np.testing.assert_array_equal(t.gradient(total, v), 2 * expected)


def test_of_several_values_put_in_one_place_the_last_gets_the_gradient():
    def f(v):
        np.put(y := np.zeros_like(v, shape=(2, 2)), [3, -1, 0, 3], v)
        return y.sum()

    np.testing.assert_array_equal(tape.grad(f)(np.ones(4)), [0, 0, 1, 1])


def test_put_along_no_axis_writes_to_any_layout():
    x = tape.tensor(np.zeros((2, 3))).T
    np.put_along_axis(x, np.array([1, -2]), [7, 8], None)
    np.testing.assert_array_equal(x, [[0, 7], [0, 0], [8, 0]])


def test_small_writes_and_reads_do_not_copy_the_array():
    with tape.Tape() as t:
        v = t.watch(1.0)
        x = np.zeros_like(v, shape=(1000, 1000)).T
        tracemalloc.start()
        try:
            for i in range(5):
                x.flat[i + 1] = x.flat[i] + v
                x.flat[[i, 9]] = x.flat[i : i + 2] * v
                np.fill_diagonal(x, v)
                x.put(indices=[i], values=v)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert max(held, t.nbytes) < x.nbytes / 10


def test_flat_is_an_iterator_that_knows_its_place():
    x = np.arange(6.0).reshape(2, 3).T
    ours, theirs = tape.tensor(x).flat, x.flat
    for _ in range(len(theirs)):
        assert (ours.index, ours.coords) == (theirs.index, theirs.coords)
        assert next(ours) == next(theirs)
    assert (ours.coords, list(ours)) == (theirs.coords, [])


def test_assigning_to_flat_repeats_the_values():
    def f(v):
        y = np.zeros_like(v, shape=(2, 2))
        y.flat = v
        return y.sum()

    np.testing.assert_array_equal(tape.grad(f)(np.ones(3)), [2, 1, 1])
