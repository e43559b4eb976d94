import numpy as np
import scipy.linalg

from tape.scipy.linalg import solve_triangular
from tests.op_table.manipulation.shape import offset
from tests.op_table.rows import Input, Row, args, one_array, positive_definite, squares


def triangular_system(pick):
    a = squares(pick, max_batch_dims=0)
    b = Input(pick.choice((a.shape[0], 2), a.shape[:1]))
    return args(a, b, trans=pick.choice(0, "T", 2), lower=pick.bool(), unit_diagonal=pick.bool())


def system(pick):
    a = squares(pick)
    n, batch = a.shape[-1], pick.broadcastable(a.shape[:-2])
    return args(a, Input(pick.choice((*batch, n, pick.int(1, 3)), (n,), (2, *a.shape))))


def folded(*shape):
    """A regular matrix of 6 by 6, in another shape."""
    return Input(shape, shaped=lambda x: x + 12 * np.eye(6).reshape(shape))


def tensor_system(pick):
    moved = Input(
        (2, 6, 3), shaped=lambda x: x + 12 * np.eye(6).reshape(6, 3, 2).transpose(2, 0, 1)
    )
    return pick.choice(args(folded(2, 3, 6), Input((2, 3))), args(moved, Input((6,)), axes=(0,)))


def blocked_cholesky(a):
    """`a` spread over both halves of a matrix that is large enough for the rule to split it."""
    spread = np.eye(130, dtype=a.dtype)[:, [0, 1, 128, 129]]
    large = spread @ (a - np.eye(4, dtype=a.dtype)) @ spread.T + np.eye(130, dtype=a.dtype)
    return spread.T @ np.linalg.cholesky(large) @ spread


ROWS = [
    Row(blocked_cholesky, lambda pick: args(Input((4, 4), shaped=positive_definite)), complex=True),
    Row(np.linalg.solve, system, complex=True),
    Row(np.linalg.inv, lambda pick: args(squares(pick)), complex=True),
    Row(np.linalg.matrix_power, lambda pick: args(squares(pick), pick.int(-3, 6)), complex=True),
    Row(np.linalg.tensorsolve, tensor_system, complex=True),
    Row(
        np.linalg.tensorinv,
        lambda pick: pick.choice(args(folded(2, 3, 6)), args(folded(6, 3, 2), ind=1)),
        complex=True,
    ),
    Row(np.linalg.trace, one_array(2, offset=offset)),
    Row(np.linalg.diagonal, one_array(2, offset=offset)),
    Row(
        np.linalg.cholesky,
        lambda pick: args(squares(pick, positive_definite), upper=pick.bool()),
        complex=True,
    ),
    Row(
        solve_triangular,
        triangular_system,
        complex=True,
        reference=scipy.linalg.solve_triangular,
        same_layout=False,
    ),
    Row(np.tril, one_array(1, k=offset)),
    Row(np.triu, one_array(1, k=offset)),
    Row(np.diag, one_array(1, 2, k=offset), complex=True),
    Row(np.trace, one_array(2, offset=offset)),
]
