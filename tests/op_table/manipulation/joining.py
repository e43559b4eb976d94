import numpy as np

from tests.op_table.rows import Input, Picker, Row, args, one_array


def alike(min_dims, max_dims=3, axis=False):
    def draw(pick):
        shape = pick.shape(min_dims, max_dims)
        arrays = [Input(shape), np.ones(shape, np.float32), Input(shape)][: pick.int(1, 3)]
        return args(arrays, **({"axis": pick.axis(shape or (1,))} if axis else {}))

    return draw


def appended(pick):
    shape = pick.shape(1)
    return args(Input(shape), Input(shape), axis=pick.choice(None, pick.axis(shape)))


def blocks(pick):
    m, n, batch = pick.int(1, 3), pick.int(1, 3), pick.shape(0, 1)
    matrix = [[Input((*batch, m, n)), np.ones((*batch, m, 2))], [Input((*batch, 1, n + 2))]]
    bordered = [[Input((m, n)), Input((m, 1))], [Input((n,)), 1.0]]
    return args(pick.choice(matrix, bordered, [Input(()), 2, Input((n,))], Input((m, n))))


ROWS = [
    Row(np.stack, alike(0, axis=True), complex=True),
    Row(np.concatenate, alike(1, axis=True), complex=True),
    Row(np.hstack, alike(0)),
    Row(np.vstack, alike(0)),
    Row(np.dstack, alike(0)),
    Row(np.append, appended, complex=True),
    Row(np.block, blocks, complex=True),
    Row(np.unstack, one_array(1, min_side=1, axis=Picker.axis)),
    *(
        Row(f, one_array(rank, min_side=3, indices_or_sections=[1, 2]))
        for f, rank in ((np.hsplit, 1), (np.vsplit, 2), (np.dsplit, 3))
    ),
    Row(np.column_stack, alike(0, 2)),
    Row(np.split, one_array(1, min_side=3, indices_or_sections=[1, 2], axis=-1)),
    Row(np.array_split, one_array(1, min_side=3, indices_or_sections=2)),
]
