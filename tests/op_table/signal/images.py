"""The two primitives of `ndimage`. tests/scipy/test_ndimage.py has the functions made of them."""

from tape.scipy import ndimage
from tests.op_table.rows import Input, Row, args


def correlation(pick):
    shape = pick.shape(1, 2, 2)
    weights = tuple(pick.int(1, 3) for _ in shape)
    return args(Input(shape), Input(weights), mode=pick.choice("reflect", "constant", "wrap"))


def prefilter(pick):
    shape = pick.shape(1, 2, 1)
    return args(Input(shape), pick.int(2, 5), pick.axis(shape))


ROWS = [
    Row(ndimage.correlate, correlation, complex=True, name="ndimage.correlate", same_layout=False),
    Row(ndimage.spline_filter1d, prefilter, name="ndimage.spline_filter1d", same_layout=False),
]
