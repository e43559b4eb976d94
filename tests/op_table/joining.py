import numpy as np

from tests.op_table.rows import Input, Row, args, one_array


def alike(min_dims, max_dims=3, axis=False):
    def draw(pick):
        shape = pick.shape(min_dims, max_dims)
        arrays = [Input(shape), np.ones(shape, np.float32), Input(shape)][: pick.int(1, 3)]
        return args(arrays, **({"axis": pick.axis(shape or (1,))} if axis else {}))

    return draw


ROWS = [
    Row(np.stack, alike(0, axis=True), complex=True),
    Row(np.concatenate, alike(1, axis=True), complex=True),
    Row(np.hstack, alike(0)),
    Row(np.vstack, alike(0)),
    Row(np.column_stack, alike(0, 2)),
    Row(np.split, one_array(1, min_side=3, indices_or_sections=[1, 2], axis=-1)),
    Row(np.array_split, one_array(1, min_side=3, indices_or_sections=2)),
]
