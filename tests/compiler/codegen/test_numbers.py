"""Compiled code computes what NumPy does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tests.compiler.common import X

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.5, -7.0, 1e-310, 1e308])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_nan_and_infinity_behave_as_in_numpy(dtype):
    unary = "negative abs sign sqrt exp log log1p expm1 tanh floor rint isfinite signbit square"
    binary = """add multiply divide maximum minimum fmax fmin power remainder floor_divide
        arctan2 hypot logaddexp copysign less not_equal"""

    def f(x, y):
        results = [getattr(np, name)(x) for name in unary.split()]
        results += [getattr(np, name)(x, y) for name in binary.split()]
        return [
            *results,
            x * 0,
            x - x,
            x / 4,
            x**0.5,
            x**-2,
            x**1.5,
            x**-0.5,
            x**0,
            x.max(1),
            y.min(0),
            x.sum(1),
        ]

    with np.errstate(all="ignore"):
        x, y = (a.astype(dtype) for a in np.meshgrid(SPECIAL, SPECIAL))
        for ours, theirs in zip(tape.function(f)(x, y), f(x, y), strict=True):
            tiny = np.finfo(dtype).tiny
            assert_allclose(ours, theirs, 8 * np.finfo(dtype).eps, tiny, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integers_wrap_and_divide_as_in_numpy(dtype):
    def f(x, y):
        return x + y, x * y, x // y, x % y, -x, abs(x), x > y, (x * y).sum(0), x.max(1), x / y

    limits = np.iinfo(dtype)
    x, y = np.meshgrid(*[np.array([limits.min, -1, 0, 3, 7, limits.max]).astype(dtype)] * 2)
    with np.errstate(all="ignore"):
        for ours, theirs in zip(tape.function(f)(x, y), f(x, y), strict=True):
            assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_exp_and_tanh_are_accurate_over_their_whole_range(dtype):
    limits = np.finfo(dtype)
    edge = -np.log(limits.smallest_subnormal) + 2
    x = np.r_[np.linspace(-edge, edge, 200_001), np.geomspace(limits.tiny, 30, 100_000)].astype(
        dtype
    )
    with np.errstate(all="ignore"):
        for f, ulps in [(np.exp, 1.5), (np.tanh, 3)]:
            ours, exact = tape.function(f)(x), f(x.astype(np.longdouble))
            finite = np.isfinite(exact.astype(dtype))
            assert_array_equal(np.isfinite(ours), finite)
            assert (abs(ours - exact) / np.spacing(abs(exact).astype(dtype)))[finite].max() <= ulps


def test_a_long_float32_sum_is_accurate():
    x = np.full(3_000_000, 0.1, np.float32)
    assert_allclose(tape.function(np.sum)(x), 3e6 * float(x[0]), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble, np.dtype(">f8")])
def test_dtypes_with_no_kernels_fall_back(dtype):
    def f(x):
        y = np.concatenate([x, np.roll(x, 1) * x])
        y[1:-1] = y[2:]
        return y.astype(float).sum() + y[3], y[::2]

    x = X.astype(dtype)
    for ours, theirs in zip(tape.function(f)(x), f(x), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_matrix_products_of_every_kind(dtype):
    sizes = [
        (7, 5, 9),
        (8, 32, 64),
        (200, 10, 10),
        (10, 700, 10),
        (20, 3000, 7),
        (203, 90, 75),
        (40, 33, 50),
        (150, 140, 130),
        (203, 201, 197),
    ]
    rng = np.random.default_rng(0)
    pairs = [(rng.random((2, m, k), dtype), rng.random((k, n), dtype)) for m, k, n in sizes]

    def f(pairs):
        return [
            (a[0] @ b, b.T @ a.mT, a[1, ::-1, ::2] @ b[::2], a @ b[:, 0], a[0].copy("F") @ b)
            for a, b in pairs
        ]

    for ours, theirs in zip(tape.function(f)(pairs), f(pairs), strict=True):
        for a, b in zip(ours, theirs, strict=True):
            assert_allclose(a, b, rtol=50 * np.finfo(dtype).eps, strict=True)


def test_a_complex_zero_is_false():
    assert not tape.function(lambda x: np.logical_and(x, 0j))(X).any()


@pytest.mark.parametrize(("dtype", "overflows"), [(np.complex64, 89.0), (np.complex128, 710.0)])
def test_the_complex_exponential(dtype, overflows):
    parts = [0.0, -0.0, 0.3, -2.0, 1.5, 81.0, overflows, np.inf, -np.inf, np.nan]
    z = np.array([complex(re, im) for re in parts for im in parts], dtype)
    compiled = tape.function(np.exp)
    assert "Fell back to NumPy: nothing" in compiled.explain(z)
    with np.errstate(all="ignore"):
        expected = np.exp(z)
    real = np.finfo(dtype).dtype
    assert_allclose(compiled(z).view(real), expected.view(real), rtol=10 * np.finfo(dtype).eps)
