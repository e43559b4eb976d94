"""Determinants, norms, least squares and QR where their textbook formulas fail."""

import numpy as np
import pytest

import tape
from tape.testing import check_gradients
from tests.checks import assert_close

RNG = np.random.default_rng(0)


def of_rank(rank, m, n, dtype=float):
    left, right = RNG.normal(size=(m, rank)), RNG.normal(size=(rank, n))
    return left @ (right + 1j * right[:, ::-1] if dtype is complex else right)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_det_is_right_to_third_order_at_any_rank(rank, dtype):
    check_gradients(np.linalg.det, of_rank(rank, 4, 4, dtype), order=3, modes=["reverse"])


def test_det_of_a_stack_with_singular_and_nan_members():
    stack = np.array([[[1.0, 2], [2, 4]], [[1, 2], [3, 4]], [[np.nan, 0], [0, 1]]])
    with np.errstate(invalid="ignore"):
        g = tape.grad(lambda a: np.linalg.det(a).sum())(stack)
    assert_close(g[:2], [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]]])
    assert np.isnan(g[2]).all()


def test_det_keeps_small_cofactors_of_a_badly_scaled_matrix():
    g = tape.grad(np.linalg.det)(np.diag([1e-20, 1.0, 1e20]))
    assert_close(np.diag(g), [1e20, 1, 1e-20], atol=0)


def test_slogdet_of_a_singular_matrix_harms_only_a_loss_that_uses_it():
    stack = np.array([np.zeros((2, 2)), 2 * np.eye(2)])
    assert_close(tape.grad(lambda a: np.linalg.slogdet(a)[1][1])(stack), stack / 4)
    assert np.isnan(tape.grad(lambda a: np.linalg.slogdet(a)[1])(stack[0])).all()
    assert np.isnan(tape.jvp(np.linalg.slogdet, (stack[0],), (stack[1],))[1][1])


@pytest.mark.parametrize(
    ("shape", "order"),
    [((3,), order) for order in (None, 1, 2, 3, 0.5, np.inf, -np.inf)]
    + [((2, 3), order) for order in ("fro", "nuc", 1, 2, -2, np.inf)],
)
def test_norms_have_zero_gradient_at_zero(shape, order):
    zero = np.zeros(shape)
    assert_close(tape.grad(np.linalg.norm)(zero, order), zero)
    assert tape.jvp(lambda x: np.linalg.norm(x, order), (zero,), (zero + 1,))[1] == 0


def test_a_zero_element_leaves_the_curvature_of_the_euclidean_norm():
    assert_close(tape.hessian(np.linalg.norm)(np.array([2.0, 0])), [[0, 0], [0, 0.5]])


def test_matrix_norms_give_the_smallest_subgradient():
    a = np.diag([2.0, 2.0, 0.0])
    assert_close(tape.grad(np.linalg.norm)(a, 2), a / 4)
    assert_close(tape.grad(np.linalg.norm)(a, "nuc"), a / 2)


def test_the_nuclear_norm_is_smooth_at_repeated_singular_values():
    def slope(a):
        return tape.grad(np.linalg.norm)(a, "nuc")

    check_gradients(slope, np.eye(3, 2), modes=["reverse"])


@pytest.mark.parametrize("shape", [(4, 3), (3, 3), (3, 4)])
def test_pinv_and_lstsq_along_a_path_of_deficient_rank(shape):
    def f(left, right, b):
        a = left @ right
        return np.linalg.pinv(a, 1e-10), np.linalg.lstsq(a, b, 1e-10)[0]

    factors = RNG.normal(size=(shape[0], 2)), RNG.normal(size=(2, shape[1]))
    check_gradients(f, *factors, RNG.normal(size=shape[0]), order=2)


def test_pinv_and_lstsq_are_smooth_at_repeated_singular_values():
    def f(a):
        return np.linalg.pinv(a), np.linalg.lstsq(a, np.arange(3.0))[:2]

    check_gradients(f, np.eye(3, 2), order=2)


def test_lstsq_fits_an_ill_conditioned_system_as_closely_as_numpy():
    a = np.vander(np.linspace(0, 1, 40), 14)
    b = a @ np.ones(14)
    assert_close(a @ np.linalg.lstsq(tape.tensor(a), b)[0], b)


def test_qr_of_dependent_columns_is_loud():
    with pytest.raises(tape.NoGradientError, match="linearly dependent"):
        tape.grad(lambda a: np.linalg.qr(a).Q.sum())(np.ones((3, 2)))


@pytest.mark.parametrize(
    "name", "inv det slogdet eigh eig eigvals svd qr pinv norm matrix_rank".split()
)
def test_empty_and_integer_matrices_give_what_numpy_gives(name):
    f = getattr(np.linalg, name)
    for a in (np.zeros((0, 2, 2)), np.array([[4, 1], [1, 3]])):
        expected, got = (tape.core.containers.nest.leaves(f(x)) for x in (a, tape.tensor(a)))
        assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in expected]
        assert_close(got, expected)


@pytest.mark.parametrize("name", "inv det slogdet eigh eigvals cholesky".split())
def test_a_matrix_that_is_not_square_raises_what_numpy_raises(name):
    with pytest.raises(np.linalg.LinAlgError):
        getattr(np.linalg, name)(tape.tensor(np.ones((2, 3))))


@pytest.mark.parametrize("order", [-1.0, 1.0, 2.0, 3.0])
@pytest.mark.parametrize("norm", [np.linalg.norm, np.linalg.vector_norm])
def test_a_vector_norm_is_differentiable_in_its_order(norm, order):
    check_gradients(lambda x, p: norm(x, ord=p), np.array([0.5, -2, 1.5]), order, order=2)


def test_a_variable_can_be_the_order_of_a_norm():
    x, order = np.array([3.0, 0, 4]), tape.Variable(2.0)
    with tape.Tape() as t:
        length = np.linalg.norm(tape.tensor(x), order)
    slope = (9 * np.log(3) + 16 * np.log(4)) / 10 - 2.5 * np.log(5)
    assert_close(t.gradient(length, order), slope)
    curvature = tape.hessian(lambda x: np.linalg.norm(x, order))(x)
    assert_close(curvature, (np.eye(3) - np.outer(x, x) / 25) / 5)
