"""Large running sums, rolls and scatters give NumPy's bits, layouts and errors."""

import numpy as np
import pytest

import tape
from tests.backends.test_fused_loops import SHAPES, operand


def check_random_lines(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape, dtype = SHAPES[rng.integers(len(SHAPES))], rng.choice(list("fd?D"))
        x = operand(rng, shape, dtype, whole=True)
        x[...] = rng.standard_normal(shape) * rng.integers(2, size=shape)
        axis, shift = int(rng.integers(len(shape))), int(rng.integers(-5000, 5000))
        for view in (lambda x: x, np.flip, lambda x: np.broadcast_to(x[:1], x.shape)):
            for f, arguments in [(np.cumsum, (axis,)), (np.roll, (shift, axis))]:
                got, expected = [f(view(a), *arguments) for a in (tape.tensor(x), x.copy("K"))]
                np.testing.assert_array_equal(got.numpy(), expected, strict=True)
                assert got.squeeze().strides == expected.squeeze().strides


def test_any_layout():
    check_random_lines(0, 60)


def test_a_running_sum_reports_overflow():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        np.cumsum(tape.tensor(np.full((300, 100), 1e307)), 1)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("row", [(1,), (3,), (4, 5)])
@pytest.mark.parametrize("errors", ["ignore", "warn"])
def test_rows_are_added_in_order(dtype, row, errors):
    rng = np.random.default_rng(0)
    index = rng.integers(-50, 50, (100, 90), np.int32)
    for shape in (index.shape + row, row, (*index.shape, *[1] * len(row))):
        value, expected = rng.standard_normal(shape).astype(dtype), np.ones((50, *row), dtype)
        x = tape.tensor(expected)
        with np.errstate(all=errors):
            for target in (x, expected):
                np.add.at(target, index, value)
            with pytest.raises(IndexError):
                np.add.at(x, index + 1, value)
        np.testing.assert_array_equal(x.numpy(), expected, strict=True)
