import numpy as np

from tests.op_table.rows import Input, Picker, Row, args, one_array, reduction


def with_where(**extra):
    def draw(pick):
        shape = pick.shape(1, min_side=2)
        axis = pick.axis(shape)
        mask = pick.mask(shape)
        np.moveaxis(mask, axis, 0)[:2] = True
        return args(Input(shape), axis=axis, where=mask, **extra)

    return draw


ROWS = [
    Row(np.sum, reduction(), complex=True),
    Row(np.prod, reduction(), complex=True),
    *(Row(f, reduction(min_side=1)) for f in (np.max, np.min, np.amax, np.amin)),
    *(Row(f, reduction(min_side=1), complex=True) for f in (np.mean, np.var, np.std)),
    *(
        Row(f, with_where(initial=0.5), name=f"{f.__name__} where")
        for f in (np.sum, np.prod, np.max, np.min)
    ),
    Row(np.mean, with_where(), name="mean where"),
    Row(np.std, with_where(ddof=1), name="std where"),
    Row(np.ptp, reduction(min_side=1)),
    Row(np.cumsum, one_array(1, axis=Picker.axis), complex=True),
]
