"""Arguments and shapes that once gave another value under a tape than without one."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import tape
import tape.numpy as tnp
from tape.scipy import linalg, sparse
from tape.scipy.sparse.linalg import spsolve
from tape.testing import check_gradients

RNG = np.random.default_rng(0)
A, V = RNG.normal(size=(3, 3)) + 3 * np.eye(3), RNG.normal(size=3)


def assert_same(f, x):
    assert_allclose(tape.vjp(f, x)[0], f(x.copy()), rtol=1e-9, atol=1e-12, strict=True)
    check_gradients(f, x)


@pytest.mark.parametrize("combine", [np.polyadd, np.polysub])
def test_polynomials_with_a_matrix_of_coefficients(combine):
    assert_same(lambda a: combine(a, V), A)
    assert_same(lambda v: combine(v, A), V[:2])


def test_piecewise_with_conditions_that_are_arrays_without_axes():
    conditions = [np.array(True), np.array(False)]
    assert_same(lambda v: np.piecewise(v, conditions, [np.sin, np.cos]), V)


@pytest.mark.parametrize("order", ["NATURAL", "MMD_AT_PLUS_A", "COLAMD"])
def test_spsolve_orders_its_columns_as_asked(order):
    a = scipy.sparse.random_array((40, 40), density=0.2, rng=0) + scipy.sparse.eye_array(40)
    a, b = a.tocsc(), RNG.normal(size=40)
    value, pullback = tape.vjp(lambda b: spsolve(a, b, permc_spec=order), b)
    assert np.array_equal(value, scipy.sparse.linalg.spsolve(a, b, permc_spec=order))
    assert_allclose(pullback(b)[0], np.linalg.solve(a.toarray().T, b), rtol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_vectors_have_the_signs_that_the_driver_gives(seed):
    a = np.random.default_rng(seed).normal(size=(30, 30))
    b = a @ a.T + 30 * np.eye(30)
    for f in (
        lambda a: linalg.svd(a, lapack_driver="gesvd")[0],
        lambda a: linalg.svd(a[:5], False, lapack_driver="gesvd")[2],
        lambda a: linalg.eigh(a, subset_by_index=(1, 4))[1],
        lambda a: linalg.eigh(a, b, driver="gv")[1],
        lambda a: linalg.eigh(a, b, subset_by_value=(0, 1), type=2)[1],
    ):
        assert_allclose(tape.vjp(f, a)[0], f(a), atol=1e-9)


DENSE_USES = {
    "product": lambda s: s.todense() * A,
    "on the right": lambda s: s.toarray() * s.todense(),
    "power": lambda s: (s.todense() + np.eye(3)).T ** 2,
    "vector": lambda s: s.todense() @ V,
    "row sums": lambda s: s.sum(1) * s.sum(0),
    "dense sum": lambda s: (s + A) * (A - s),
    "row and column": lambda s: s.todense()[0] * s.todense()[:, 1],
    "ufunc": lambda s: np.sin(2 * s.todense()) * A,
    "inverse": lambda s: tnp.linalg.inv(s.todense()) * A,
    "reduction": lambda s: np.mean(s.todense(), axis=1) - V,
    "flat": lambda s: tnp.asarray(s.sum(1)).ravel() * s.sum(0).A1,
    "as an array": lambda s: tnp.array(s.todense()) * A,
    "sparse product": lambda s: (s * s.todense()) * A,
}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("use", DENSE_USES)
def test_dense_results_of_a_sparse_matrix_multiply_as_matrices(use):
    assert_same(lambda a: tnp.asarray(DENSE_USES[use](sparse.csr_matrix(a))), A)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_an_array_times_such_a_result_is_a_matrix_product():
    assert_same(lambda a: tnp.asarray(A * sparse.csr_matrix(a).todense()), A)
