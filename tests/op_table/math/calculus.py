import numpy as np

from tests.op_table.rows import POSITIVE, Input, Row, args


def grid(n):
    return Input((n,), *POSITIVE, shaped=np.cumsum, real=True)


def diff(pick):
    shape = pick.shape(1)
    ends = {
        end: pick.choice(0.5, Input(()), Input(shape))
        for end in ("prepend", "append")
        if pick.bool()
    }
    return args(Input(shape), pick.int(0, 3), pick.axis(shape), **ends)


def ediff1d(pick):
    ends = [pick.choice(None, 1, Input((2,))) for _ in range(2)]
    return args(Input(pick.shape()), *ends)


def trapezoid(pick):
    shape = pick.shape(1, min_side=1)
    axis = pick.axis(shape)
    x = pick.choice(None, grid(shape[axis]), Input(shape))
    return args(Input(shape), x, pick.choice(0.5, Input(())), axis)


def gradient(pick):
    shape = pick.shape(1, min_side=3)
    axis = pick.choice(None, pick.axis(shape))
    step = Input((), *POSITIVE, real=True)
    sides = shape if axis is None else [shape[axis]]
    each = [pick.choice(grid(n), np.arange(n), step, 2) for n in sides]
    spacings = pick.choice(each, [step], [])
    return args(Input(shape), *spacings, axis=axis, edge_order=pick.int(1, 2))


ROWS = [
    Row(np.diff, diff, complex=True),
    Row(np.ediff1d, ediff1d, complex=True),
    Row(np.trapezoid, trapezoid, complex=True),
    Row(np.gradient, gradient, complex=True),
]
