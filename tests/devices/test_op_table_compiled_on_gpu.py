"""Rows of the op table, with their gradients, are the same compiled for a GPU as run eagerly on it.

Compiling twice is slow, so the stand-in takes one group in 16 unless it is asked for more.
"""

import pytest
from hypothesis import settings

import tape
from tests.compiler.test_op_table_compiled import COMMUNICATING, compare, groups
from tests.devices.conftest import ON_A_CARD

pytestmark = pytest.mark.filterwarnings("ignore:.*so it runs on the host")

TWO_DEVICES = "round_trip|back_by_the_rule"
STEP = 1 if ON_A_CARD or settings().max_examples > 20 else 16


@pytest.mark.parametrize(("rows", "seed"), groups(f"{COMMUNICATING}|{TWO_DEVICES}")[::STEP])
def test_rows(rows, seed, gpu):
    compare(rows, seed, lambda x: tape.tensor(x, device=gpu))
