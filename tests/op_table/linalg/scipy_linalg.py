import numpy as np

from tape.scipy import linalg
from tests.op_table.linalg.spectral import rectangles, spread
from tests.op_table.rows import Input, Row, args, positive_definite, squares, well_conditioned

STRUCTURES = ("sym", "her", "pos", "gen", None)


def matrix(pick, shaped=well_conditioned):
    return squares(pick, shaped, max_batch_dims=0)


def right_side(pick, n):
    return Input(pick.choice((n, 2), (n,)))


def dominant(x):
    """Positive definite whichever triangle is read, and with a real diagonal."""
    return np.where(np.eye(x.shape[-1], dtype=bool), 9 + x.real, x)


def system(pick):
    a = matrix(pick, dominant)
    return args(a, right_side(pick, a.shape[0]), pick.bool())


def structured_system(pick):
    a = Input((3, 3), shaped=dominant)
    return args(a, right_side(pick, 3), pick.bool(), assume_a=pick.choice(*STRUCTURES))


def shuffled(x):
    """Needs its rows exchanged."""
    return np.roll(well_conditioned(x), 1, -2)


def with_lu(a, b, trans):
    return linalg.lu_solve(linalg.lu_factor(a), b, trans)


def lu_system(pick):
    a = matrix(pick, shuffled)
    return args(a, right_side(pick, a.shape[0]), pick.int(0, 2))


def with_cholesky(a, b, lower):
    return linalg.cho_solve(linalg.cho_factor(a, lower), b)


def heavy_row(row):
    return lambda x: np.where(np.arange(len(x))[:, None] == row, 15 + x.real, x)


def banded_system(pick):
    below, above, n = pick.int(0, 2), pick.int(0, 2), 5 - pick.int(0, 3)
    bands = Input((below + above + 1, n), shaped=heavy_row(above))
    return args((below, above), bands, right_side(pick, n))


def hermitian_banded_system(pick):
    k, lower = pick.int(1, 2), pick.bool()
    bands = Input((k + 1, 4), shaped=heavy_row(0 if lower else k))
    return args(bands, right_side(pick, 4), lower=lower)


def toeplitz_system(pick):
    column = Input((3,), shaped=lambda x: x + [9, 0, 0])
    return args((column, Input((3,))), right_side(pick, 3))


def sylvester_system(pick):
    a, b = matrix(pick), matrix(pick)
    return args(a, b, Input((a.shape[0], b.shape[0])))


def hermitian_problem(pick):
    return args(matrix(pick, spread), lower=pick.bool())


def generalised_problem(pick):
    a, b = Input((3, 3), shaped=spread), Input((3, 3), -0.3, 0.3, dominant)
    return args(a, b, lower=pick.bool(), type=pick.int(1, 3))


def some_eigenvalues(pick):
    subset = pick.choice({"subset_by_index": [0, 1]}, {})
    return args(Input((3, 3), shaped=spread), **subset)


def large_eigenvalues(pick):
    return args(Input((3, 3), shaped=spread), subset_by_value=(5.5, np.inf))


def fitted(pick):
    a = rectangles(pick, 0)
    return args(a, right_side(pick, a.shape[0]), cond=pick.choice(None, 0.4))


def rectangle(shaped=spread, **choices):
    def draw(pick):
        keywords = {name: pick.choice(*options) for name, options in choices.items()}
        return args(rectangles(pick, 0, shaped), **keywords)

    return draw


def double_logm(a):
    """In single precision SciPy warns of its own rounding."""
    return linalg.logm(a.astype(np.promote_types(a.dtype, float))).astype(a.dtype)


def unsigned_eigh(*matrices, **options):
    """The signs of SciPy's eigenvectors flip under the smallest change, as of precision."""
    w, v = linalg.eigh(*matrices, **options)
    return w, v * v


def real_lstsq(a, b, **options):
    """SciPy 1.18 gives a complex problem's sums of squares in a complex dtype."""
    x, squares, rank, s = linalg.lstsq(a, b, **options)
    return x, np.real(squares)[()], rank, s


def sorted_eig(a):
    """Their order and signs differ between precisions."""
    w, v = linalg.eig(a)
    order = np.argsort(w.real)
    return w[order], (v * v)[:, order]


def sorted_eigvals(a):
    w = linalg.eigvals(a)
    return w[np.argsort(w.real)]


def edges(pick):
    return args(*(Input(pick.shape(1, 1, 1)) for _ in range(pick.int(1, 2))))


def row(f, draw, complex=True, **options):
    name = f"scipy.linalg.{f.__name__}{options.pop('variant', '')}"
    return Row(f, draw, complex, name=name, same_layout=False, **options)


EITHER = (False, True)

ROWS = [
    row(linalg.solve, structured_system),
    row(
        linalg.solve,
        lambda pick: args(*system(pick).args, transposed=True),
        complex=False,
        variant="-transposed",
    ),
    row(linalg.inv, lambda pick: args(matrix(pick))),
    row(linalg.det, lambda pick: args(Input((*pick.shape(0, 1, 1, 2), 3, 3)))),
    row(linalg.cholesky, lambda pick: args(matrix(pick, positive_definite), pick.bool())),
    row(with_cholesky, system, covers=(linalg.cho_factor, linalg.cho_solve)),
    row(with_lu, lu_system, covers=(linalg.lu_solve,)),
    row(linalg.lu_factor, rectangle(shuffled)),
    row(linalg.lu, rectangle(shuffled, permute_l=EITHER, p_indices=EITHER)),
    row(linalg.solve_banded, banded_system),
    row(linalg.solveh_banded, hermitian_banded_system),
    row(linalg.solve_toeplitz, toeplitz_system),
    row(linalg.solve_sylvester, sylvester_system),
    row(linalg.solve_continuous_lyapunov, lambda pick: args(*[matrix(pick)] * 2)),
    row(linalg.pinv, rectangle(rtol=(None, 0.4), atol=(None, 0.1), return_rank=EITHER)),
    row(real_lstsq, fitted, covers=(linalg.lstsq,)),
    row(unsigned_eigh, hermitian_problem),
    row(unsigned_eigh, generalised_problem, variant="-generalised", covers=(linalg.eigh,)),
    row(linalg.eigvalsh, some_eigenvalues),
    row(linalg.eigvalsh, large_eigenvalues, variant=" by value"),
    row(sorted_eig, lambda pick: args(matrix(pick, spread)), covers=(linalg.eig,)),
    row(sorted_eigvals, lambda pick: args(matrix(pick, spread)), covers=(linalg.eigvals,)),
    row(linalg.svd, rectangle(full_matrices=[False], compute_uv=EITHER)),
    row(linalg.svdvals, rectangle()),
    row(linalg.qr, rectangle(mode=("full", "economic", "r", "raw"), pivoting=EITHER)),
    row(linalg.norm, rectangle(ord=(None, 1, 2), axis=(None, 0), keepdims=[True])),
    row(linalg.expm, lambda pick: args(squares(pick, None))),
    row(linalg.sqrtm, lambda pick: args(matrix(pick))),
    row(double_logm, lambda pick: args(Input((2, 2), shaped=dominant)), covers=(linalg.logm,)),
    row(linalg.block_diag, lambda pick: args(Input(pick.shape(0, 2)), [1], Input((2, 1)))),
    row(linalg.toeplitz, edges),
    row(linalg.hankel, edges),
    row(linalg.circulant, lambda pick: args(Input(pick.shape(1, 1, 1)))),
]
