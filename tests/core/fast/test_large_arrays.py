"""Large arrays take other kernels and other paths through backward than the op table's do."""

import itertools
import math

import numpy as np
import pytest
import scipy.linalg

import tape
from tape.backends.host import elementwise, fused_loops, reductions
from tape.backends.host.memory import LARGE, Pool
from tape.scipy.linalg import solve_triangular
from tape.testing import check_gradients

rng = np.random.default_rng(0)


@pytest.fixture(params=[LARGE, math.inf], ids=["fused_loops", "ufuncs"])
def each_path(request, monkeypatch):
    """Every large array takes a fused loop, or none does."""
    monkeypatch.setattr(fused_loops, "MIN_SIZE", request.param)
    forget_plans()
    yield
    forget_plans()


def forget_plans():
    fused_loops.for_layouts.cache_clear()
    elementwise._strategies.cache_clear()
    reductions._strategy.cache_clear()


def stencil(u, c):
    for _ in range(3):
        new = np.zeros_like(u)
        mid = u[1:-1, 1:-1]
        new[1:-1, 1:-1] = 2.0 * mid - c[1:-1, 1:-1] * (u[2:, 1:-1] - u[1:-1, :-2] - 4.0 * mid)
        u = new
    return u * u


def updates(x, y):
    z = x - y
    z -= np.sin(z)
    z[::2] *= -y[::2]
    z.T[0] = x.T[1]
    return -(z * z) - z, -np.maximum(z, 0.0).mean(0)


PROGRAMS = {
    "signs": (lambda x, y: -(x - y) - (y - x * x) * (1 - x), (100, 100), (100, 100)),
    "rows": (lambda x, y: (x * y + y).sum(1) - (y - x).sum(2)[:, :10], (3, 1024, 10), (3, 1, 10)),
    "columns": (lambda x, y: ((x - y) ** 2).sum(-1), (90, 1, 3), (1, 90, 3)),
    "softmax": (lambda x, y: np.exp(x - x.max(-1, keepdims=True)) / y**2, (200, 60), (200, 1)),
    "stack times matrix": (
        lambda x, y: np.tanh(x @ y).swapaxes(0, 1).reshape(-1),
        (8, 40, 30),
        (30, 30),
    ),
    "stacks": (lambda x, y: x @ y.mT, (2, 3, 40, 50), (2, 3, 30, 50)),
    "tall": (lambda x, y: np.sin(x @ y), (9000, 5), (5,)),
    "selections": (lambda x, y: np.where(x > 0, -x * y, y)[x < 1] - 1, (100, 100), (100,)),
    "powers": (lambda x, y: x**3 + y**-2 - x**-1.0 * y**7 + x**12, (100, 100), (100, 100)),
    "rows by index": (lambda x, y: x[np.arange(4000).reshape(2, -1) % 37 - 20] * y, (40, 3), (3,)),
    "stencil": (stencil, (100, 100), (100, 100)),
    "updates": (updates, (150, 120), (150, 120)),
}


@pytest.mark.usefixtures("each_path")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_derivatives(name, order):
    f, *shapes = PROGRAMS[name]
    arrays = [
        np.asarray(rng.choice([-1, 1], s) * rng.uniform(0.5, 0.9, s), order=order) for s in shapes
    ]
    ours, expected = tape.vjp(f, *arrays)[0], f(*arrays)
    for got, wanted in zip(
        *((r if type(r) is tuple else [r]) for r in (ours, expected)), strict=True
    ):
        np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-10, strict=True)
        assert got.strides == wanted.strides
    check_gradients(f, *arrays, order=1 + (order == "C"))


@pytest.mark.usefixtures("each_path")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, bool])
@pytest.mark.parametrize("other", [2, 0.5, True, np.float64(2), 1j, np.ones(100, np.float32)])
def test_promotion_is_numpys(dtype, other):
    for x in (np.ones(100, dtype), np.ones((100, 100), dtype)):
        for f in (np.multiply, np.maximum, np.power, lambda a, b: b / a, lambda a, b: a * b):
            np.testing.assert_array_equal(
                f(tape.tensor(x), other).numpy(), f(x, other), strict=True
            )


@pytest.mark.parametrize("dtype", [float, complex])
def test_blocked_cholesky_and_substitution(dtype):
    def f(a, b):
        low = np.linalg.cholesky(a)
        return low, solve_triangular(low, b, lower=True), solve_triangular(low, b[:, 0], "C", True)

    b = rng.standard_normal((270, 90)) * (1 + 0.5j if dtype is complex else 1)
    a = b @ np.conj(b[::-1]).T * 0.01 + 9 * np.eye(270)
    low, x, _ = f(a, b)
    np.testing.assert_allclose(x, scipy.linalg.solve_triangular(low, b, lower=True), atol=1e-12)
    check_gradients(f, a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lower", [True, False])
def test_substitution_in_every_layout(dtype, lower):
    a = rng.uniform(-1, 1, (260, 260)).astype(dtype)
    b = rng.standard_normal((260, 260)).astype(dtype)
    views = [lambda x: x[:130, :130], lambda x: x.T[1:131, :130], lambda x: x[::2, ::-2]]
    for of_a, of_b in itertools.product(
        views, [*views, lambda x: x[:130, :1], lambda x: x[0, ::2]]
    ):
        triangle = of_a(tape.tensor(a))
        triangle[np.diag_indices(130)] = 30
        expected = scipy.linalg.solve_triangular(triangle.numpy(), of_b(b), lower=lower)
        got = solve_triangular(triangle, of_b(tape.tensor(b)), lower=lower).numpy()
        np.testing.assert_allclose(got, expected, atol=30 * np.finfo(dtype).eps, strict=True)


def test_a_large_cholesky_reads_one_triangle_and_raises_as_numpy_does():
    a = rng.uniform(-1, 1, (150, 150)) + 30 * np.eye(150)
    for x in (a, a.T):
        got = np.linalg.cholesky(tape.tensor(x))
        np.testing.assert_allclose(got.numpy(), np.linalg.cholesky(x), atol=1e-14)
        assert got.flags.c_contiguous
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        np.linalg.cholesky(tape.tensor(a - 30 * np.eye(150)))


def test_the_pool_reuses_a_block_only_after_its_last_view_dies():
    pool, dtype = Pool(1 << 20), np.dtype(float)
    view = pool.lend((10000,), dtype, 80000)[1:][::2].T
    other = pool.lend((10000,), dtype, 80000)
    assert not np.may_share_memory(view, other)
    address = view.ctypes.data - 8
    del view
    assert pool.lend((9990,), dtype, 80000).ctypes.data == address


def test_a_loop_of_phases_with_different_sizes_comes_to_reuse_its_blocks():
    pool, dtype, blocks = Pool(1 << 24), np.dtype(np.uint8), []
    for size in [4 << 16, 3 << 16] * 4:
        blocks.append(pool.lend((size,), dtype, size).base)
    assert blocks[-1] is blocks[-3]
    assert blocks[-2] is blocks[-4]
    for size in list(range(1 << 16, 4 << 16, 1 << 13)) * 3:
        pool.lend((size,), dtype, size)
        assert pool.held_bytes <= 2 * pool.peak_bytes


def test_the_pool_is_bounded():
    pool = Pool(1 << 20)
    arrays = [pool.lend((1 << 17,), np.dtype(np.uint8), 1 << 17) for _ in range(20)]
    arrays.clear()
    assert (pool.lent_bytes, pool.idle_bytes) == (0, 1 << 20)
