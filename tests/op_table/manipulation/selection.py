import math

import numpy as np

from tests.op_table.rows import Input, Row, args


def array_and_axis(pick, min_side=1):
    """An array, an axis or None, and the number of positions along it."""
    shape = pick.shape(1, min_side=min_side)
    axis = pick.choice(pick.axis(shape), None)
    return Input(shape), axis, math.prod(shape) if axis is None else shape[axis]


def positions_and_mode(pick, shape, n):
    mode = pick.choice("raise", "wrap", "clip")
    reach = n if mode == "raise" else 3 * n
    return pick.ints(shape, -reach, reach - 1), mode


def taken(pick):
    x, axis, n = array_and_axis(pick)
    indices, mode = positions_and_mode(pick, pick.shape(0, 2), n)
    return args(x, pick.choice(indices, indices.tolist()), axis, mode=mode)


def taken_along(pick):
    x, axis, n = array_and_axis(pick)
    shape = [1] if axis is None else [pick.choice(side, 1) for side in x.shape]
    shape[axis or 0] = pick.int(0, 5)
    return args(x, pick.ints(shape, -n, n - 1), axis)


def compressed(pick):
    x, axis, n = array_and_axis(pick, min_side=0)
    return args(pick.mask(pick.int(0, n)), x, axis)


def chosen(pick):
    shape, mode = pick.shape(), pick.choice("raise", "wrap", "clip")
    separate = [Input(pick.broadcastable(shape)), 1.5, Input(shape)]
    rows = pick.ints(pick.broadcastable(shape), *((0, 2) if mode == "raise" else (-4, 6)))
    return args(rows, pick.choice(separate, Input((3, *shape))), mode=mode)


def selected(pick):
    shape = pick.shape()
    conditions = [pick.mask(pick.broadcastable(shape)) for _ in range(3)]
    choices = [Input(pick.broadcastable(shape)), 2, Input(shape)]
    return args(conditions, choices, pick.choice(0.5, Input(())))


def deleted(pick):
    x, axis, n = array_and_axis(pick)
    several = pick.ints(2, -n, n - 1)
    return args(x, pick.choice(pick.int(-n, n - 1), slice(1, None, 2), several, pick.mask(n)), axis)


def inserted(pick):
    x, axis, n = array_and_axis(pick)
    shape = [1] if axis is None else list(x.shape)
    shape[axis or 0] = 2
    where = pick.choice(pick.ints(2, -n, n), [pick.int(-n, n)], pick.int(-n, n))
    values = () if isinstance(where, int) else pick.broadcastable(tuple(shape))
    return args(x, where, Input(values), axis)


def trimmed(x, mask, trim):
    return np.trim_zeros(np.where(mask, x, 0), trim)


ROWS = [
    Row(np.take, taken, complex=True),
    Row(np.take_along_axis, taken_along, complex=True),
    Row(np.compress, compressed),
    Row(np.extract, lambda pick: args(pick.mask(shape := pick.shape()), Input(shape))),
    Row(np.choose, chosen, complex=True),
    Row(np.select, selected, complex=True),
    Row(np.delete, deleted, same_layout=False),
    Row(np.insert, inserted, complex=True),
    Row(
        trimmed,
        lambda pick: args(Input((5,)), pick.mask(5), pick.choice("fb", "f", "B")),
        covers=(np.trim_zeros,),
    ),
]
