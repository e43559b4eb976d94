import numpy as np

from tests.op_table.math.calculus import grid
from tests.op_table.rows import Input, Row, args


def interp(pick):
    n = 5 - pick.int(0, 4)
    left, right = (pick.choice(None, 0.5, Input((), real=True)) for _ in range(2))
    period = pick.choice(None, None, -16.0, Input((), 16, 17, real=True))
    return args(Input(pick.shape(), -1, 9, real=True), grid(n), Input((n,)), left, right, period)


def two_signals(pick):
    mode = pick.choice("full", "same", "valid")
    return args(Input((pick.int(1, 7),)), Input((pick.int(1, 7),)), mode)


ROWS = [
    Row(np.interp, interp, complex=True),
    *(Row(f, two_signals, complex=True) for f in (np.convolve, np.correlate)),
]
