"""Views that go stale, are watched, or may not be written."""

import threading

import numpy as np
import pytest

import tape
from tape import Tape, Variable
from tests.checks import assert_close


def test_a_part_of_a_complex_view_follows_a_write_to_the_base():
    def f(x):
        z = x * (2 + 3j)
        imaginary = z[1:].imag
        z[1] = 5j * x[0]
        return np.sum(imaginary)

    value, slope = tape.value_and_grad(f)(np.ones(3))
    assert_close([value, slope], [8, [5, 0, 3]])


def test_a_watched_imaginary_part_counts_reads_through_its_base():
    z = tape.tensor([1 + 2j, 3 + 4j])
    with Tape() as t:
        part = t.watch(z.imag)
        y = np.sum(np.abs(z) ** 2)
    assert_close([y, t.gradient(y, part)], [30, [4, 8]])


def test_a_watched_view_of_a_variable_keeps_the_value_that_it_had():
    v = Variable([1.0, 2.0])
    with Tape() as t:
        head = t.watch(v[:1])
        v.assign([5.0, 5.0])
        y = np.sum(head**2)
    assert_close([y, t.gradient(y, head)], [1, [2]])


def test_the_real_part_of_a_variable_is_assigned_under_a_tape():
    v = Variable([1 + 2j])
    with Tape():
        v.real[:] = 5.0
    assert_close(v, [5 + 2j])


@pytest.mark.parametrize("key", [0, ..., [1]])
def test_a_read_only_view_takes_no_write(key):
    x = tape.tensor([1.0, 2.0])
    view = x[:]
    view.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        view[key] = 5.0
    assert_close(x, [1, 2])


def test_another_thread_cannot_write_a_tracked_value():
    errors, out = [], tape.tensor([0.0, 0.0])

    def write(value):
        try:
            out[0] = value
        except tape.TapeError as error:
            errors.append(error)

    with Tape() as t:
        worker = threading.Thread(target=write, args=[t.watch(1.0) * 3])
        worker.start()
        worker.join()
    assert len(errors) == 1
    assert_close(out, [0, 0])


@pytest.mark.parametrize("run", [tape.function, tape.vmap, tape.grad])
@pytest.mark.parametrize("view", [np.diagonal, lambda y: np.broadcast_to(y, (2, 2, 2))])
def test_a_read_only_view_takes_no_write_under_a_transform(run, view):
    def f(x):
        y = np.ones((2, 2)) * np.sum(x)
        view(y)[...] = 0.0
        return np.sum(y)

    with pytest.raises(ValueError, match="read-only"):
        run(f)(np.ones(2))
