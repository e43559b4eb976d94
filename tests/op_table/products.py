import numpy as np

from tests.op_table.rows import ANY, Input, Row, args, elementwise


def matrices(pick):
    batch, (n, k, m) = pick.shape(0, 2, max_side=2), pick.shape(3, 3)
    x = pick.choice((*pick.broadcastable(batch), n, k), (k,))
    y = pick.choice((*pick.broadcastable(batch), k, m), (k,))
    return args(Input(x), Input(y))


def contracted(pick):
    a, b, c, d = pick.shape(4, 4, max_side=3)
    return pick.choice(
        args(Input((a, b, c)), Input((c, d, a)), ([0, -1], [2, 0])),
        args(Input((a, b, c)), Input((b, c, d))),
        args(Input((a,)), Input((d,)), 0),
    )


ROWS = [
    Row(np.matmul, matrices, complex=True),
    Row(np.dot, matrices, complex=True),
    Row(np.tensordot, contracted, complex=True),
    Row(np.outer, elementwise(ANY, ANY), complex=True),
]
