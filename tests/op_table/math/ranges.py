import numpy as np

import tape.numpy as tnp
from tests.op_table.rows import ANY, POSITIVE, Input, Row, args


def spaced(*domains, **extra):
    def draw(pick):
        shape, domain = pick.shape(0, 2), pick.choice(*domains)
        ends = [
            Input(shape, *domain),
            pick.choice(Input(pick.broadcastable(shape), *domain), domain[1]),
        ]
        return args(
            *(ends[::-1] if pick.bool() else ends),
            num=5 - pick.int(0, 5),
            endpoint=pick.bool(),
            axis=pick.axis((1, *shape)),
            **{name: make(pick, shape) for name, make in extra.items()},
        )

    return draw


def with_step(start, stop):
    return np.linspace(start, stop, 4, retstep=True)


def base(pick, shape):
    return pick.choice(2.0, Input(pick.broadcastable(shape), *POSITIVE))


def steps(pick):
    """The bounds always allow exactly four steps."""
    start, stop, step = Input((), 0.0, 0.1), Input((), 3.5, 3.6), Input((), 1.0, 1.1)
    return pick.choice(
        args(start, stop, step), args(stop), args(start, 3.5), args(0, 3.5, step=step)
    )


ROWS = [
    Row(np.linspace, spaced(ANY), complex=True, same_layout=False),
    Row(with_step, lambda pick: args(Input(()), Input(pick.shape())), name="linspace with step"),
    Row(np.logspace, spaced((-1.0, 1.0), base=base), complex=True, same_layout=False),
    Row(np.geomspace, spaced(POSITIVE, (-3.0, -0.3)), complex=True, same_layout=False),
    Row(tnp.kaiser, lambda pick: args(pick.int(0, 5), Input(())), reference=np.kaiser),
    Row(tnp.arange, steps, covers=(np.arange,), reference=np.arange),
]
