import numpy as np

from tests.op_table.linalg.spectral import rectangles, spread
from tests.op_table.rows import Input, Row, args, squares

VECTOR_ORDERS = (2, 1, np.inf, -np.inf, 0, 3, 0.5, -1.5)
MATRIX_ORDERS = ("fro", "nuc", 2, -2, 1, -1, np.inf, -np.inf)


def any_norm(pick):
    shape = pick.shape(1, 3, 1)
    call = pick.choice(
        args(Input(pick.shape())),
        args(Input(shape), pick.choice(*VECTOR_ORDERS, None), pick.axis(shape)),
        args(rectangles(pick, 0), pick.choice(*MATRIX_ORDERS)),
        args(rectangles(pick), pick.choice(*MATRIX_ORDERS, None), (-1, -2)),
    )
    return args(*call.args, keepdims=pick.bool())


def of_vectors(pick):
    shape = pick.shape(min_side=1)
    order = pick.choice(*VECTOR_ORDERS)
    return args(Input(shape), axis=pick.axes(shape), keepdims=pick.bool(), ord=order)


def of_matrices(pick):
    return args(rectangles(pick), keepdims=pick.bool(), ord=pick.choice(*MATRIX_ORDERS))


ROWS = [
    Row(np.linalg.norm, any_norm, complex=True, same_layout=False),
    Row(np.linalg.vector_norm, of_vectors, complex=True, same_layout=False),
    Row(np.linalg.matrix_norm, of_matrices, complex=True, same_layout=False),
    Row(
        np.linalg.cond,
        lambda pick: args(squares(pick, spread), pick.choice(None, *MATRIX_ORDERS)),
        complex=True,
        reference=lambda *given: np.linalg.cond(*given).real,  # older NumPy gives it as complex
        same_layout=False,
    ),
]
