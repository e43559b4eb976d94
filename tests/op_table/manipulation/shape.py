import math

import numpy as np

from tests.op_table.rows import ANY, Input, Picker, Row, args, elementwise, one_array


def reshaped(pick):
    shape = pick.shape()
    new = pick.choice(shape[::-1], (math.prod(shape),), (1, *shape))
    return args(Input(shape), new, order=pick.choice(*"CFA"))


def permutation(pick, shape):
    return pick.choice(pick.random.sample(range(len(shape)), len(shape)), None)


def broadcast(pick):
    shape = pick.shape()
    return args(Input(pick.broadcastable(shape)), shape)


def offset(pick, shape):
    return pick.int(-2, 2)


def plane(pick, shape):
    return pick.choice((0, 1), (-1, 0), (-2, -1))


ROWS = [
    Row(np.reshape, reshaped, complex=True),
    Row(np.ravel, one_array(order=lambda pick, _: pick.choice(*"CFAK"))),
    Row(np.transpose, one_array(axes=permutation)),
    Row(np.swapaxes, one_array(1, axis1=Picker.axis, axis2=Picker.axis)),
    Row(np.moveaxis, one_array(1, source=Picker.axis, destination=Picker.axis)),
    Row(np.matrix_transpose, one_array(2)),
    Row(np.linalg.matrix_transpose, one_array(2)),
    Row(lambda x: np.squeeze(x[None]), one_array(), covers=(np.squeeze,)),
    Row(np.expand_dims, one_array(1, axis=Picker.axis)),
    Row(np.broadcast_to, broadcast, complex=True),
    Row(np.broadcast_arrays, elementwise(ANY, ANY)),
    Row(np.flip, one_array(1, axis=Picker.axes)),
    Row(np.flipud, one_array(1)),
    Row(np.fliplr, one_array(2)),
    Row(np.rot90, one_array(2, k=lambda pick, _: pick.int(-4, 4), axes=plane)),
    Row(np.rollaxis, one_array(1, axis=Picker.axis, start=lambda p, s: p.int(-len(s), len(s)))),
    Row(np.diagonal, one_array(2, offset=offset, axis1=-1, axis2=0)),
    *(Row(f, one_array()) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)),
]
