import numpy as np

from tests.op_table.manipulation.selection import array_and_axis
from tests.op_table.rows import Input, Row, args, one_array


def rolled(pick):
    shape = pick.shape(1)
    axis = pick.choice(pick.axis(shape), None, (pick.axis(shape), pick.axis(shape)))
    return args(Input(shape), pick.choice(pick.int(-6, 6), (1, pick.int(-3, 3))), axis)


def repeated(pick):
    x, axis, n = array_and_axis(pick, min_side=0)
    return args(x, pick.choice(2, pick.int(0, 3), pick.ints(n, 0, 2), [2]), axis)


def sides(pick, shape):
    return pick.choice(pick.shape(max_side=3), pick.int(0, 3))


def lines(pick):
    arrays = [Input(pick.shape(0, 2, max_side=2)), np.arange(3), Input((2,))][: pick.int(1, 3)]
    return args(*arrays, sparse=pick.bool(), indexing=pick.choice("xy", "ij"))


def crossed(x, mask):
    return x[np.ix_(np.argsort(x[:, 0]), mask)]


ROWS = [
    Row(np.roll, rolled, complex=True),
    Row(np.repeat, repeated, complex=True),
    Row(np.tile, one_array(reps=sides), complex=True, same_layout=False),
    Row(np.resize, one_array(new_shape=sides)),
    Row(np.meshgrid, lines),
    Row(crossed, lambda pick: args(Input((3, 4)), pick.mask(4)), covers=(np.ix_,)),
    Row(np.diagflat, one_array(0, 2, k=lambda pick, _: pick.int(-2, 2))),
]
