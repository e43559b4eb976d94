"""In a world of one. tests/distributed/test_distributed.py starts larger ones."""

import numpy as np

from tape import distributed
from tests.op_table.rows import Row, one_array


def row(f, reference, **options):
    return Row(f, one_array(1, **options), True, (), f.__name__, reference, same_layout=False)


ROWS = [
    row(distributed.all_reduce, np.copy),
    row(distributed.all_gather, lambda x: np.stack([x])),
    row(distributed.broadcast, np.copy),
    row(distributed.sendrecv, lambda x, dest, source: x.copy(), dest=0, source=0),
]
