"""`matmul` on large operands. Whole numbers make every order of sum exact."""

import numpy as np
import pytest

import tape
from tape.backends.host.products import matmul
from tests.backends.test_fused_loops import operand

SHAPES = [
    ((3, 1001, 10), (3, 10, 19)),
    ((3, 10, 2051), (3, 2051, 7)),
    ((2, 5, 33, 300), (5, 300, 25)),
    ((7, 1, 40, 30), (1, 3, 30, 50)),
    ((2000, 3, 3), (2000, 3, 1)),
    ((900, 1, 21), (900, 21, 20)),
    ((300, 50, 1), (300, 1, 49)),
    ((9001, 64), (64, 5)),
    ((5, 30001), (30001, 16)),
    ((20003,), (20003, 33)),
    ((700,), (3, 700, 300)),
    ((200, 1), (1, 200)),
    ((256, 10), (10, 512)),
    ((150, 130), (130, 101)),
    ((403, 397), (397, 211)),
    ((2, 1, 70, 130), (3, 130, 190)),
    ((17, 400), (400, 401)),
    ((701, 400), (400,)),
    ((1, 400), (400, 701)),
    ((140_001,), (140_001,)),
]


def check_random_products(seed, rounds):
    rng = np.random.default_rng(seed)
    for shapes in SHAPES * rounds:
        dtype = rng.choice(list("fd"))
        x, y = [operand(rng, shape, dtype, whole=True) for shape in shapes]
        got, expected = matmul(x, y), x @ y
        np.testing.assert_array_equal(got, expected, strict=True)
        assert got.squeeze().strides == expected.squeeze().strides


def test_any_layout():
    check_random_products(0, 8)


@pytest.mark.parametrize("dtype", "fd")
def test_every_width_of_tile(dtype):
    rng = np.random.default_rng(0)
    for n in range(1, 70):
        x, y = [operand(rng, shape, dtype, whole=True) for shape in [(200, 13, 15), (200, 15, n)]]
        np.testing.assert_array_equal(matmul(x, y), x @ y)


@pytest.mark.parametrize("shapes", [*SHAPES, ((9000,), (9000,)), ((9000, 4), (4,))], ids=str)
def test_gradients(shapes):
    rng = np.random.default_rng(0)
    x, y, dx, dy = [rng.integers(-9, 10, shape).astype(float) for shape in shapes * 2]
    product, pullback = tape.vjp(lambda x, y: -(x @ y), x, y)
    g = rng.integers(1, 10, np.shape(product)).astype(float)
    gx, gy = pullback(g)
    assert (gx.shape, gy.shape) == shapes
    # A product is linear in each factor, so a step of any length changes it by its derivative.
    assert np.vdot(gx, dx) == -np.vdot(g, dx @ y) != 0
    assert np.vdot(gy, dy) == -np.vdot(g, x @ dy) != 0


def test_errors_and_infinities_are_numpys():
    x, y = np.ones((50, 100, 10)), np.ones((50, 10, 10))
    x[-1, -1, 0] = np.inf
    expected = np.full(x.shape, 10.0)
    expected[-1, -1] = np.inf
    with np.errstate(invalid="ignore"):  # some BLAS kernels multiply the infinity by their padding
        np.testing.assert_array_equal((tape.tensor(x) @ y).numpy(), expected)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        tape.tensor(np.full_like(x, 1e200)) @ (1e200 * y)
    with pytest.raises(ValueError, match="broadcast"):
        tape.tensor(x) @ y[1:]


def test_unaligned_memory():
    x = np.zeros(400_001, np.uint8)[1:].view(float).reshape(50, 100, 10)
    x[...] = np.arange(10)
    np.testing.assert_array_equal(matmul(x, np.ones((50, 10, 10))), np.full(x.shape, 45.0))
