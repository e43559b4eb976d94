import numpy as np
import pytest
import scipy.optimize

import tape
from tape import NoGradientError, Tape, TapeError, find_root, grad
from tape.testing import check_gradients
from tests.checks import assert_close


def root_of(p, solver=None):
    return find_root(lambda x, p: x * x - p, 1.0, p, solver=solver)


@pytest.mark.parametrize("solver", [None, lambda g, x0: scipy.optimize.brentq(g, 0, 9, xtol=1e-15)])
def test_derivatives_of_any_order(solver):
    f, expected = (lambda p: root_of(p, solver)), [2, 1 / 4, -1 / 32, 3 / 256, -15 / 2048]
    assert type(f(4.0)) is np.float64
    for value in expected:
        assert_close(f(4.0), value, rtol=1e-10)
        f = grad(f)


def test_nests_closures_and_complex_unknowns():
    def solve(a, b):
        def equations(x, b):
            return [x["u"] ** 3 + x["u"] - a * x["z"].real, x["z"] * x["z"] - b]

        return find_root(equations, {"u": np.ones(2), "z": 1 + 1j}, b)

    root = solve(np.array([1.0, 5.0]), 3 + 4j)
    assert_close(root, {"u": [1, 2], "z": 2 + 1j})
    check_gradients(solve, np.array([1.0, 5.0]), 3 + 4j, order=2)


def test_under_vmap():
    p = np.array([0.01, 1.0, 4.0, 900.0])
    assert_close(tape.vmap(tape.value_and_grad(root_of))(p), (p**0.5, 0.5 / p**0.5), rtol=1e-10)


@pytest.mark.parametrize(
    ("f", "x0", "root"),
    [
        (np.arctan, 10.0, 0),
        (lambda x: np.log(x) + 20, 1.0, np.exp(-20)),
        (lambda x: x * x - 2, np.float32(1), np.sqrt(np.float32(2))),
        (lambda x: (x + 1e6) - 1e6 - 0.1, 1.0, 0.1),
        (lambda x: np.exp(x) - 1, 1.0, 0),
    ],
)
def test_newton_copes_with_far_starts_and_rounding(f, x0, root):
    assert_close(find_root(f, x0), root, rtol=1e-6, atol=1e-15)


def test_a_persistent_tape_is_right_or_loud():
    with Tape(persistent=True) as t:
        p = t.watch(1.0)
        y, expected = root_of(p), 1.0
        for k in range(4):
            y, expected = t.gradient(y, p), expected * (0.5 - k)
            assert_close(y.numpy(), expected, rtol=1e-9)
    with pytest.raises(NoGradientError, match="more often"):
        grad(grad(lambda x: tape.ops.implicit.valid_to_order(x, order=1)))(1.0)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: find_root(lambda x: x * x + 1, 3.0), r"converge|singular"),
        (lambda: find_root(lambda x: x[:1], np.ones(2)), "as many equations"),
        (lambda: grad(lambda p: find_root(lambda x: x * x - p, 0.0))(0.0), "singular"),
        (lambda: grad(lambda p: root_of(p, lambda g, x0: x0))(4.0), "not a root"),
    ],
)
def test_failures_are_loud(call, reason):
    with pytest.raises(TapeError, match=reason):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unknowns_of_any_size_count_alike(dtype):
    root = find_root(lambda x: np.stack([x[0] - 1e8, x[1] ** 2 - 1e-8]), np.array([1e8, 1], dtype))
    assert_close(root, [1e8, 1e-4], rtol=1e-6)


def test_a_near_miss_is_no_root():
    with pytest.raises(TapeError, match="converge"):
        find_root(lambda x: (x - 1000) ** 2 + 1, 1003.0)
    with pytest.raises(TapeError, match="not a root"):
        grad(lambda c: find_root(lambda x: x * x - c, 1e-4, solver=lambda g, x: x))(1e-12)
