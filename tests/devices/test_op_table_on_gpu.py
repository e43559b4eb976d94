"""Every row of the op table on a GPU, against the host, which the table's own tests vouch for."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings

import tape
import tape.numpy as tnp
from tape.core.containers import nest
from tests.devices.conftest import ON_A_CARD
from tests.op_table import ROWS
from tests.op_table.rows import Picker
from tests.op_table.samples import Sample, assert_close, dtypes, inexact, waves
from tests.versions import require

pytestmark = pytest.mark.filterwarnings("ignore:.*so it runs on the host")


def observe(row, sample, device, deeply):
    """The arrays that a call and its derivatives give, and what else can be seen of it."""

    def f(*xs):
        return inexact(sample.call(row.f, *xs))

    def pull(*xs):
        ys, pullback = tape.vjp(f, *xs)
        return pullback(waves(ys))

    def place():
        return [tape.tensor(x, device=device) for x in sample.arrays]

    with tape.Tape() as t:
        xs = t.watch(place())
        results = nest.leaves(sample.call(row.f, *xs))
    tensors = [y for y in results if isinstance(y, tape.Tensor)]
    facts = [(tnp.isscalar(y), [np.shares_memory(y, x) for x in xs]) for y in tensors if y.size]
    if row.same_layout and "linalg" not in row.id:  # a stack of factors is always in C order
        facts += [(y.flags["C"], y.flags["F"]) for y in tensors if y.size > 1]
    derivatives = [*pull(*place()), *tape.jvp(f, place(), waves(xs))[1]]
    if deeply:
        derivatives += tape.jvp(pull, place(), waves(xs))[1]
        derivatives += tape.vjp(pull, *place())[1](tuple(waves(xs)))
        ys, pullback = tape.vjp(f, *place())
        if ys:
            seeds = [
                tape.tensor([w, 2 * w]).to(y.device) for w, y in zip(waves(ys), ys, strict=True)
            ]
            derivatives += tape.vmap(pullback)(seeds)
    assert {g.device for g in derivatives[: len(xs)]} <= {device}
    return [*results, *xs, *derivatives], facts


def has_arbitrary_signs(row):
    return re.search(r"\b(eigh|svd|null_space|orth)\b", row.id)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test_row(row, gpu):
    if ON_A_CARD and has_arbitrary_signs(row):
        pytest.skip("cuSOLVER chooses the signs of vectors for itself")
    if row.f is np.count_nonzero:
        require("numpy", "2.3.0", "a count is a Python int, which a GPU would have to wait for")
    compare(row, gpu)


@pytest.mark.parametrize("row", [*filter(has_arbitrary_signs, ROWS)], ids=lambda row: row.id)
def test_row_but_for_signs(row, gpu):
    def blind(*args, **kwargs):
        return [abs(y) ** 2 for y in inexact(row.f(*args, **kwargs))]

    compare(replace(row, f=blind, name=row.id), gpu)


def compare(row, gpu):
    for seed in range(max(settings().max_examples // 10, 1)):
        pick = Picker(random.Random(f"{row.id} {seed}"))
        dtype = pick.choice(*dtypes(row))
        sample, deeply = Sample.draw(row, pick, dtype), pick.int(0, 2) == 0
        expected, their_facts = observe(row, sample, "cpu", deeply)

        got, facts = observe(row, sample, gpu, deeply)
        assert facts == their_facts, sample
        for ours, theirs in zip(got, expected, strict=True):
            if isinstance(theirs, tape.Tensor | np.ndarray | np.generic):
                assert_close(ours, theirs, dtype)
            else:
                assert ours == theirs
