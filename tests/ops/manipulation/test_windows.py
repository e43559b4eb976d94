import numpy as np
import pytest

import tape
from tape.numpy.lib.stride_tricks import as_strided, sliding_window_view

OVERLAPPING = {
    "sliding": lambda x: sliding_window_view(x, 2, writeable=True),
    "strided": lambda x: as_strided(x, (3, 2), (8, 8)),
}
each_window = pytest.mark.parametrize("window", OVERLAPPING.values(), ids=OVERLAPPING)


@each_window
def test_a_window_follows_writes_to_its_base(window):
    x = tape.tensor(np.arange(4.0))
    runs = window(x)
    x[1] = 9
    np.testing.assert_array_equal(runs, [[0, 9], [9, 2], [2, 3]])


@each_window
def test_a_window_that_shows_an_element_twice_is_read_only(window):
    runs = window(tape.tensor(np.arange(4.0)))
    with pytest.raises(ValueError, match="read-only"):
        runs[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        runs.setflags(write=True)


@each_window
def test_the_gradient_passes_through_the_view_that_a_window_is_taken_of(window):
    with tape.Tape() as t:
        part = (2 * t.watch(np.ones(6)))[1:5]
        total = window(part).sum()
    np.testing.assert_array_equal(t.gradient(total, part), [1, 2, 2, 1])


def test_any_other_strided_view_can_be_written():
    def f(x):
        y = x.copy()
        as_strided(y, (2,), (24,))[...] *= x[0, 1]
        return y.sum()

    np.testing.assert_array_equal(tape.grad(f)(np.array([[1.0, 2], [3, 4]])), [[2, 6], [1, 2]])


def test_a_strided_view_of_imaginary_parts():
    z = tape.tensor([1j, 2j, 3j])
    np.testing.assert_array_equal(as_strided(z.imag, (2, 2), (16, 16)), [[1, 2], [2, 3]])


@pytest.mark.parametrize(("shape", "strides"), [((5,), (8,)), ((2,), (-8,)), ((2,), (4,))])
def test_strides_that_leave_the_elements_are_refused(shape, strides):
    with pytest.raises(tape.TapeError, match="as_strided"):
        as_strided(tape.tensor(np.ones(4)), shape, strides)


def test_numpys_own_as_strided_is_loud():
    with pytest.raises(tape.GradientLostError):
        tape.grad(lambda x: np.lib.stride_tricks.as_strided(x).sum())(np.ones(2))
