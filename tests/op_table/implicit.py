from tape.ops.implicit import valid_to_order
from tests.op_table.rows import Row, one_array

ROWS = [Row(lambda x: x + valid_to_order(x, order=2), one_array(), name="valid_to_order")]
