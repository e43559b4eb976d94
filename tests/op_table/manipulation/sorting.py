import numpy as np

from tests.op_table.rows import Input, Row, args, one_array


def axis_or_none(pick, shape):
    return pick.choice(pick.axis(shape), None)


def partition(pick):
    shape = pick.shape(1, 2, min_side=2, max_side=9)
    return args(Input(shape), pick.choice(0, -1, 1, [0, 1]), axis_or_none(pick, shape))


def in_place(x, name, *arguments):
    y = x * 1
    assert getattr(y[1:], name)(*arguments) is None
    return y


ROWS = [
    Row(np.sort, one_array(1, axis=axis_or_none), complex=True),
    Row(np.sort_complex, one_array(1), complex=True),
    Row(np.partition, partition),
    Row(in_place, lambda pick: args(Input((4, 3)), "sort", pick.int(-2, 1)), name="x.sort"),
    Row(in_place, lambda pick: args(Input((4, 5)), "partition", 2), name="x.partition"),
]
