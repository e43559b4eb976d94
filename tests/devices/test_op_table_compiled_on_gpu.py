"""Rows of the op table, with their gradients, are the same compiled for a GPU as run eagerly on it.

Compiling twice is slow, so the stand-in takes one group in 16 unless it is asked for more.
"""

import random
import re

import numpy as np
import pytest
from hypothesis import settings

import tape
from tape.core import nest
from tests.devices.conftest import ON_A_CARD
from tests.op_table import ROWS
from tests.op_table.rows import Picker
from tests.test_op_table import Sample, assert_close, dtypes, inexact

pytestmark = pytest.mark.filterwarnings("ignore:.*so it runs on the host")

TOGETHER = 12
ELSEWHERE = "distributed|all_reduce|all_gather|sendrecv|round_trip|back_by_the_rule"
"""These talk to other processes, or use a second device."""
COMPILED = [row for row in ROWS if not re.search(ELSEWHERE, row.id)]
STEP = TOGETHER * (1 if ON_A_CARD or settings().max_examples > 20 else 16)


def observe(row, sample, arrays):
    ys, pullback = tape.vjp(lambda *xs: inexact(sample.call(row.f, *xs)), *arrays)
    return ys, pullback([np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype) for y in ys])


@pytest.mark.parametrize("first", range(0, len(COMPILED), STEP), ids=lambda k: COMPILED[k].id)
def test_rows(first, gpu):
    rows, pick = COMPILED[first : first + TOGETHER], Picker(random.Random(first))
    kinds = [pick.choice(*dtypes(row)) for row in rows]
    samples = [Sample.draw(row, pick, dtype) for row, dtype in zip(rows, kinds, strict=True)]
    inputs = [[tape.tensor(x, device=gpu) for x in sample.arrays] for sample in samples]

    def run(inputs):
        return list(map(observe, rows, samples, inputs))

    results = tape.function(run)(inputs)
    for row, dtype, ours, eager in zip(rows, kinds, results, run(inputs), strict=True):
        for a, b in zip(nest.leaves(ours), nest.leaves(eager), strict=True):
            assert getattr(a, "device", None) == getattr(b, "device", None), row.id
            try:
                assert_close(a, b, dtype)
            except AssertionError as error:
                error.add_note(f"in {row.id}")
                raise
