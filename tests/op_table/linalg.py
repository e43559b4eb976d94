import numpy as np
import scipy.linalg

from tape.scipy.linalg import solve_triangular
from tests.op_table.rows import Input, Row, args, one_array, positive_definite, squares
from tests.op_table.shape import offset


def triangular_system(pick):
    a = squares(pick, max_batch_dims=0)
    b = Input(pick.choice((a.shape[0], 2), a.shape[:1]))
    return args(a, b, trans=pick.choice(0, "T", 2), lower=pick.bool(), unit_diagonal=pick.bool())


ROWS = [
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
