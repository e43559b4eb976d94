import numpy as np

from tape.ops.implicit import LinearMap, apply_map, valid_to_order
from tests.op_table.rows import Input, Row, args, one_array

RUNNING_SUM = LinearMap(np.cumsum, lambda x: np.cumsum(x[::-1])[::-1])

ROWS = [
    Row(lambda x: x + valid_to_order(x, order=2), one_array(), name="valid_to_order"),
    Row(
        lambda x: apply_map(x, linear_map=RUNNING_SUM),
        lambda pick: args(Input((3,))),
        name="apply_map",
        reference=lambda x: np.cumsum(x),
    ),
]
