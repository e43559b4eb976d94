import itertools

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


def rows_of_one_length(pick):
    n = pick.int(0, 3)
    return args(*(Input(pick.choice((*pick.shape(0, 2), n), (n,), ())) for _ in range(2)))


def same_size(pick):
    shape = pick.shape()
    return args(Input(shape), Input(shape[::-1]))


def in_space(pick):
    batch = pick.shape(0, 2)
    x, y = Input((*batch, 3)), Input((*pick.broadcastable(batch), 3))
    return pick.choice(args(x, y), args(*[Input((3, *batch))] * 2, axis=0))


def in_space_anywhere(pick):
    return pick.choice(in_space(pick), args(Input((3, 2)), Input((2, 3)), 0, 1, 0))


def chain(pick):
    sides = pick.shape(3, 6, 1)
    shapes = list(itertools.pairwise(sides))
    shapes[0], shapes[-1] = shapes[0][pick.int(0, 1) :], shapes[-1][: pick.int(1, 2)]
    return args([Input(shape) for shape in shapes])


def two_arrays(*ranks):
    return lambda pick: args(*(Input(pick.shape(*ranks, max_side=3)) for _ in range(2)))


ROWS = [
    Row(np.inner, rows_of_one_length, complex=True, same_layout=False),
    Row(np.vdot, same_size, complex=True),
    Row(np.kron, two_arrays(0, 3), complex=True, same_layout=False),
    Row(np.cross, in_space_anywhere, complex=True, same_layout=False),
    Row(np.linalg.cross, in_space, same_layout=False),
    Row(np.linalg.multi_dot, chain, complex=True),
    Row(np.linalg.matmul, matrices),
    Row(np.linalg.outer, two_arrays(1, 1)),
    Row(np.linalg.tensordot, lambda pick: args(Input((2, 3)), Input((3, 2)), axes=pick.int(0, 1))),
    Row(np.matmul, matrices, complex=True),
    Row(np.dot, matrices, complex=True),
    Row(np.tensordot, contracted, complex=True),
    Row(np.outer, elementwise(ANY, ANY), complex=True),
]
