import gc
from unittest import mock

import numpy as np
import pytest
import scipy.sparse.linalg

import tape
from tape.ops.linalg import sparse_factors
from tape.scipy import sparse
from tape.scipy.sparse import linalg
from tests.checks import assert_close
from tests.scipy.table import check_row

N = 8
X = np.linspace(0, 1, N)
LOAD = np.cos(5 * X)
ROD = scipy.sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(N, N), format="csc")
DRIFT = scipy.sparse.eye(N, k=1, format="csc") / 3


def symmetric(s, p):
    return (ROD + s.diags(p[0] * X**2 + p[1])).tocsc()


def general(s, p):
    return (symmetric(s, p) + p[1] * DRIFT).tocsc()


def hermitian(s, p):
    return symmetric(s, p) + 1j * p[1] * (DRIFT - DRIFT.T)


def operator(s, p, drift=0):
    """It has no rmatvec."""

    def matvec(v):
        return ROD @ v + p[0] * X * v.ravel() + drift * p[1] * np.roll(v, 1)

    return s.linalg.LinearOperator((N, N), matvec)


def subclass(s, p):
    class Shifted(s.linalg.LinearOperator):
        def _matvec(self, v):
            return (ROD + DRIFT) @ v + p[0] * v

        def _rmatvec(self, v):
            return (ROD + DRIFT).T @ v + p[0] * v

    return Shifted(float, (N, N))


def algebra(s, p):
    a, b = subclass(s, p), s.linalg.aslinearoperator(hermitian(s, p))
    return (p[1] * a.T @ b - b.H**2 / p[0]) @ np.outer(LOAD, p), LOAD @ a


def iterative(name, matrix=general, **options):
    return lambda s, p: getattr(s.linalg, name)(matrix(s, p), LOAD + p[1], rtol=1e-12, **options)[0]


def preconditioned(s, p):
    m = s.linalg.LinearOperator((N, N), s.linalg.spilu(general(s, p), 0.5).solve)
    return iterative("gmres", M=m)(s, p)


def fitted(name, rows, **options):
    return lambda s, p: getattr(s.linalg, name)(
        general(s, p)[:rows, :6], (LOAD + p[1])[:rows], atol=1e-14, btol=1e-14, **options
    )[0]


def unsigned(pairs):
    return pairs[0], abs(pairs[1]) ** 2


def singular(s, p):
    u, values, vh = s.linalg.svds(general(s, p)[:, :6], 2, rng=0)
    return values, u @ vh


ROWS = {
    **{name: iterative(name) for name in "bicg bicgstab cgs gcrotmk lgmres qmr tfqmr".split()},
    "cg": iterative("cg", symmetric, M=scipy.sparse.diags(1 + X)),
    "cg, complex": iterative("cg", hermitian),
    "cg, dense": iterative("cg", lambda s, p: symmetric(s, p).toarray()),
    "cg, constant matrix": iterative("cg", lambda s, p: ROD),
    "minres": lambda s, p: iterative("minres", operator, shift=p[1] / 9)(s, p),
    "gmres, operator": iterative("gmres", lambda s, p: operator(s, p, drift=1)),
    "gmres, preconditioned": preconditioned,
    "bicg, subclass": iterative("bicg", subclass),
    "operators": algebra,
    "lsqr": lambda s, p: fitted("lsqr", N, damp=p[0])(s, p),
    "lsmr, wide": fitted("lsmr", 4),
    "splu": lambda s, p: s.linalg.splu(hermitian(s, p) + DRIFT).solve(np.outer(LOAD, p), "H"),
    "splu, constant": lambda s, p: s.linalg.splu(ROD + DRIFT).solve(p[0] * X + p[1] ** 2, "T"),
    "spilu, constant": lambda s, p: s.linalg.spilu(ROD + DRIFT, 0.5).solve(p[0] ** X),
    "factorized": lambda s, p: s.linalg.factorized(general(s, p))(LOAD),
    "spsolve_triangular": lambda s, p: [
        s.linalg.spsolve_triangular(s.tril(general(s, p), format="csr"), LOAD),
        s.linalg.spsolve_triangular(s.triu(general(s, p), 0, "csr"), X, False, unit_diagonal=True),
    ],
    "inv": lambda s, p: s.linalg.inv(general(s, p)).toarray(),
    "expm": lambda s, p: s.linalg.expm(-general(s, p)).toarray(),
    "expm_multiply": lambda s, p: s.linalg.expm_multiply(-general(s, p) / 3, LOAD, 0, p[0] / 2, 2),
    "matrix_power": lambda s, p: s.linalg.matrix_power(general(s, p), 3).toarray(),
    "norm": lambda s, p: [
        s.linalg.norm(general(s, p), *options) for options in [(), (1,), (-np.inf,), (None, 0)]
    ],
    "eigsh": lambda s, p: unsigned(s.linalg.eigsh(symmetric(s, p), 2, v0=LOAD)),
    "eigsh, complex": lambda s, p: unsigned(s.linalg.eigsh(hermitian(s, p), 1, v0=LOAD)),
    "eigsh, with a mass": lambda s, p: unsigned(
        s.linalg.eigsh(symmetric(s, p), 2, s.diags(p[1] + X).tocsc(), 0, v0=LOAD)
    ),
    "eigsh, operator": lambda s, p: s.linalg.eigsh(
        operator(s, p), 2, which="SA", v0=LOAD, return_eigenvectors=False
    ),
    "lobpcg": lambda s, p: unsigned(
        s.linalg.lobpcg(symmetric(s, p), LOAD[:, None].copy(), tol=1e-11, maxiter=99)
    ),
    "eigs": lambda s, p: unsigned(s.linalg.eigs(general(s, p), 1, v0=LOAD)),
    "svds": singular,
}


@pytest.mark.parametrize("name", ROWS)
def test_row(name):
    check_row(lambda library, p: ROWS[name](library.sparse, p), value_rtol=1e-10)


@pytest.mark.parametrize("scale", [1e-14, 1e14])
def test_the_adjoints_tolerance_is_relative_to_its_own_right_hand_side(scale):
    gradient = tape.grad(lambda b: scale * X @ linalg.cg(ROD, b, rtol=0, atol=1e-11)[0])(LOAD)
    assert_close(gradient / scale, np.linalg.solve(ROD.toarray(), X), rtol=1e-9)


def test_cg_does_not_take_its_matrix_to_be_symmetric():
    a = ROD.tolil()
    a[0, :] = np.eye(N)[0]
    gradient = tape.grad(lambda b: X @ linalg.cg(a.tocsr(), b, rtol=1e-10)[0])(X)
    assert_close(gradient, np.linalg.solve(a.toarray().T, X), rtol=1e-8)


@pytest.mark.parametrize("convert", [lambda v: v, np.asarray], ids=["recorded", "opaque"])
def test_an_operator_that_changes_after_its_solve(convert):
    def total(b):
        for k in (2.0, 5.0):
            b = linalg.cg(linalg.LinearOperator((N, N), lambda v: k * convert(v)), b)[0]  # noqa: B023
        return b.sum()

    if convert is np.asarray:
        with pytest.raises(tape.NoGradientError, match="changed"):
            tape.grad(total)(LOAD)
    else:
        assert_close(tape.grad(total)(LOAD), np.full(N, 0.1))


def test_an_operator_that_takes_no_tensors_needs_its_adjoint():
    a = (ROD + DRIFT).toarray()

    def total(b, **adjoint):
        opaque = scipy.sparse.linalg.LinearOperator((N, N), a.dot, **adjoint)
        return linalg.gmres(opaque, b, rtol=1e-12)[0].sum()

    assert_close(tape.grad(total)(LOAD, rmatvec=a.T.dot), np.linalg.inv(a).sum(0), rtol=1e-9)
    with pytest.raises(tape.NoGradientError, match="rmatvec"):
        tape.grad(total)(LOAD)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda p: linalg.cg(symmetric(sparse, p), LOAD, maxiter=1)[0], "did not converge"),
        (lambda p: linalg.cg(sparse.diags(X), X * p[0])[0], "singular"),
        (lambda p: linalg.lsqr(np.outer(X, p), LOAD)[0], "singular"),
        (lambda p: linalg.spilu(general(sparse, p)).solve(LOAD), "incomplete"),
        (lambda p: linalg.splu(general(sparse, p)).U.diagonal(), "SuperLU.U"),
    ],
)
def test_what_has_no_derivative_raises(f, message):
    with pytest.raises(tape.TapeError, match=message):
        tape.grad(lambda p: f(p).sum())(np.array([1.3, 0.7]))


def test_tied_eigenvalues_and_the_space_of_their_vectors():
    grid = scipy.sparse.kronsum(ROD, ROD).toarray()
    weights = np.cos(np.arange(N * N))

    def loss(c, eigenpairs):
        w, v = eigenpairs(grid + np.diag(c))
        return np.sum(w**2) + np.sum(weights @ v**2)

    def lowest(a):
        w, v = np.linalg.eigh(a)
        return w[:3], v[:, :3]

    ours = tape.grad(loss)(0 * weights, lambda a: linalg.eigsh(a, 3, sigma=0, v0=weights))
    assert_close(ours, tape.grad(loss)(0 * weights, lowest), rtol=1e-7, atol=1e-8)
    with pytest.raises(tape.NoGradientError, match="left out"):
        tape.grad(loss)(0 * weights, lambda a: linalg.eigsh(a, 2, sigma=0, v0=weights))


def stepped(p):
    a, u = general(sparse, p), LOAD
    for _ in range(3):
        u = linalg.spsolve(a, u)
    return np.sum(linalg.factorized(a + ROD)(u) ** 2)


def test_a_matrix_is_factorised_once_and_let_go_with_its_tape():
    with mock.patch("scipy.sparse.linalg.splu", wraps=scipy.sparse.linalg.splu) as splu:
        tape.hessian(stepped)(np.array([1.1, 0.7]))
    assert splu.call_count == 2
    kept = sparse_factors._recent[-1]
    gc.collect()
    assert kept() is None


def test_factors_that_were_let_go_or_are_stale_are_made_again(monkeypatch):
    points = np.array([[1.3, 0.7], [0.2, 0.1]])
    expected = [tape.grad(stepped)(p) for p in points]
    monkeypatch.setattr(sparse_factors, "MOST_KEPT", 1)
    assert_close(list(map(tape.function(tape.grad(stepped)), points)), expected)
    assert_close(tape.vmap(tape.grad(stepped))(points), expected)
