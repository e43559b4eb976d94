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


def back_by_the_rule(x):
    """In a round trip, a rule with the wrong sign would cancel itself."""
    tape.register_backend(WAREHOUSE)
    there, pullback = tape.vjp(lambda x: x.to(WAREHOUSE), x)
    return pullback(there)[0]


ROWS = [
    Row(round_trip, one_array(1), complex=True, reference=lambda x: x.copy("K")),
    Row(back_by_the_rule, one_array(1), reference=lambda x: x.copy(), same_layout=False),
]
