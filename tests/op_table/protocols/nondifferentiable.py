import numpy as np

import tape.numpy as tnp
from tests.op_table.rows import ANY, Input, Picker, Row, args, elementwise, one_array


def square(pick):
    return args(Input((3, 3)))


ROWS = [
    Row(tnp.mintypecode, one_array(1), reference=np.mintypecode, same_layout=False),
    *(
        Row(getattr(np, name), one_array(1), same_layout=False)
        for name in """all any argwhere nonzero flatnonzero count_nonzero isreal iscomplex isposinf
        isneginf round around shape ndim size result_type common_type iscomplexobj isrealobj
        """.split()
    ),
    *(
        Row(f, one_array(1, min_side=1, axis=Picker.axis))
        for f in (np.argmax, np.argmin, np.argsort)
    ),
    *(
        Row(f, elementwise(ANY, ANY))
        for f in (np.allclose, np.isclose, np.array_equal, np.array_equiv, np.isin)
    ),
    *(Row(f, square) for f in (np.tril_indices_from, np.triu_indices_from, np.diag_indices_from)),
    Row(lambda x: np.unravel_index(np.argmax(x), x.shape), square, covers=(np.unravel_index,)),
    Row(
        lambda x: np.ravel_multi_index(np.nonzero(x > 0), x.shape),
        square,
        covers=(np.ravel_multi_index,),
    ),
    Row(lambda x: np.unpackbits(np.packbits(x > 0)), square, covers=(np.packbits, np.unpackbits)),
    Row(np.min_scalar_type, one_array()),
    Row(np.lexsort, square),
    Row(np.argpartition, one_array(1, min_side=1, kth=0)),
    Row(np.searchsorted, lambda pick: args([-1, 0, 1], Input(pick.shape()))),
    Row(np.digitize, one_array(bins=[-1, 0, 1])),
    Row(np.can_cast, lambda pick: args(Input((2,)), np.float32)),
    *(
        Row(lambda x, f=f: (f(x, x[1:]), f(x, x + 1), f(x[0], x[1])), square, covers=(f,))
        for f in (np.shares_memory, np.may_share_memory)
    ),
]
