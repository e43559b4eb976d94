import numpy as np

import tape.numpy as tnp
from tests.op_table.rows import ANY, Input, Row, args, elementwise, one_array


def along(pick):
    shape = pick.shape(1, min_side=1, max_side=3)
    f = pick.choice(np.prod, np.sin, lambda v: v[:, None] * v, lambda v: [v[0], 1.0])
    return args(f, pick.axis(shape), Input(shape))


def over(pick):
    shape = pick.shape(1, min_side=1)
    return args(np.prod, Input(shape), pick.choice(pick.axis(shape), [0, -1]))


def pieces(pick):
    shape = pick.shape()
    functions = [np.sin, Input(()), lambda v: v * v][: pick.int(2, 3)]
    return args(Input(shape), [pick.mask(shape), pick.mask(shape)], functions)


def both(name, use, draw, **options):
    """`use` takes a namespace first: `tape.numpy` for our result, and NumPy for the expected."""
    return Row(
        lambda *xs: use(tnp, *xs), draw, name=name, reference=lambda *xs: use(np, *xs), **options
    )


def squares(xp, x):
    return xp.fromiter((v * v for v in x.flat), x.dtype)


def scalar_function(xp, x, y):
    return xp.vectorize(lambda a, b, c: (a * b + c, b), otypes=[x.dtype] * 2, excluded=["c"])(
        x, y, c=y.sum()
    )


def vector_function(xp, x, y):
    return xp.vectorize(lambda a, b: a[:, None] * b, signature="(n),(m)->(n,m)")(x, y)


ROWS = [
    Row(np.apply_along_axis, along),
    Row(np.apply_over_axes, over),
    Row(np.piecewise, pieces, complex=True),
    both("fromiter", squares, one_array(0, 2), covers=(np.fromiter,)),
    both("vectorize", scalar_function, elementwise(ANY, ANY), same_layout=False),
    both("vectorize with a signature", vector_function, lambda _: args(Input((2, 3)), Input((2,)))),
]
