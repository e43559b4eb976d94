import math

import numpy as np

from tests.op_table.rows import Input, Row, args


def reading(pick):
    shape = pick.shape(1, min_side=1)
    n = math.prod(shape)
    several = pick.ints((2, 2), -n, n - 1), pick.mask(n), slice(None, None, -2), ...
    return args(Input(shape), pick.choice(pick.int(-n, n - 1), *several))


def writing(pick):
    x, key = reading(pick).args
    return args(x, key, Input(() if isinstance(key, int) else pick.shape(0, 1, 1)))


def write(x, key, value):
    y = np.exp(x)
    y.T.flat[key] = value
    return y * y


ROWS = [
    Row(lambda x, key: x.flat[key], reading, complex=True, name="flat read"),
    Row(write, writing, complex=True, name="flat write"),
]
