import numpy as np

from tests.op_table.linalg.spectral import rectangles, spread
from tests.op_table.rows import Input, Row, args, squares


def inverted(pick):
    return pick.choice(
        args(rectangles(pick)),
        args(rectangles(pick), **pick.choice({"rcond": 0.4}, {"rtol": None}, {"rtol": 1e-4})),
        args(squares(pick, spread), hermitian=True),
    )


def fitted(pick):
    a = rectangles(pick, 0)
    b = Input((a.shape[0], *pick.shape(0, 1, 1, 3)))
    return args(a, b, rcond=pick.choice(None, -1, 0.4))


ROWS = [
    Row(np.linalg.pinv, inverted, complex=True, same_layout=False),
    Row(np.linalg.lstsq, fitted, complex=True, same_layout=False),
    Row(np.linalg.matrix_rank, lambda pick: args(rectangles(pick)), complex=True),
]
