import math

import numpy as np

from tests.op_table.manipulation.selection import positions_and_mode, taken_along
from tests.op_table.rows import Input, Row, args


def writer(function, draw):
    """The function writes through a view, and the view, its base and the old value are used."""

    def write(x, *rest, **options):
        base = np.exp(x.T)[...]
        before = base * base
        function(view := base.T, *rest, **options)
        return before, base * base, view * view

    return Row(write, draw, complex=True, covers=(function,))


def some_values(pick):
    return Input(pick.shape(0, 2, min_side=1, max_side=3))


def put(pick):
    shape = pick.shape(min_side=1)
    positions, mode = positions_and_mode(pick, pick.shape(0, 2), math.prod(shape))
    return args(Input(shape), positions, some_values(pick), mode=mode)


def put_along(pick):
    x, indices, axis = taken_along(pick).args
    if axis is None:  # NumPy itself cannot write to the flattened form of every layout
        x = Input((math.prod(x.shape),))
    return args(x, indices, Input(pick.broadcastable(indices.shape)), axis or 0)


def masked(pick):
    shape = pick.shape()
    return args(Input(shape), pick.mask(shape), some_values(pick))


def copied(pick):
    shape = pick.shape()
    where = pick.choice(pick.mask(pick.broadcastable(shape)), True)
    return args(Input(shape), Input(pick.broadcastable(shape)), where=where)


def diagonal(pick):
    shape = pick.choice(pick.shape(2, 2), (7, 2), (3, 3, 3))
    return args(Input(shape), some_values(pick), wrap=pick.bool())


ROWS = [
    writer(np.put, put),
    writer(np.put_along_axis, put_along),
    writer(np.putmask, masked),
    writer(np.place, masked),
    writer(np.copyto, copied),
    writer(np.fill_diagonal, diagonal),
]
