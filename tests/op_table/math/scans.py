import numpy as np

from tests.op_table.rows import Input, Picker, Row, args, one_array


def with_zeros(x):
    return np.where(abs(x) < 0.5, 0, x)


def cumprod(pick):
    shape = pick.shape(max_dims=2, max_side=7)
    axis = pick.choice(None, pick.axis(shape)) if shape else None
    return args(Input(shape, shaped=pick.choice(None, with_zeros)), axis=axis)


ROWS = [
    Row(np.cumprod, cumprod, complex=True),
    *(
        Row(
            f,
            one_array(1, axis=Picker.axis, include_initial=lambda pick, _: pick.bool()),
            complex=True,
            same_layout=False,
        )
        for f in (np.cumulative_sum, np.cumulative_prod)
    ),
]
