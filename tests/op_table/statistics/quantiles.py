import numpy as np

from tests.op_table.math.nan_reductions import keepdims, with_gaps
from tests.op_table.rows import Input, Row, args, reduction

METHODS = """linear inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf
hazen weibull median_unbiased normal_unbiased lower higher midpoint nearest""".split()


def levels(top):
    def draw(pick):
        varied = Input(pick.shape(0, 1, 1, 3), 0.02 * top, 0.98 * top)
        q = pick.choice(varied, 0.3 * top, [0, 0.5 * top, top])
        return {"q": q, "method": pick.choice(*METHODS), "keepdims": pick.bool()}

    return draw


def quantiles(top):
    def draw(pick):
        shape = pick.shape(1, min_side=1)
        return args(Input(shape), axis=pick.axes(shape), **levels(top)(pick))

    return draw


def weighted(pick):
    shape = pick.shape(1, min_side=1)
    axis = pick.axis(shape)
    weights = Input(pick.choice(shape, (shape[axis],)), 0.3, 3)
    return args(Input(shape), [0.2, 0.7], axis, method="inverted_cdf", weights=weights)


ROWS = [
    Row(np.median, reduction(min_side=1)),
    Row(np.quantile, quantiles(1)),
    Row(np.percentile, quantiles(100)),
    Row(np.quantile, weighted, name="quantile weights"),
    with_gaps(np.nanmedian, keepdims()),
    with_gaps(np.nanquantile, levels(1)),
    with_gaps(np.nanpercentile, levels(100)),
]
