import numpy as np

from tests.op_table.rows import POSITIVE, Input, Row, args


def average(pick):
    shape = pick.shape(1, min_side=1)
    axes = pick.choice((pick.axis(shape),), tuple(range(len(shape)))[::-2])
    weights = [Input(s, *POSITIVE) for s in (shape, tuple(shape[i] for i in axes))]
    return args(Input(shape), axes, pick.choice(None, *weights), pick.bool(), keepdims=pick.bool())


def observations(pick):
    rowvar = pick.bool()
    shapes = [pick.choice((5,), (2, 5) if rowvar else (5, 2)) for _ in range(2)]
    return Input(shapes[0]), pick.choice(None, Input(shapes[1])), rowvar


def cov(pick):
    return args(
        *observations(pick),
        bias=pick.bool(),
        ddof=pick.choice(None, 0, 1),
        fweights=pick.choice(None, pick.ints((5,), 1, 3)),
        aweights=pick.choice(None, Input((5,), *POSITIVE, real=True)),
    )


ROWS = [
    Row(np.average, average, complex=True),
    Row(np.cov, cov, complex=True),
    Row(np.corrcoef, lambda pick: args(*observations(pick)), complex=True),
]
