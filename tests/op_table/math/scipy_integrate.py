import numpy as np
import scipy.integrate

from tape.scipy import integrate
from tests.op_table.rows import Input, Row, args

NAMES = "trapezoid cumulative_trapezoid simpson cumulative_simpson romb".split()


def every_rule(y, axis, initial, **spacing):
    results = [getattr(integrate, name)(y, axis=axis, **spacing) for name in NAMES[:3]]
    results.append(integrate.cumulative_simpson(y, axis=axis, initial=initial, **spacing))
    if "dx" in spacing and y.shape[axis] in (2, 3, 5):
        results.append(integrate.romb(y, axis=axis, **spacing))
    return results


def draw(pick):
    n, axis = pick.choice(5, 4, 2, 3), pick.choice(0, -1)
    shape = pick.choice((n,), (2, n) if axis else (n, 2))
    places = Input(pick.choice((n,), shape), 0.5, 1, lambda x: np.cumsum(x, axis), real=True)
    spacing = pick.choice({"x": places}, {"dx": Input((), 0.5, 1, real=True)})
    return args(Input(shape), axis, pick.choice(None, 1.5), **spacing)


COVERS = tuple(getattr(scipy.integrate, name) for name in NAMES)
ROWS = [Row(every_rule, draw, covers=COVERS, name="scipy.integrate", same_layout=False)]
