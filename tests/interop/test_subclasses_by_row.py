"""Each NumPy function of the op table, on other kinds of array: NumPy's result, or an error."""

import random
import warnings

import numpy as np
import pytest

import tape
from tests.op_table import ROWS
from tests.op_table.rows import Picker
from tests.op_table.samples import Sample


def masked(x, data):
    return np.ma.array(np.ones(x.shape), mask=np.arange(x.size).reshape(x.shape) % 3 == 1) * data


def matrix(x, data):
    return np.multiply(np.ones(x.shape).view(np.matrix), data) if x.ndim == 2 else None


def outline(result):
    """The class, the mask and the visible values of each part."""
    if isinstance(result, tuple | list):
        return [part for item in result for part in outline(item)]
    value = result.numpy() if hasattr(type(result), "numpy") else result
    if np.ma.is_masked(value):
        return [("masked", value.mask, value.filled(0))]
    return [(isinstance(value, np.matrix), False, np.asarray(value))]


def differs(row, kind, seed):
    sample = Sample.draw(row, Picker(random.Random(seed)), np.float64)
    if not sample.arrays or (x := sample.arrays[0]).dtype.kind != "f" or not (x.ndim and x.size):
        return False
    rest = sample.arrays[1:]
    try:
        if (plain := kind(x, x)) is None:
            return False
        expected = outline(sample.call(row.f, plain, *[y.copy() for y in rest]))
    except Exception:  # NumPy refuses it
        return False
    try:
        with tape.Tape() as t:
            given = kind(x, t.watch(tape.tensor(x)))
            found = outline(sample.call(row.f, given, *[y.copy() for y in rest]))
    except Exception:  # which is loud
        return False
    return len(found) != len(expected) or not all(
        ours[0] == theirs[0]
        and np.array_equal(ours[1], theirs[1])
        and ours[2].shape == theirs[2].shape
        and (ours[2].dtype.kind not in "biufc" or np.allclose(ours[2], theirs[2], equal_nan=True))
        for ours, theirs in zip(found, expected, strict=True)
    )


@pytest.mark.parametrize("kind", [masked, matrix])
def test_no_function_gives_another_result_in_silence(kind):
    rows = [row for row in ROWS if str(getattr(row.f, "__module__", "")).startswith("numpy")]
    rows = [row for row in rows if "empty" not in row.id]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert [row.id for row in rows if any(differs(row, kind, seed) for seed in range(4))] == []
