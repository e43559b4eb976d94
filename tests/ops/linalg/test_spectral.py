"""Repeated eigenvalues and singular values: right where the loss is smooth, and otherwise loud."""

import numpy as np
import pytest
from numpy.linalg import eig, eigh, eigvals, eigvalsh, svd, svdvals

import tape
from tape.testing import check_gradients
from tests.checks import assert_close

RNG = np.random.default_rng(0)
TURN, OTHER_TURN = (np.linalg.qr(RNG.normal(size=(3, 3))).Q for _ in range(2))
WEIGHTS = RNG.normal(size=(3, 3))
TIED = np.diag([1.0, 1.0, 3.0])
TIED_TO_ROUNDING = TURN @ TIED @ TURN.T


def weigh(x):
    return np.sum(WEIGHTS[: len(x), : x.shape[1]] * x).real


def projector(v):
    return v @ v.conj().T


def polar(a):
    u, _, vh = svd(a, full_matrices=False)
    return weigh(u @ vh)


def best_rank_one(a):
    u, s, vh = svd(a, full_matrices=False)
    return weigh(s[0] * np.outer(u[:, 0], vh[0]))


def dominant_mode(a):
    w, v = eig(a)
    i = np.argmax(w.real)
    return (w[i] * v[0, i] / v[1, i]).real


def rebuilt(a, function, loss):
    w, v = eigh(a)
    return loss(v * function(w) @ v.T)


def assert_right_twice(loss, a):
    """The second derivative of this loss, and not of a multiple that the checker may vary."""
    check_gradients(loss, a, modes=["reverse"])
    check_gradients(tape.grad(loss), a, modes=["reverse"])


SMOOTH_TO_SECOND_ORDER = {
    "tied space": lambda a: weigh(projector(eigh(a).eigenvectors[:, :2])),
    "simple vector": lambda a: weigh(projector(eigh(a).eigenvectors[:, 2:])),
    "simple value": lambda a: eigvalsh(a)[2] ** 2,
    "sum of tied values": lambda a: eigvalsh(a)[:2].sum(),
    "polar factor": polar,
    "best rank one": best_rank_one,
    "tied singular space": lambda a: weigh(projector(svd(a).U[:, 1:])),
}


@pytest.mark.parametrize("a", [TIED, TIED_TO_ROUNDING, TIED_TO_ROUNDING + 0j], ids=range(3))
@pytest.mark.parametrize("name", SMOOTH_TO_SECOND_ORDER)
def test_a_smooth_loss_is_right_to_second_order_at_a_tie(name, a):
    assert_right_twice(SMOOTH_TO_SECOND_ORDER[name], a)


def test_a_simple_mode_of_eig_is_right_to_second_order_beside_a_tie():
    assert_right_twice(dominant_mode, WEIGHTS @ TIED @ np.linalg.inv(WEIGHTS))


@pytest.mark.parametrize("values", [eigvalsh, svdvals, eigvals])
def test_a_symmetric_function_of_tied_values_has_a_gradient_and_a_loud_hessian(values):
    def loss(a):
        return np.sum(values(a) ** 3).real

    check_gradients(loss, TIED_TO_ROUNDING)
    with pytest.raises(tape.NoGradientError):
        tape.hvp(loss, (TIED,), (np.ones((3, 3)),))
    with pytest.raises(tape.NoGradientError):
        tape.grad(lambda a: np.sum(tape.grad(loss)(a)))(TIED)


NOT_RECOVERABLE = {
    "one tied value": lambda a: eigvalsh(a)[0],
    "one tied vector": lambda a: eigh(a).eigenvectors[0, 0],
    "mixed vectors": lambda a: weigh(eigh(a).eigenvectors),
    "rebuilt": lambda a: rebuilt(a, np.sqrt, weigh),
    "rebuilt and summed": lambda a: rebuilt(a, np.sqrt, np.sum),
    "rebuilt where f is zero": lambda a: rebuilt(a, np.log, lambda x: x[0, 1]),
    "one tied singular value": lambda a: svdvals(a)[2],
    "one tied singular vector": lambda a: weigh(svd(a).U[:, 2:]),
    "rebuilt from svd": lambda a: np.sum((r := svd(a)).U * r.S @ r.Vh),
    "rebuilt from eig": lambda a: np.sum((r := eig(a))[1] * r[0] @ np.linalg.inv(r[1])).real,
}


@pytest.mark.parametrize("name", NOT_RECOVERABLE)
def test_what_no_rule_can_know_at_a_tie_is_loud(name):
    with pytest.raises(tape.NoGradientError, match="repeated"):
        tape.grad(NOT_RECOVERABLE[name])(TIED)


@pytest.mark.parametrize("f", [eigh, eig, svd])
def test_forward_mode_refuses_a_tangent_that_splits_tied_vectors(f):
    with pytest.raises(tape.NoGradientError, match="forward mode"):
        tape.jvp(f, (TIED,), (WEIGHTS,))


def test_eig_of_a_defective_matrix_is_loud():
    with pytest.raises(tape.NoGradientError, match="defective"):
        tape.grad(lambda a: np.sum(eigvals(a) ** 2).real)(np.array([[1.0, 1], [0, 1]]))


@pytest.mark.parametrize("shape", [(3, 3), (3, 2), (2, 3)])
def test_a_simple_singular_triple_is_right_to_second_order_beside_zeros(shape):
    a = np.outer(TURN[0, : shape[0]], OTHER_TURN[0, : shape[1]])
    assert_right_twice(best_rank_one, a)
    assert_right_twice(best_rank_one, a * np.exp(1j * np.arange(shape[1])))
    with pytest.raises(tape.NoGradientError):
        tape.hessian(lambda a: tape.grad(best_rank_one)(a).sum())(a)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3), (1, 3)])
def test_the_null_space_is_right_whether_rows_are_missing_or_dependent(shape):
    rank = min(shape[0], 2)
    a = RNG.normal(size=(shape[0], rank)) @ TURN[:rank]
    assert_right_twice(lambda a: weigh(projector(svd(a).Vh[rank:].T)), a)


def test_the_polar_factor_of_a_deficient_matrix_is_loud():
    with pytest.raises(tape.NoGradientError):
        tape.grad(polar)(np.diag([1.0, 0, 0]))


def test_the_columns_that_complete_a_basis_matter_only_if_they_are_used():
    a = RNG.normal(size=(5, 2))
    check_gradients(lambda a: (svd(a).U[:, :2], svd(a)[1:]), a, order=2)
    with pytest.raises(tape.NoGradientError, match="full_matrices=False"):
        tape.grad(lambda a: svd(a).U[:, -1].sum())(a)


def test_eigh_never_reads_the_other_triangle():
    a = np.array([[2.0, np.nan], [1, 2]])
    assert_close(tape.grad(lambda a: eigvalsh(a)[1])(a), [[0.5, 0], [1, 0.5]])
    assert_close(tape.grad(lambda a: eigh(a, "U")[0][1])(a.T), [[0.5, 1], [0, 0.5]])


def test_complex_ties_and_null_spaces_are_right_twice():
    """Forward mode refuses these points, so the op table cannot hold them."""
    parts = np.random.default_rng(0).normal(size=(2, 2, 3, 3))
    u, v = np.linalg.qr(parts[0] + 1j * parts[1]).Q

    def dominant(a):
        return weigh(projector(eigh(a)[1][:, -1:]))

    assert_right_twice(dominant, (u * [2, 2, 5]) @ u.conj().T)
    assert_right_twice(lambda a: weigh(projector(svd(a).U[:, 2:])), u[:, :2] @ v[:2, :2])
    assert_right_twice(polar, (u * [2, 2, 5]) @ v)
    assert_right_twice(best_rank_one, (u * [0, 0, 5]) @ v)
