import numpy as np
import pytest
import scipy.linalg

import tape
from tape.scipy import _matrix_equations, linalg
from tests.checks import assert_close
from tests.scipy.calls import Table, lines

rng = np.random.default_rng(1)
ARRAYS = {
    "a": rng.normal(size=(3, 3)) / 2,
    "b": rng.normal(size=(3, 2)),
    "e": np.eye(3) + rng.normal(size=(3, 3)) / 5,
    "s": rng.normal(size=(3, 2)) / 9,
    "z": (rng.normal(size=(3, 3)) + 1j * rng.normal(size=(3, 3))) / 3,
    "c": np.array([4, 1, -0.5]),
    "d": np.array([1.0, 2, 4, 3]),
    "h": rng.normal(size=(3, 40)) / 3 + [[3], [0], [0]],
}
CONSTANTS = {"gram": lambda x: x.conj().T @ x + np.eye(x.shape[1]), "LONG": np.arange(600) / 9}
TABLE = Table(["linalg"], ARRAYS, CONSTANTS)

COMPILED = lines("""
    solve_continuous_are(a, b, gram(e), gram(s), e, s, balanced=False)
    solve_discrete_are(a, b, gram(e), gram(s), e, s, balanced=False)
    solve_discrete_lyapunov(a, e)
    solve_toeplitz((c, a[0]), b)
    cho_solve_banded((cholesky_banded(h[:, :3], lower=True), True), b)
    eigh_tridiagonal(d, c)[1]
""")
CALLS = COMPILED + lines("""
    solve_continuous_are(z, b, gram(z), np.eye(2))
    solve_discrete_are(np.stack([z, a]), B[:, :1], np.eye(3), c[0])
    solve_discrete_lyapunov(z, a, method="bilinear")
    solve_toeplitz(z[0] + C, c)
    matmul_toeplitz((d, z[0]), b), matmul_toeplitz(c, a[0])
    solve_circulant(c, b)
    cholesky_banded(h, lower=True), cholesky_banded(h[::-1] + 0.1j * h * [[1], [1], [0]])
    cho_solve_banded((h[::-1, :3], False), z[0])
    eigh_tridiagonal(LONG + d[0] * np.cos(LONG), LONG[1:] * 0 + c[1], False, "i", (0, 1))
    eigvalsh_tridiagonal(d, c, "v", (0, 9))
    eig_banded(h[:, :5], True, select="i", select_range=(1, 2))
    eigvals_banded(h[::-1, :5])
    cosm(a), sinm(a), tanm(a), coshm(z), sinhm(a), tanhm(a)
    pinvh(gram(a)), polar(b), orthogonal_procrustes(a, e)
    null_space(b.T) ** 2, orth(b) ** 2, subspace_angles(b, s)[0]
    diagsvd(c, 4, 3), khatri_rao(b, s), companion(d), leslie(d, c), fiedler(d)
    convolution_matrix(c, 4, "same")
""")


@pytest.mark.parametrize("call", CALLS)
def test_call(call):
    TABLE.check(call)


@pytest.mark.parametrize("call", COMPILED)
def test_compiled_and_batched(call):
    TABLE.check_transforms(call)


@pytest.mark.parametrize(
    "shapes", [((2, 5, 3), (5,)), ((5, 3), (2, 5, 4)), ((2, 1, 3, 5), (4, 3, 1))], ids=str
)
def test_a_batch_of_least_squares_problems_has_scipys_shapes(shapes):
    a, b = (np.cos(np.arange(np.prod(shape)) ** 2).reshape(shape) for shape in shapes)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    found = tape.vjp(linalg.lstsq, a, b)[0]
    for index in np.ndindex(batch):
        columns = b if b.ndim == 1 else np.broadcast_to(b, batch + b.shape[-2:])[index]
        expected = scipy.linalg.lstsq(np.broadcast_to(a, batch + a.shape[-2:])[index], columns)
        for ours, theirs in zip(found, expected, strict=True):
            assert ours.shape == batch + np.shape(theirs)
            assert_close(ours[index], theirs)


def test_a_result_that_solves_no_riccati_equation_raises(monkeypatch):
    monkeypatch.setattr(_matrix_equations, "call_constant", lambda *args: np.eye(3))
    with pytest.raises(tape.TapeError, match="did not converge"):
        tape.vjp(
            lambda a: linalg.solve_continuous_are(a, ARRAYS["b"], np.eye(3), np.eye(2)), ARRAYS["a"]
        )
