"""Long sums. Equal terms are the worst case, since all their rounding errors have one sign."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape

SUMS = {
    "all": ((1_000_000,), lambda x: x.sum()),
    "all, with gaps": ((20_000, 30), lambda x: x[:, 1:].sum()),
    "long rows": ((3, 400_000), lambda x: x.sum(1)),
    "narrow columns": ((100_000, 10), lambda x: x.sum(0)),
    "wide columns": ((1500, 1100), lambda x: x.sum(0)),
    "middle axis": ((2, 50_000, 10), lambda x: x.sum(1)),
    "outer axes": ((20_000, 6, 8), lambda x: x.sum((0, 2))),
    "few elements": ((2000, 6), lambda x: x.sum(0)),
    "mean": ((50_000, 20), lambda x: x.mean(0)),
    "dot": ((1_000_000,), lambda x: x @ np.ones(len(x), x.dtype)),
    "vector times matrix": ((50_000, 20), lambda x: np.ones(len(x), x.dtype) @ x),
    "in a tiled loop": ((50_000, 20), lambda x: (x * (abs(x).max(1, keepdims=True) > 0)).sum(0)),
}


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("name", SUMS)
def test_the_error_of_a_sum_does_not_grow_with_its_length(name, dtype):
    shape, f = SUMS[name]
    x = np.full(shape, 0.1 + 0.3j if dtype in "FD" else 0.1, dtype)
    expected = f(np.ones(shape)) * x.flat[0].item()
    got = tape.function(f)(x)
    assert got.dtype == dtype
    assert_allclose(got, expected, rtol=100 * np.finfo(dtype).eps)


def test_the_sum_in_a_gradient():
    rows = np.full((2_000_000, 10), 0.1, "f4")
    slope = tape.function(tape.grad(lambda w, a: ((w + a) * a).sum()))
    assert_allclose(slope(np.ones(10, "f4"), rows), 2e5, rtol=1e-4)


def test_each_term_counts_once():
    x = np.random.default_rng(0).integers(-9, 10, (3, 4001, 37)).astype(float)

    def sums(x):
        return x.sum(1), (x * x).sum((0, 1)), x.max(1), np.pad(x, 1)[1].sum(0), x.sum((1, 2))

    for got, expected in zip(tape.function(sums)(x), sums(x), strict=True):
        assert_array_equal(got, expected)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("dtype", "dD")
def test_a_compensated_sum_keeps_infinities(value, dtype):
    x = np.ones(20_000, dtype)
    x[700] = value
    total = tape.function(np.sum)(x)
    assert_array_equal([total.real, total.imag], [value, 0])
