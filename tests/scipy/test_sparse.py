import numpy as np
import pytest
import scipy.sparse

import tape
import tape.numpy as tnp
from tape.scipy import sparse
from tape.scipy.sparse.linalg import spsolve
from tape.testing import check_gradients
from tests.checks import assert_close
from tests.op_table.linalg.sparse import KINDS, USES, use

DENSE = np.array([[2.0, 0, 1], [0, 3, 0], [4, 0, 5]])


@pytest.mark.parametrize("name", USES)
def test_each_use_has_scipys_values_and_their_derivatives(name):
    values = np.cos(np.arange(16.0))
    for kind in KINDS:
        with tape.Tape() as t:
            result = use(name, kind, t.watch(values))
        assert_close(result, use(name, kind, values))
    check_gradients(lambda x: use(name, "csr_array", x), values + 1j * values[::-1])


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("form", "bsr coo csc csr dia dok lil".split())
def test_every_plain_format_multiplies_a_tensor_from_either_side(form, family):
    a = getattr(scipy.sparse, f"{form}_{family}")(DENSE)
    assert_close(tape.grad(lambda x: (a @ x)[0] + (x @ a)[0])(np.ones(3)), DENSE[0] + DENSE[:, 0])


def test_a_matrix_that_changes_after_its_use_leaves_the_gradient_right():
    a = scipy.sparse.csr_array(DENSE)

    def loss(x):
        total = np.sum(a @ x) + np.sum(spsolve(a, x))
        a.data[:], a.indices[:] = 7, 0
        return total

    assert_close(tape.grad(loss)(np.ones(3)), DENSE.sum(0) + np.linalg.inv(DENSE).sum(0))


def test_a_stored_value_of_zero_keeps_its_gradient():
    def loss(x):
        a = sparse.diags(x) + sparse.csr_array(np.outer(x, [1, 0]))
        return (a @ np.array([1.0, 2])).sum()

    assert_close(tape.grad(loss)(np.zeros(2)), [2, 3])


def test_compliance_of_an_assembled_bar_with_a_fixed_end():
    n = 2000
    ends = np.arange(n)[:, None] + [0, 1]
    rows, columns = np.repeat(ends, 2, 1).ravel(), np.tile(ends, 2).ravel()
    free, load = np.arange(1, n + 1), np.eye(1, n, n - 1)[0]

    def compliance(stiffness):
        values = np.outer(stiffness, [1, -1, -1, 1]).ravel()
        k = sparse.coo_matrix((values, (rows, columns))).tocsc()
        return load @ spsolve(k[free, :][:, free], load)

    stiffness = np.linspace(1, 2, n)
    assert_close(
        tape.grad(compliance)(stiffness), -1 / stiffness**2, rtol=1e-6
    )  # springs in series


def test_constants_made_while_recording_are_scipys_own():
    def loss(x):
        a = sparse.diags_array([tnp.ones(2), tnp.ones(1)], offsets=[0, 1], format="csc")
        assert isinstance(a, scipy.sparse.csc_array)
        return scipy.sparse.linalg.splu(a).solve(np.ones(2)) @ (a @ x)

    assert_close(tape.grad(loss)(np.ones(2)), [0, 1])


def test_type_tests_know_a_tracked_matrix():
    with tape.Tape() as t:
        a = sparse.csr_matrix(t.watch(DENSE))
        assert sparse.issparse(a)
        assert isinstance(a, sparse.csr_matrix)
        assert not isinstance(a, sparse.csc_matrix)


def test_a_variable_in_a_matrix_is_watched():
    v = tape.Variable(np.ones(2))
    with tape.Tape() as t:
        loss = (sparse.diags(v) @ np.array([1.0, 2])).sum()
    assert_close(t.gradient(loss, v), [1, 2])


def test_scaling_a_plain_matrix_by_a_tracked_number():
    laplacian = scipy.sparse.diags([1.0, -2, 1], [-1, 0, 1], shape=(4, 4))
    identity = scipy.sparse.identity(4)
    check_gradients(lambda dt, u: spsolve(identity - dt * laplacian, u), 0.3, np.arange(4.0))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: np.asarray(sparse.diags(x)),
        lambda x: scipy.sparse.linalg.spsolve(scipy.sparse.csr_array(DENSE), x),
        lambda x: scipy.sparse.csr_array(DENSE).multiply(x),
        lambda x: scipy.sparse.diags(x),
        lambda x: sparse.diags(x).to_scipy(),
    ],
    ids=range(5),
)
def test_what_would_lose_a_gradient_is_loud(use):
    with tape.Tape() as t, pytest.raises(tape.GradientLostError):
        use(t.watch(np.ones(3)))


def test_scaling_in_place_reaches_every_name_for_the_matrix():
    def total(p):
        a = same = sparse.csr_array(DENSE * p)
        a *= p
        a /= 3
        return same.sum()

    assert_close(tape.value_and_grad(total)(2.0), (20, 20))


def test_comparisons_are_scipys():
    with tape.Tape() as t:
        a = sparse.csr_array(t.watch(DENSE))
        assert ((a != 0).toarray() == (DENSE != 0)).all()
        assert ((a > a.T).toarray() == (DENSE > DENSE.T)).all()
