"""Every row of the op table, with its gradient, is the same compiled as it is eagerly."""

import os
import random
import re

import numpy as np
import pytest

import tape
from tape.core.containers import nest
from tests.op_table import ROWS
from tests.op_table.rows import Picker
from tests.op_table.samples import Sample, assert_close, dtypes, inexact, is_array, waves

SEED = int(os.environ.get("SEED", 0))
TOGETHER = int(os.environ.get("TOGETHER", 12))  # rows in one function, to start the compiler less
COMMUNICATING = "distributed|all_reduce|all_gather|sendrecv"  # and so run eagerly
READING_FILES = "^(loadtxt|genfromtxt|fromfile|save|savez|savez_compressed|savetxt)$"


def groups(without):
    """Rows that are compiled together, each group with its seed."""
    rows = [row for row in ROWS if not re.search(f"{without}|{READING_FILES}", row.id)]
    starts = range(0, len(rows), TOGETHER)
    return [pytest.param(rows[k : k + TOGETHER], SEED + k, id=rows[k].id) for k in starts]


def results_and_gradients(row, sample, arrays):
    def f(*arrays):
        found = [y for y in nest.leaves(sample.call(row.f, *arrays)) if is_array(y)]
        return inexact(found), found

    ys, pullback, found = tape.vjp(f, *arrays, has_aux=True)
    return found, pullback(waves(ys))


def compare(rows, seed, place=np.asarray):
    """`place` puts an input where the rows are to run."""
    pick = Picker(random.Random(seed))
    kinds = [pick.choice(*dtypes(row)) for row in rows]
    samples = [Sample.draw(row, pick, dtype) for row, dtype in zip(rows, kinds, strict=True)]

    def run(inputs):
        return list(map(results_and_gradients, rows, samples, inputs))

    compiled, arrays = tape.function(run), [sample.arrays for sample in samples]
    compiled(nest.map_leaves(lambda x: place(np.asarray(x * x.dtype.type(0.999))), arrays))
    inputs = nest.map_leaves(place, arrays)
    for row, dtype, ours, eager in zip(rows, kinds, compiled(inputs), run(inputs), strict=True):
        for a, b in zip(nest.leaves(ours), nest.leaves(eager), strict=True):
            try:
                assert a.device == b.device
                assert_close(a, b, dtype)
            except AssertionError as error:
                error.add_note(f"in {row.id}")
                raise


@pytest.mark.parametrize(("rows", "seed"), groups(without=f"{COMMUNICATING}|broadcast$"))
def test_rows(rows, seed):
    compare(rows, seed)


@pytest.mark.parametrize(
    "row", [row for row in ROWS if re.search(READING_FILES, row.id)], ids=lambda row: row.id
)
def test_a_row_that_reads_a_file_runs_eagerly(row):
    with pytest.warns(RuntimeWarning, match="eagerly.*may give something else in each call"):
        compare([row], SEED)
