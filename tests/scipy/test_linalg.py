import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg

import tape
from tape.scipy import linalg
from tape.testing import check_gradients
from tests.checks import assert_close
from tests.versions import require

RNG = np.random.default_rng(0)


def test_it_has_every_name_and_is_scipy_on_plain_arrays():
    assert set(linalg.__all__) == set(scipy.linalg.__all__)
    assert all(hasattr(linalg, name) for name in linalg.__all__)
    assert type(linalg.expm(np.eye(2))) is np.ndarray


def test_a_function_without_a_rule_is_loud():
    with pytest.raises(tape.TapeError):
        tape.grad(lambda a: linalg.schur(a)[0].sum())(np.eye(2))


def test_solve_triangular_needs_no_scipy():
    script = """
import sys; sys.modules["scipy"] = None
import numpy as np, tape
from tape.scipy.linalg import solve_triangular
print(tape.grad(lambda b: solve_triangular(2 * np.eye(1), b).sum())(np.ones(1)))
try:
    tape.scipy.linalg.expm
except tape.TapeError as error:
    print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines[0] == "[0.5]"
    assert "tape[scipy]" in lines[1]


@pytest.mark.parametrize("name", ["expm", "sqrtm"])
@pytest.mark.parametrize("a", [np.eye(2), np.array([[2.0, 1], [0, 2]])], ids=["tied", "defective"])
def test_matrix_functions_are_smooth_at_repeated_eigenvalues(name, a):
    if name == "sqrtm" and a[0, 1]:
        require("scipy", "1.16.0", "a real matrix with complex eigenvalues has a complex root")
    check_gradients(getattr(linalg, name), a, order=2)


def test_the_gradient_of_expm_is_accurate_however_large_its_seed():
    a, seed = RNG.normal(size=(2, 3, 3))
    (g,) = tape.vjp(linalg.expm, a)[1](1e30 * seed)
    assert_close(g / 1e30, scipy.linalg.expm_frechet(a.T, seed)[1])


@pytest.mark.filterwarnings("ignore:Matrix is singular")
def test_sqrtm_of_a_singular_matrix_is_loud():
    with pytest.raises(tape.NoGradientError, match="singular"):
        tape.grad(lambda a: linalg.sqrtm(a).real.sum())(np.diag([1.0, 0]))


def test_lu_is_right_when_only_its_last_pivot_vanishes():
    check_gradients(lambda a: linalg.lu(a)[1:], np.array([[2.0, 4], [1, 2]]), order=2)


def test_a_banded_solve_never_forms_the_matrix():
    n = 100_000
    bands = np.array([-1.0, 3, -1])[:, None] * np.ones(n)
    g = tape.grad(lambda ab: linalg.solve_banded((1, 1), ab, np.ones(n)).sum())(bands)
    assert_close(g[:, n // 2], [-1, -1, -1])  # far from the ends, the solution is all ones
    assert g[0, 0] == g[2, -1] == 0


def test_solves_take_stacks():
    def f(a, b):
        factors = linalg.lu_factor(a), linalg.cho_factor(a @ a.mT)
        return linalg.lu_solve(factors[0], b), a.mT @ linalg.cho_solve(factors[1], b)

    a, b = RNG.normal(size=(2, 3, 3)), RNG.normal(size=(3, 2))
    assert_close(f(tape.tensor(a), b), (np.linalg.solve(a, b),) * 2, rtol=1e-8)
    check_gradients(f, a, b)


@pytest.mark.parametrize(
    ("structure", "read"),
    [("diagonal", np.eye(3)), ("lower triangular", np.tri(3)), ("pos", np.tri(3).T)],
)
def test_solve_reads_only_what_the_structure_allows(structure, read):
    g = tape.grad(lambda a: linalg.solve(a, [1, 2, 3], assume_a=structure).sum())(np.eye(3) + 0.1)
    assert np.array_equal(g != 0, read)


@pytest.mark.parametrize("values", [(-1, 2, 3), (-1, -2, 3), (-1, -2, -3)])
@pytest.mark.parametrize("seed", range(3))
def test_logm_stays_on_its_branch_at_negative_eigenvalues(values, seed):
    basis = np.random.default_rng(seed).normal(size=(3, 3)) + 2 * np.eye(3)
    check_gradients(linalg.logm, basis * values @ np.linalg.inv(basis), order=2)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_the_norm_of_a_vector_neither_overflows_nor_vanishes(size):
    value, gradient = tape.value_and_grad(linalg.norm)(np.array([3, 4]) * size)
    assert_close((value / size, gradient), (5, [0.6, 0.8]))
