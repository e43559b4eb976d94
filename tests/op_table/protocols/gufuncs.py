import numpy as np

from tests.op_table.rows import Input, Row, args


def stacks(*cores):
    def draw(pick):
        batch, sizes = pick.shape(0, 2, max_side=2), pick.shape(2, 2)
        return args(*(Input((*pick.broadcastable(batch), *(sizes[i] for i in c))) for c in cores))

    return draw


def vectors_along(pick):
    shape = pick.shape(1)
    return args(Input(shape), Input(shape), axis=pick.axis(shape))


def vectors_anywhere(pick):
    x, y = Input((3, 2)), Input((2, 3))
    return pick.choice(
        args(x, x, axis=0, keepdims=pick.bool()),
        args(x, y, axes=[0, (1,)], keepdims=pick.bool()),
        args(x, y, axes=[0, 1, 0], keepdims=True),
    )


def matrices_anywhere(pick):
    return pick.choice(
        args(Input((2, 3, 4)), Input((4, 3, 2)), axes=[(0, 2), (0, 2), (2, 0)]),
        args(Input((2, 3, 4)), Input((2,)), axes=[(2, 0), 0, 0]),
    )


ROWS = [
    Row(np.vecdot, stacks([0], [0]), complex=True, same_layout=False),
    Row(np.vecdot, vectors_anywhere, name="vecdot-axes", same_layout=False),
    Row(np.linalg.vecdot, vectors_along, complex=True, same_layout=False),
    Row(np.matmul, matrices_anywhere, name="matmul-axes", same_layout=False),
]
if hasattr(np, "matvec"):
    ROWS += [
        Row(np.matvec, stacks([0, 1], [1]), complex=True, same_layout=False),
        Row(np.vecmat, stacks([0], [0, 1]), complex=True, same_layout=False),
    ]
