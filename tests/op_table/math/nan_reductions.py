import numpy as np

from tests.op_table.rows import Input, Row, args


def with_gaps(f, draw_options, **row):
    """A row for `f` on data with NaNs in it, but at least two numbers in every slice."""

    def draw(pick):
        shape = pick.shape(1, min_side=2)
        axis = pick.axis(shape)
        gaps = np.where(pick.mask(shape), np.nan, 0).astype(np.float32)
        np.moveaxis(gaps, axis, 0)[:2] = 0
        return args(Input(shape), gaps, axis=pick.choice(axis, None), **draw_options(pick))

    def call(x, gaps, **options):
        return f(x + gaps, **options)

    return Row(call, draw, covers=(f,), same_layout=False, **row)


def keepdims(**extra):
    return lambda pick: {"keepdims": pick.bool(), **extra}


ROWS = [
    *(with_gaps(f, keepdims(), complex=True) for f in (np.nansum, np.nanprod, np.nanmean)),
    *(with_gaps(f, keepdims()) for f in (np.nanmax, np.nanmin, np.nanargmax, np.nanargmin)),
    with_gaps(np.nanmax, keepdims(initial=0.5), name="nanmax initial"),
    with_gaps(np.nanvar, keepdims(ddof=1), complex=True),
    with_gaps(np.nanstd, keepdims(correction=1), complex=True),
    *(with_gaps(f, lambda pick: {}, complex=True) for f in (np.nancumsum, np.nancumprod)),
]
