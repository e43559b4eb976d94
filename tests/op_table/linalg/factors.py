import numpy as np

from tests.op_table.linalg.spectral import rectangles
from tests.op_table.rows import Row, args

ROWS = [
    Row(
        np.linalg.qr,
        lambda pick: args(rectangles(pick), pick.choice("complete", "raw", "reduced", "r")),
        complex=True,
        same_layout=False,
    ),
]
