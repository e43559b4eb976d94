import tracemalloc

import numpy as np
import pytest

import tape
import tape.numpy as tnp
from tape import Tape
from tape.backends import HOST
from tape.testing import check_gradients
from tests.checks import assert_close


def test_a_scalar_is_immutable_and_a_0d_array_is_not():
    x = tape.tensor([1.0, 2.0])
    first = total = x[0]
    total += 5
    view = x[0, ...]
    view += 2
    assert_close([first, total, x], [1, 6, [3, 2]])
    with pytest.raises(TypeError):
        first[...] = 1


def test_numpys_refusals_lose_nothing():
    with Tape() as t:
        x = t.watch(np.ones(3))
        y = x * 2
        for error, write in [
            (ValueError, lambda: y.__setitem__(..., x[:2])),
            (ValueError, lambda: y.__iadd__(np.ones((2, 3)))),
            (ValueError, lambda: np.broadcast_to(y, 3).__setitem__(0, 1)),
            (IndexError, lambda: y.__setitem__(3, x[0])),
            (TypeError, lambda: y.__imul__(1j)),
        ]:
            with pytest.raises(error):
                write()
    assert_close([y, t.gradient(y, x)], [[2, 2, 2], [2, 2, 2]])


def test_a_watched_source_means_its_value_when_watched():
    with Tape() as t:
        x = t.watch(np.array([1.0, 2.0]))
        y = x * 1
        x *= 3
        y *= 2
        t.watch(x)
        z = np.sum(x * y)
    assert_close(t.gradient(z, [x, y]), [[12, 24], [3, 6]])


def test_a_view_as_a_source_counts_only_what_was_read_through_it():
    with Tape() as t:
        x = t.watch(np.ones(3))
        tail = x[1:]
        y = 2 * tail[0] + 3 * x[1]
    assert_close(t.gradient(y, [tail, x]), [[2, 0], [0, 5, 0]])


def test_a_watched_view_keeps_its_gradient_through_writes_to_its_base():
    base = tape.tensor([1.0, 2.0, 3.0])
    with Tape() as t:
        view = t.watch(base[1:])
        base[2] = 0
        y = np.sum(view * view) + base.sum()
    assert_close(t.gradient(y, view), [5, 0])


def test_views_that_were_made_earlier_follow_a_watched_base():
    x = tape.tensor([1.0, 2.0])
    head = x[:1]
    with Tape() as t:
        t.watch(x)
        y = head * head
    assert_close(t.gradient(y, x), [2, 0])


def test_a_stale_view_can_be_the_target():
    with Tape() as t:
        x = t.watch(2.0)
        out = tnp.zeros(3)
        tail = out[1:]
        out[2] = x * x
    assert_close(t.gradient(tail, x), 4)


def test_a_write_while_paused_makes_just_those_elements_constant():
    with Tape() as t:
        x = t.watch(np.ones(3))
        y = x * 2
        with tape.no_recording():
            y[0] = x[0] * 5
            y[1:2] += 1
        z = y * y
    assert_close(t.gradient(z, x), [0, 0, 8])


@pytest.mark.parametrize("n", [3, 300, 30000])
def test_plain_operands_and_indices_may_change_afterwards(n):
    def f(x):
        weights, index, stop = np.ones(n), np.zeros(n, int), np.array(1)
        y = x @ weights + np.sum(x * weights) + x[index].sum() + x[:stop].sum()
        weights *= 2
        index += 1
        stop += 1
        return y + np.sum(weights * x)

    assert_close(tape.grad(f)(np.ones(n)), [5 + n] + [4] * (n - 1))


def test_one_copy_of_a_plain_array_serves_while_it_stays_equal():
    matrix = np.ones((100, 100))
    with Tape() as t:
        y = t.watch(np.ones(100))
        for _ in range(10):
            y = matrix @ y
    assert t.nbytes == matrix.nbytes


def test_transforms_never_change_their_callers_arrays():
    def f(x):
        x *= x
        return x.sum()

    for x in (np.array([3.0]), tape.tensor([3.0])):
        assert_close([tape.grad(f)(x), x], [[6], [3]])


def prefix_recurrence(k):
    x = np.ones_like(k)
    for i in range(1, len(k)):
        x[i] = np.dot(k[:i], x[:i]) / i
    return x.sum()


def test_the_journal_gives_right_derivatives():
    check_gradients(prefix_recurrence, np.linspace(0.5, 1.5, 150), order=2, modes=["reverse"])


def stepping_through_a_view(k):
    x = np.ones_like(k)[1:-1]
    for i in range(len(x) - 1):
        x[i + 1] = np.sin(x[i]) * k[::-1][i]
    return x.sum()


def shrinking_view(k):
    rest = k * 1
    while len(rest) > 1:
        rest[1] += np.sin(rest[0])
        rest = rest[1:]
    return rest[0]


@pytest.mark.parametrize("f", [prefix_recurrence, stepping_through_a_view, shrinking_view])
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_loop_of_writes_copies_its_array_only_a_few_times(f, mode, monkeypatch):
    n, copied = 1500, []
    for name in ("copy", "empty"):
        original = getattr(HOST, name)

        def counting(*args, original=original):
            result = original(*args)
            copied.append(result.size)
            return result

        monkeypatch.setattr(HOST, name, counting)
    k = np.full(n, 0.5)
    tracemalloc.start()
    tape.grad(f)(k) if mode == "reverse" else tape.jvp(f, (k,), (k,))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * n  # keeping a copy for each step would take 8 n ** 2
    assert f is prefix_recurrence or sum(copied) < 30 * n


def test_a_glance_at_a_stale_view_while_paused_keeps_its_gradient():
    with Tape() as t:
        x = t.watch(np.array([1.0, 2.0]))
        y = x * x
        tail = y[1:]
        y[0] = 1
        with tape.no_recording():
            assert str(tail) == "[4.]"
        z = tail.sum()
    assert_close(t.gradient(z, x), [0, 4])


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda y: np.add(y, 1, out=y, where=np.array([True, False])), [0, 3]),
        (lambda y: np.add.at(y, [0], 1), [0, 3]),
        (lambda y: y.imag.__setitem__(0, 5), [1, 3]),
    ],
)
def test_every_kind_of_paused_write_cuts_only_what_it_writes(write, expected):
    with Tape() as t:
        x = t.watch(np.ones(2))
        y = x * (1 + 2j)
        with t.stop_recording():
            write(y)
        z = y.real + y.imag
    assert_close(t.gradient(z, x), expected)


def test_a_pullback_survives_writes_to_the_buffer_that_f_returned():
    buffer = tape.tensor(np.zeros(2))
    first, _ = (tape.vjp(lambda x: np.square(x, out=buffer), np.full(2, k))[1] for k in (1.0, 3.0))
    assert_close(first(np.ones(2)), ([2, 2],))


def test_add_at_broadcasts_a_row_of_values():
    x = tape.tensor(np.zeros(3))
    np.add.at(x, np.array([[0, 1], [0, 2]]), np.array([1.0, 10.0]))
    assert_close(x, [2, 10, 10])


@pytest.mark.parametrize("join", [np.concatenate, np.stack])
def test_a_join_does_not_broadcast_to_out(join):
    with pytest.raises(ValueError, match="output array has shape"):
        join([tape.tensor([1.0])], out=tape.tensor(np.zeros((2, 1, 1))))
