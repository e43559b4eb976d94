import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tape
import tape.numpy as tnp
from tape import TapeError, grad, vmap
from tape.testing import check_gradients
from tests.checks import assert_close
from tests.op_table.rows import Picker

rng = np.random.default_rng(0)
X, W = rng.standard_normal((5, 3)), rng.standard_normal(3)


def test_axes_may_mirror_nests():
    def f(p, scale):
        return {"product": p["a"] * p["b"] * scale, "shared": p["b"], "constant": 1.0}

    out_axes = {"product": 1, "shared": None, "constant": 0}
    result = vmap(f, ({"a": -1, "b": None}, None), out_axes)({"a": X.T, "b": W}, 2)
    assert type(result["product"]) is np.ndarray
    assert_close(result, {"product": (2 * X * W).T, "shared": W, "constant": np.ones(5)})


def test_the_function_runs_once_even_for_no_examples():
    calls = []
    for n in (5, 0):
        assert_close(
            vmap(lambda x: calls.append(1) or np.sin(x).sum())(X[:n]), np.sin(X[:n]).sum(1)
        )
    assert calls == [1, 1]


def test_positions_are_found_without_a_loop():
    def f(x):
        return np.sort(x), x[np.argmax(x)], np.any(x > 0)

    assert_close(vmap(f)(X), (np.sort(X), X.max(1), (X > 0).any(1)))
    assert vmap(f)(X[:0])[0].shape == (0, 3)  # a loop would have no example to take shapes from


def test_levels_nest():
    pairs = vmap(lambda a: vmap(lambda b: a @ b + b[0])(X[:2]))(X)
    assert_close(pairs, X @ X[:2].T + X[:2, 0])


def filled(x, w):
    out = tnp.zeros((2, 3))
    row = out[1]
    out[0] = w
    row[:] = x * out[0]
    x[0] = 0
    out.T[1:] += np.sin(x[1:, None])
    return np.sum(out * out) + row[0]


def test_writes_work_under_every_transform():
    mapped = vmap(filled, (0, None))
    assert_close(mapped(X, W), [filled(x.copy(), W) for x in X])
    assert_close(vmap(grad(filled, 1), (0, None))(X, W), [grad(filled, (0, 1))(x, W)[1] for x in X])
    check_gradients(mapped, X, W, order=2)
    check_gradients(vmap(grad(filled, (0, 1)), (0, None)), X, W)
    check_gradients(vmap(tape.hessian(filled), (0, None)), X, W)


def test_a_tape_inside_sees_variables():
    v = tape.Variable(W)

    def gradient(x):
        with tape.Tape() as t:
            y = np.sin(x @ v)
        return t.gradient(y, v)

    assert_close(vmap(gradient)(X), np.cos(X @ W)[:, None] * X)


def test_stop_gradient_holds_for_the_recorders_outside():
    assert_close(grad(lambda x: vmap(lambda a: a * tape.stop_gradient(a))(x).sum())(X), X)


@settings(max_examples=8 * settings().max_examples)
@given(st.randoms())
def test_indices_may_differ_between_examples(random):
    pick = Picker(random)
    pattern = [pick.choice("i", slice(1, None), 0, "j") for _ in range(pick.int(1, 3))]
    pattern.insert(pick.int(0, len(pattern)), pick.choice(..., None))
    pattern[pick.int(0, len(pattern) - 1)] = "i"
    i, j = pick.ints((2, *pick.choice((), (2,), (3, 1))), -3, 2), pick.ints(2, 0, 2)
    x = rng.standard_normal((2, 3, 3, 3, 3))

    def f(x, i):
        key = tuple({"i": i, "j": j}[k] if isinstance(k, str) else k for k in pattern)
        y, z = x * 1, x * 1
        np.add.at(y, key, x[key] ** 2)
        z[key] = x[0, 0, 0, 0]
        return x[key], y, z

    for axis in (0, None):
        ours = vmap(f, (axis, 0))(x if axis == 0 else tape.tensor(x[0]), i)
        expected = [f(x[k * (axis == 0)], i[k]) for k in range(2)]
        assert_close(ours, tuple(np.stack(part) for part in zip(*expected, strict=True)))


def test_a_mask_may_assign_one_value():
    def clamp(x):
        x[x < 0] = 0
        return x.sum()

    assert_close([vmap(clamp)(X), vmap(grad(clamp))(X)], [np.maximum(X, 0).sum(1), X > 0])


OUTSIDE = tape.tensor(np.zeros(3))


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: x if x[0] > 0 else -x, "Python number"),
        (lambda x: float(x[0]), "Python number"),
        (lambda x: x.numpy(), "plain array"),
        (lambda x: np.zeros(3).__setitem__(0, x[0]), "plain array"),
        (lambda x: x[x > 0], "shape"),
        (lambda x: np.nonzero(x > 0), "shape"),
        (lambda x: OUTSIDE.__setitem__(0, x[0]), "made outside"),
        (lambda x: OUTSIDE.__iadd__(x), "made outside"),
    ],
)
def test_what_cannot_be_batched_raises(f, reason):
    with pytest.raises(TapeError, match=reason):
        vmap(f)(X)
    assert_close(OUTSIDE, [0, 0, 0])


@pytest.mark.parametrize("in_axes", [0, None, (0,), (2, 0)])
def test_wrong_axes_raise(in_axes):
    with pytest.raises(TapeError, match=r"vmap|in_axes"):
        vmap(np.add, in_axes)(X, W)


def test_a_paused_first_write_cuts_only_its_element():
    def f(x):
        y = x * x
        with tape.no_recording():
            y[0] = 7
        return y.sum()

    assert_close(grad(lambda x: vmap(f)(x).sum())(X), 2 * X * [0, 1, 1])


def test_ravel_is_a_view_wherever_the_batch_axis_is():
    def f(x):
        y = x * 1
        y.ravel()[0] = 9
        return y

    assert_close(vmap(f, 1)(X), [f(x) for x in X.T])


@pytest.mark.parametrize("reduce", [np.max, np.nanmin, np.prod, np.logaddexp.reduce])
@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (2, 2, 3)])
def test_a_reduction_of_leading_axes_is_differentiated_from_outside(reduce, shape):
    def loss(x):
        return np.sum(reduce(x, 0) ** 2)

    xs = np.random.default_rng(0).uniform(1, 2, shape)
    found = grad(lambda xs: vmap(loss)(xs).sum())(xs)
    np.testing.assert_allclose(found, [grad(loss)(x) for x in xs])
