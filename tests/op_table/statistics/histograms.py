import numpy as np

from tests.op_table.rows import POSITIVE, Input, Row, args


def bins(pick):
    edges = Input((4,), -0.3, 0.3, shaped=lambda x: x + np.array([-2.5, -0.5, 0.5, 1.5]))
    return pick.choice(3, [-3, 0, 1, 1.7], edges)


def limits(pick):
    return pick.choice(None, (-1.9, 1.5), (Input((), -3, -2), Input((), 1, 2)))


def options(pick):
    return {"density": pick.bool(), "weights": pick.choice(None, Input((12,), *POSITIVE))}


def bincount(pick):
    n = pick.int(1, 6)
    return args(pick.ints((n,), 0, 4), Input((n,)), minlength=pick.int(0, 7))


def histogram2d(pick):
    both = pick.choice(bins(pick), [bins(pick), bins(pick)])
    return args(Input((12,)), Input((12,)), both, [limits(pick), limits(pick)], **options(pick))


def histogramdd(pick):
    sample = pick.choice(Input((12, 2)), [Input((12,)), Input((12,))])
    return args(sample, pick.choice(2, [bins(pick), bins(pick)]), **options(pick))


ROWS = [
    Row(np.bincount, bincount),
    Row(np.histogram, lambda pick: args(Input((12,)), bins(pick), limits(pick), **options(pick))),
    Row(
        np.histogram_bin_edges,
        lambda pick: args(Input((3, 4)), pick.choice("sturges", bins(pick)), limits(pick)),
    ),
    Row(np.histogram2d, histogram2d),
    Row(np.histogramdd, histogramdd),
]
