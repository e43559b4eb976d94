"""Every row of the op table, with its gradient, is the same compiled as it is eagerly."""

import os
import random
import re

import numpy as np
import pytest

import tape
from tape.core import nest
from tests.op_table import ROWS
from tests.op_table.rows import Picker
from tests.test_op_table import Sample, assert_close, dtypes, is_array

SEED = int(os.environ.get("SEED", 0))
TOGETHER = int(os.environ.get("TOGETHER", 12))  # rows in one function, to start the compiler less

# These read values into Python or communicate, and so are run eagerly.
NOT_COMPILED = r"distributed|all_reduce|all_gather|broadcast$|sendrecv"
COMPILED = [row for row in ROWS if not re.search(NOT_COMPILED, row.id)]


def results_and_gradients(row, sample, arrays):
    def f(*arrays):
        found = [y for y in nest.leaves(sample.call(row.f, *arrays)) if is_array(y)]
        return [y for y in found if y.dtype.kind in "fc"], found

    y, pullback, found = tape.vjp(f, *arrays, has_aux=True)
    return found, pullback([np.cos(np.arange(part.size)).reshape(part.shape) for part in y])


@pytest.mark.parametrize("first", range(0, len(COMPILED), TOGETHER), ids=lambda k: COMPILED[k].id)
def test_rows(first):
    rows, pick = COMPILED[first : first + TOGETHER], Picker(random.Random(SEED + first))
    kinds = [pick.choice(*dtypes(row)) for row in rows]
    samples = [Sample.draw(row, pick, dtype) for row, dtype in zip(rows, kinds, strict=True)]

    def run(inputs):
        return list(map(results_and_gradients, rows, samples, inputs))

    compiled, inputs = tape.function(run), [sample.arrays for sample in samples]
    compiled(nest.map_leaves(lambda x: np.asarray(x * x.dtype.type(0.999)), inputs))
    for row, dtype, ours, eager in zip(rows, kinds, compiled(inputs), run(inputs), strict=True):
        for a, b in zip(nest.leaves(ours), nest.leaves(eager), strict=True):
            try:
                assert_close(a, b, dtype)
            except AssertionError as error:
                error.add_note(f"in {row.id}")
                raise
