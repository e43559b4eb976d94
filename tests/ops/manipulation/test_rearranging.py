"""Functions that select, repeat, pad and join, at the edges of what NumPy accepts."""

import numpy as np
import pytest

import tape
import tape.numpy as tnp
from tape.testing import check_gradients

MATRIX = np.array([[1.5, -2.0, 3.0], [0.0, 5.0, -6.5]])

UNUSUAL = """
    np.take(x, True)
    np.take(x, [True, False])
    np.take(x, [])
    np.take(x[0, 0], 0, axis=0)
    np.take(x, 1, axis=0)
    np.take(x, np.argsort(x[0]), axis=1, mode="wrap")
    np.take(x, [0, 1], out=np.zeros_like(x[0, :2]))
    np.take_along_axis(x, np.argsort(x, axis=None), None)
    np.compress(x[0] > 0, x, axis=1)
    x.compress([1, 0, 1])
    np.extract(x, x)
    np.choose(x > 0, [0, x])
    np.choose((x > 0).astype(int), [2.5, 3.5])
    (x > 0).choose(x[0], 2)
    x.view(type=np.ndarray)
    np.select([x > 2, x < 0], [1, 2])
    np.select([x > 2], [x], np.nan)
    np.delete(x, np.argmax(x))
    np.delete(x, [])
    np.delete(x, x[0] > 2, axis=1)
    np.insert(x, 1, [7, 8], axis=1)
    np.insert(x, [1], [[7], [8]], axis=1)
    np.insert(x, slice(0, 2), 2.5, axis=1)
    np.insert(x, np.argmax(x), x[0])
    np.insert(np.arange(3.0), 1, x[0])
    np.append(x, 1.0)
    np.append([], x[0, 0])
    np.trim_zeros(x[1] * 0)
    np.repeat(x[0, 0], 3)
    np.repeat(x[0], (x[0] > 0) * 2)
    np.repeat(x, 1, axis=0)
    np.repeat(x[:1, :1], 1)
    np.tile(x[0, 0], ())
    np.tile(x[0, 0], (2, 2))
    np.resize(x[:0], (2, 2))
    np.resize(x, ())
    np.roll(x[0, 0], 1)
    np.roll(x[:0], 1, 0)
    np.roll(x, np.argmax(x), 1)
    np.roll(x, 1, ())
    np.meshgrid(x[0], x[1], copy=False)
    np.block([[x, x[:, :1]], [np.ones(4, int)]])
    np.block(x[0, 0])
    np.unstack(x[0])
    np.pad(x[0, 0], 1)
    np.pad(x[:0], [(0, 0), (1, 2)], "edge")
    np.pad(x, 0, "wrap")
    np.pad(x, 1, "empty")[1:-1, 1:-1]
    np.pad(x, 2, "mean")
    np.pad(x, 2, "median", stat_length=2)
    np.pad(x, 3, "linear_ramp", end_values=(7, -1))
    np.pad(x, 7, "symmetric", reflect_type="odd")
    np.pad(x[:1], 2, "reflect", reflect_type="odd")
    np.pad(x > 0, 1, constant_values=True)
    np.pad(x, 1, constant_values=[(1, 2), (3, 4)])
    np.linspace(x[0, 0], 9, 5, dtype=int)
    np.linspace(x[0, 0], x[0, 0], 3)
    np.linspace(x[0], 2j, 3)
    np.linspace(0, x[0, 0], 1, retstep=True)
    np.geomspace(x[0, 0], 8, 4, dtype=np.float32)
    np.logspace(0, 2, 3, base=x[1, 1])
    np.arange(x[0, 0], x[1, 1], like=x)
    np.arange(x[1, 1], x[0, 0], like=x)
    np.arange(0, x[1, 1], 2, float, like=x)
    np.arange(x[1, 1], step=2, like=x)
    np.arange(x[0, 0], 9, dtype=np.int32, like=x)
    np.piecewise(x[0], x[0] > 0, [1, np.negative])
    np.piecewise(x[0, 0], [True, False], [np.square, 0])
    np.piecewise(x, [x > 9], [lambda v: v.max()])
    np.apply_along_axis(np.argmax, 0, x)
    x.T.flat[1:5]
    x.flat[np.argmax(x)]
    x.flat[[]]
    x.flat == 3
    np.sum(x.flat)
    np.add(x.flat, 1)
    np.concatenate([x.flat, x.T.flat])
    list(x.T.flat)
"""

REFUSED = """
    np.take(x, 6)
    np.take(x, np.array([0.5]))
    np.take(x, 0, axis=2)
    np.take(x, 0, mode="mirror")
    np.take(x[:0], 0, mode="wrap")
    np.take_along_axis(x, np.array([0]), 0)
    np.take_along_axis(x, x, 0)
    np.compress([[True]], x)
    np.compress([0, 0, 1], x, axis=0)
    np.choose([2, 0, 0], x)
    np.choose([0, 0], x)
    np.select([x], [x])
    np.select([x > 0], [x, x])
    np.delete(x, 6)
    np.insert(x, 7, 1)
    np.insert(x, 0, [1, 2], axis=0)
    np.append(x, [1, 2, 3], axis=0)
    np.repeat(x, -1)
    np.repeat(x, [1, 2])
    np.tile(x, -1)
    np.resize(x, -1)
    np.roll(x, [[1]], 0)
    np.rot90(x[0])
    np.rollaxis(x, 0, 3)
    np.fliplr(x[0])
    np.dsplit(x, 1)
    np.hsplit(x, 2)
    np.block([[x], x])
    np.block([x, (x,)])
    np.block([x, []])
    np.meshgrid(x, indexing="ji")
    np.ix_(x)
    np.pad(x, -1)
    np.pad(x, 1.0)
    np.pad(x, (1, 2, 3))
    np.pad(x, 1, "mirror")
    np.pad(x, 1, "edge", constant_values=1)
    np.pad(x[:0], 1, "edge")
    np.pad(x, 1, "maximum", stat_length=0)
    np.linspace(x, 1, -1)
    np.linspace(x, 1, 2.0)
    np.geomspace(x, 1)
    np.piecewise(x, [x > 0], [1, 2, 3])
    np.apply_along_axis(np.sum, 1, x[:0])
    np.apply_over_axes(lambda a, axis: a.sum(), x, 0)
    np.lib.stride_tricks.sliding_window_view(x, 4, 1)
    np.lib.stride_tricks.sliding_window_view(x, 2)
    np.put(x, 6, 1)
    np.put(x, -7, 1)
    np.put(x[0, 0].item(), 0, x)
    np.putmask(x, [True], 1)
    np.putmask(x, x > 0, x + 1j)
    np.place(x, x > 0, [])
    np.copyto(x, 1j)
    np.copyto(x, [1, 2])
    np.copyto(x, 1, where=x)
    np.copyto(np.broadcast_to(x, (2, 2, 3)), 1)
    np.fill_diagonal(x[0], 1)
    np.fill_diagonal(x[None], 1)
    x.flat[6]
    x.flat[[-7]]
    x.flat[0, 0]
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize("call", lines(UNUSUAL))
def test_unusual_calls_give_numpys_result(call, dtype):
    expected = eval(call, {"np": np, "x": MATRIX.astype(dtype)})
    with tape.Tape() as t:
        x = t.watch(tape.tensor(MATRIX)).astype(dtype)
        result = eval(call, {"np": np, "x": x})
    if not isinstance(expected, tuple | list):
        result, expected = [result], [expected]
    for ours, theirs in zip(result, expected, strict=True):
        assert tnp.isscalar(ours) == np.isscalar(theirs)
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-6, strict=True)


@pytest.mark.parametrize("call", lines(REFUSED))
def test_bad_calls_raise_what_numpy_raises(call):
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        eval(call, {"np": np, "x": MATRIX.copy()})
    with pytest.raises(expected.type):
        eval(call, {"np": np, "x": tape.tensor(MATRIX)})


@pytest.mark.parametrize(
    "call",
    lines("""
        np.take(x, 0, axis=0)
        np.repeat(x, 1)
        np.tile(x, 1)
        np.roll(x, 0)
        np.resize(x, x.shape)
        np.delete(x, [])
        np.pad(x, 0)
        np.pad(x, 0, "edge")
        np.block(x)
        np.block([x])
        np.meshgrid(x)[0]
        np.apply_along_axis(lambda v: v, 0, x[0])
        x.flat[:]
    """),
)
def test_a_result_that_changes_nothing_is_still_a_new_array(call):
    x = tape.tensor(MATRIX)
    eval(call, {"np": np, "x": x})[...] = 9
    np.testing.assert_array_equal(x, MATRIX)


@pytest.mark.parametrize(
    "call",
    lines("""
        np.take(y, [0, 2, 2])
        np.compress([1, 0, 1], y)
        np.delete(y, 1)
        np.choose([0, 1, 0], [y, 1.0])
        np.select([x > 0], [y])
        np.roll(y, 1)[:2]
        np.repeat(y, [2, 0, 1])
        np.tile(y, (2, 1))[:, ::2]
        np.pad(y, 1, "edge")[[0, 1, 3, 4]]
        np.pad(y, 1, "reflect")[1::2]
        np.pad(y, 1)[1::2]
        np.insert(y, 1, 5.0)[::3]
        np.lib.stride_tricks.sliding_window_view(y, 2)[[0, 1], [0, 1]]
        y.flat[::2]
    """),
)
def test_an_element_that_is_left_out_contributes_zero_even_if_it_is_nan(call):
    def f(x):
        return np.sum(eval(call, {"np": np, "x": x, "y": np.sqrt(x)}) ** 3)

    with np.errstate(invalid="ignore"):
        check_gradients(f, np.array([1.0, -1.0, 4.0]), order=2)


def test_piecewise_runs_each_piece_only_inside_its_domain():
    def f(x):
        return np.piecewise(x, [x > 0], [np.sqrt, np.square]).sum()

    np.testing.assert_allclose(tape.grad(f)(np.array([-3.0, 0.0, 4.0])), [-6, 0, 0.25])


def test_an_odd_reflection_takes_nothing_from_the_far_end():
    padded = np.pad(tape.tensor([1.0, 3.0, np.inf]), (1, 0), "reflect", reflect_type="odd")
    np.testing.assert_array_equal(padded, [-1, 1, 3, np.inf])


def test_padding_a_plain_array_with_a_tracked_value():
    assert tape.grad(lambda c: tnp.pad(np.ones((2, 2)), 1, constant_values=c).sum())(3.0) == 12


def test_padding_can_be_given_by_axis():
    np.testing.assert_array_equal(
        np.pad(tape.tensor(MATRIX), {-1: (1, 2)}), np.pad(MATRIX, [(0, 0), (1, 2)])
    )


def test_ranges_hit_their_ends_exactly():
    start, stop = tape.tensor(0.1), tape.tensor(0.7)
    for function in (np.linspace, np.geomspace):
        np.testing.assert_array_equal(function(start, stop, 7)[::6], [0.1, 0.7])
    np.testing.assert_array_equal(tnp.arange(start, 9, stop), np.arange(0.1, 9, 0.7))


def test_the_stop_of_arange_has_a_gradient_of_zero():
    gradients = tape.grad(lambda *bounds: tnp.arange(*bounds).sum(), (0, 1, 2))(1.0, 2.9, 0.5)
    np.testing.assert_array_equal(gradients, [4, 0, 6])


def test_apply_along_axis_keeps_results_that_share_a_buffer():
    def f(x):
        scratch = np.zeros_like(x[0])
        return np.apply_along_axis(lambda row: np.square(row, out=scratch), 1, x).sum()

    np.testing.assert_array_equal(tape.grad(f)(MATRIX), 2 * MATRIX)


@pytest.mark.parametrize(
    "call",
    lines("""
        np.take(x, np.argmax(x))
        np.take(x, np.argsort(x[0]) + 2, axis=1, mode="clip")
        np.take_along_axis(x, np.argsort(x), 1)
        np.choose(x > 0, [x[0], -x])
        np.select([x > 2, x < 0], [x, -x], 7)
        np.insert(x, np.argmax(x), 9)
        np.delete(x, np.argmax(x))
        np.piecewise(x, [x > 0], [x[0, 0], 2])
        x.T.flat[np.argmax(x)]
        np.put(y, np.argmax(x), 9) or y
        np.put_along_axis(y, np.argmax(x, 1, keepdims=True), 9, 1) or y
        np.putmask(y, x > 0, 9) or y
        np.putmask(y, x > 0, x[0]) or y
        np.copyto(y, x[0], where=x > 0) or y
    """),
)
def test_positions_may_differ_between_the_examples_of_a_batch(call):
    def f(x):
        return eval(call, {"np": np, "x": x, "y": 2 * x})

    batch = np.stack([MATRIX, -MATRIX])
    np.testing.assert_array_equal(tape.vmap(f)(batch), [f(x) for x in batch])
