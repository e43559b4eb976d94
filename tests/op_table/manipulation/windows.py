import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tape.ops.manipulation import windows
from tests.op_table.rows import Input, Row, args


def sliding(pick):
    shape = pick.shape(1, min_side=1)
    sizes = [pick.int(1, n) for n in shape]
    axis = pick.axis(shape)
    return pick.choice(
        args(Input(shape), sizes),
        args(Input(shape), sizes[axis], axis),
        args(Input((2, 5)), (2, 3), (1, -1)),
    )


def after_a_write(x, value):
    y = np.exp(x)
    runs = sliding_window_view(y, 2, -1)
    y[0] = value
    return runs * runs


def restrided(function):
    """Overlapping, repeated, reversed and diagonal views, some of which reach beyond `x[1:]`."""

    def view(x, shape, steps):
        x = x[1:]
        return function(x, shape, [i * x.strides[0] + j * x.strides[1] for i, j in steps])

    return view


def strides(pick):
    return args(
        Input((4, 4)),
        *pick.choice(
            ((2, 3, 2, 2), [(1, 0), (0, 1), (1, 0), (0, 1)]),
            ((3,), [(1, 1)]),
            ((2, 3), [(0, 0), (0, 1)]),
            ((2, 2), [(-1, 0), (0, 2)]),
        ),
    )


ROWS = [
    Row(sliding_window_view, sliding, complex=True),
    Row(after_a_write, lambda pick: args(Input((3, 4)), Input(())), name="windows after a write"),
    Row(
        restrided(windows.as_strided), strides, True, (as_strided,), reference=restrided(as_strided)
    ),
]
