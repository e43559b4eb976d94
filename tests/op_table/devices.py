"""Moves to a device that a third party might write, and back."""

import numpy as np

import tape
from tests.op_table.rows import Row, one_array


class Warehouse:
    name = "warehouse"
    from_host = to_host = staticmethod(np.array)

    def kernel(self, name, reference):
        return reference


WAREHOUSE = Warehouse()


def round_trip(x):
    tape.register_backend(WAREHOUSE)
    return x.to(WAREHOUSE).to(x.device)


ROWS = [Row(round_trip, one_array(1), complex=True, reference=lambda x: x.copy("K"))]
