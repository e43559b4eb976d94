import numpy as np
import pytest
import scipy.sparse

import tape
from tape.scipy.sparse.linalg import spsolve
from tape.transforms import sparse as _sparse
from tests.checks import assert_close

N = 300
POINTS = np.random.default_rng(0).uniform(0.5, 2, (3, N))
ROD = scipy.sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(N, N), format="csr")


def assert_same(found, expected):
    assert type(found) is scipy.sparse.csr_array
    assert np.array_equal(found.indptr, expected.indptr)
    assert np.array_equal(found.indices, expected.indices)
    assert_close(found.data, expected.data)


def defects(z, step=0.1):
    x, v, force = z.reshape(-1, 3).T
    push = np.where(v > 1, force - np.sin(x), np.sqrt(v))
    return np.append(np.stack([np.diff(x) - step * v[1:], np.diff(v) - step * push[1:]], 1), z @ z)


def test_the_pattern_is_found_once_and_the_rest_is_compiled(monkeypatch):
    expected = [tape.jacobian(defects)(z, z[0]) for z in POINTS]
    found, find = [], _sparse.find_pattern
    monkeypatch.setattr(_sparse, "find_pattern", lambda s: found.append(s) or find(s))
    jacobian = tape.function(tape.sparse_jacobian(defects))
    for z, dense in zip(POINTS, expected, strict=True):
        result = jacobian(z, z[0])
        assert_close(result.toarray(), dense)
        result.indices[:], result.data[:] = 0, 0  # It is the caller's own.
    report = jacobian.explain(z, z[0])
    assert len(found) == 1
    assert "Traced 1 time" in report
    assert "Fell back to NumPy: nothing" in report


def test_the_hessian_of_a_lagrangian():
    def lagrangian(z, multipliers):
        return np.sum(z**4) + multipliers @ defects(z)[:-1]

    hessian = tape.function(tape.sparse_hessian(lagrangian))
    for z, multipliers in zip(POINTS, [np.zeros(198), *POINTS[1:, :198]], strict=True):
        assert_close(hessian(z, multipliers).toarray(), tape.hessian(lagrangian)(z, multipliers))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, order: x[order] ** 2,
        lambda x, order: x[np.argsort(x)] ** 2,
        lambda x, order: x[x > 1] ** 2,
        lambda x, order: x[:2] ** 2 if x[0] > 1 else x[1:] ** 2,
    ],
    ids=["argument", "computed", "mask", "branch"],
)
def test_the_pattern_holds_for_every_input_that_is_accepted(f):
    compiled = tape.function(tape.sparse_jacobian(f))
    for x in np.array([[2, 0.5, 3], [0.5, 3, 2], [2.5, 0.1, 4]]):
        order = np.argsort(-x)
        assert_same(compiled(x, order), tape.sparse_jacobian(f)(x, order))


def test_a_long_loop_keeps_its_pattern():
    def energy(x):
        total = 0.0
        for i in range(N - 1):
            total = total + x[i] * x[i + 1]
        return total

    neighbours = scipy.sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(N, N), format="csr")
    assert_same(tape.function(tape.sparse_hessian(energy))(POINTS[0]), neighbours)


def test_an_infinite_slope_spoils_no_other_entry():
    x = np.where(np.arange(N) == 1, 0.0, 4.0)
    found = tape.function(tape.sparse_jacobian(lambda x: np.sqrt(x[1:]) + x[:-1]))(x)
    assert found[:2, :3].toarray().tolist() == [[1, np.inf, 0], [0, 1, 0.25]]


def test_newtons_method_in_one_function():
    def residual(u):
        return ROD @ u + u**3 - 1

    def step(u):
        return u - spsolve(jacobian(u), residual(u))

    jacobian, compiled, u = tape.sparse_jacobian(residual), tape.function(step), np.ones(N)
    for _ in range(6):
        u = compiled(u)
    assert_close(residual(u), np.zeros(N), atol=1e-12)
    assert jacobian(u).nnz == ROD.nnz


def test_a_gradient_through_the_result_is_refused_as_in_an_eager_call():
    inner = tape.function(tape.sparse_jacobian(np.sin))
    with pytest.raises(tape.GradientLostError):
        tape.grad(lambda x: inner(x).sum())(np.ones(2))
