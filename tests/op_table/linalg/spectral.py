import numpy as np

from tests.op_table.rows import Input, Row, args, squares


def spread(x):
    """Eigenvalues and singular values far apart, and no column nearly reduced already."""
    k = np.arange(x.shape[-1])
    return 0.2 * x + 0.7 + np.eye(*x.shape[-2:]) * (3 + 4 * k)


def rotating(x):
    """With a pair of complex eigenvalues."""
    n = x.shape[-1]
    return spread(x) + np.eye(n, k=n - 1) * 12 - np.eye(n, k=1 - n) * 9


def rectangles(pick, max_batch_dims=2, shaped=spread):
    return Input((*pick.shape(0, max_batch_dims, 1, 2), *pick.shape(2, 2, 1)), shaped=shaped)


def hermitian_problem(pick):
    return args(squares(pick, spread), UPLO=pick.choice("L", "U", "u"))


def singular_problem(pick):
    return pick.choice(
        args(rectangles(pick), full_matrices=False),
        args(squares(pick, spread), hermitian=pick.bool(), compute_uv=pick.bool()),
        args(rectangles(pick), compute_uv=False),
    )


def null_vector(a):
    return np.linalg.svd(a).Vh[..., -1, :], np.linalg.svd(a.mT).U


def one_short(pick):
    n = pick.int(1, 3)
    return args(Input((*pick.shape(0, 1, 1, 2), n, n + 1), shaped=spread))


def general_problem(pick):
    return args(squares(pick, pick.choice(rotating, spread)))


def wide(pick):
    return args(Input((2, 3), shaped=spread))


ROWS = [
    Row(lambda a: np.linalg.svd(a, False), wide, True, name="linalg.svd-wide", same_layout=False),
    Row(np.linalg.eigh, hermitian_problem, complex=True),
    Row(np.linalg.eigvalsh, hermitian_problem, complex=True),
    Row(np.linalg.eig, general_problem, complex=True),
    Row(np.linalg.eigvals, general_problem, complex=True),
    Row(np.linalg.svd, singular_problem, complex=True, same_layout=False),
    Row(null_vector, one_short, name="linalg.svd-full", same_layout=False),
    Row(np.linalg.svdvals, lambda pick: args(rectangles(pick)), complex=True),
]
