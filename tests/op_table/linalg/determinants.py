import numpy as np

from tests.op_table.rows import Row, args, squares

ROWS = [
    Row(np.linalg.det, lambda pick: args(squares(pick, None)), complex=True),
    Row(np.linalg.slogdet, lambda pick: args(squares(pick)), complex=True),
]
