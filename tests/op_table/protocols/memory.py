import numpy as np

from tests.op_table.rows import Input, Row, args, one_array


def set_shape(x):
    y = np.exp(x).copy()
    before = y * y
    y.shape = (1, -1)
    view = y[0]
    view.shape = (-1, 1)
    view *= 2
    return before, y * y, view


def resized(x, shape):
    y = np.exp(x).copy()
    y.resize(shape, refcheck=False)
    return y * y


ROWS = [
    Row(set_shape, one_array(1, min_side=1), name="setting shape"),
    Row(resized, lambda pick: args(Input(pick.shape(1, 2)), pick.shape(1)), name="resize in place"),
]
