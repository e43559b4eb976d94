"""Fused loops must give NumPy's bits, layouts and errors, on any number of threads or with none."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tape
from tape.backends import fused_loops

FORMULAS = [
    np.add,
    np.divide,
    np.less,
    lambda x, y: (x - y) * 2 * x,
    lambda x, y: x * (1 - y * y) / -y,
    lambda x, y: np.where(x == y, 0, y),
    lambda x, y: np.where(abs(x) > 1, x, y * y),
]
TRANSCENDENTAL = [
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log1p, np.hypot),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
]
SHAPES = [(40000,), (9000, 3), (700, 47), (600, 48), (9, 3001), (2000, 3, 3), (5, 1, 70, 2, 65)]


def operand(rng, shape, dtype, whole):
    """Small whole numbers, on which no result depends on the loop, in a layout that is drawn."""
    if not whole:
        shape = [n if rng.random() < 0.7 else 1 for n in shape][rng.integers(2) :]
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, -1, 2], len(shape))
    outer = [shape[k] * abs(steps[k]) + rng.integers(2) for k in order]
    x = rng.integers(1, 4, outer).astype(dtype).transpose(np.argsort(order))
    x = x[(*[slice(None, None, step) for step in steps], ...)]
    return x[(*map(slice, shape), ...)]


def check_random_layouts(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        f, shape = FORMULAS[rng.integers(len(FORMULAS))], SHAPES[rng.integers(len(SHAPES))]
        dtype = rng.choice(list("fdD"))
        x, y = [operand(rng, shape, dtype, whole) for whole in rng.permutation([True, False])]
        got, expected = fused_loops.find(f, x, y)((x, y)), f(x, y)
        np.testing.assert_array_equal(got, expected, strict=True)
        if isinstance(f, np.ufunc):
            assert got.squeeze().strides == expected.squeeze().strides
        target = operand(rng, shape, dtype, whole=True)
        before = target.copy()
        fused_loops.accumulate(target, x, subtract=True)
        np.testing.assert_array_equal(target, before - x)
        fused_loops.assign(target, y)
        np.testing.assert_array_equal(target, np.broadcast_to(y, shape))


def check_random_sums(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape, dtype = SHAPES[rng.integers(len(SHAPES))], rng.choice(list("fd"))
        x, y = (
            operand(rng, shape, dtype, whole=True),
            operand(rng, shape, rng.choice(list("?f")), False),
        )
        axes = tuple([k for k in range(len(shape)) if rng.random() < 0.5])
        expected = (x * y).sum(axes, keepdims=True)
        got = fused_loops.find(np.multiply, x, y, onto=expected.shape)((x, y))
        np.testing.assert_array_equal(got, expected, strict=True)
        got = tape.tensor(x).sum(axes).numpy()
        np.testing.assert_array_equal(got, x.sum(axes), strict=True)
        assert got.squeeze().strides == np.array(x.sum(axes)).squeeze().strides
        x[...] = rng.standard_normal(x.shape) + rng.choice([-9, 9])
        x[tuple(rng.integers(shape, size=(4, len(shape))).T)] = rng.choice([np.nan, -np.inf, 0])
        for f in (np.max, np.min):
            np.testing.assert_array_equal(f(tape.tensor(x), axes).numpy(), f(x, axes), strict=True)


@pytest.mark.parametrize("seed", range(3))
def test_any_layout(seed):
    check_random_layouts(seed, 40)
    check_random_sums(seed, 40)


@pytest.mark.parametrize("dtype", "?fdD")
def test_transposed_operands_whose_rows_share_cache_sets(dtype):
    x = np.random.default_rng(0).integers(3, size=(3, 100, 256)).astype(dtype)
    for turned in (x.mT, x.mT[:, 1:, ::-1], x.mT[:, :250, :50]):
        target = np.ones(turned.shape, dtype)
        fused_loops.accumulate(target, turned, subtract=False)
        np.testing.assert_array_equal(target, np.ones_like(target) + turned)
        if dtype in "fd":
            total = fused_loops.find(np.multiply, turned, target, onto=(3, 1, 1))((turned, target))
            np.testing.assert_array_equal(total, (turned * target).sum((1, 2), keepdims=True))


def test_a_long_sum_in_single_precision_is_accurate():
    for n in (60_000, 3_000_000):
        x = np.full(n, 0.1, np.float32)
        np.testing.assert_allclose(tape.tensor(x).sum().numpy(), n * float(x[0]), rtol=2e-6)


@pytest.mark.parametrize("dtype", "fd")
def test_every_ufunc_gives_numpys_bits_or_is_transcendental_and_within_4_ulp(dtype):
    x, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 20001)).astype(dtype)
    covered = set()
    for ufunc in {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nin <= 2}:
        operands = (x, y)[: ufunc.nin]
        if fused := fused_loops.find(ufunc, *operands):
            with np.errstate(invalid="ignore"):
                got, expected = fused(operands), ufunc(*operands)
                if ufunc in TRANSCENDENTAL:
                    exact = ufunc(*[x.astype(np.longdouble) for x in operands]).astype(dtype)
                    np.testing.assert_array_max_ulp(got, exact, 4)
                else:
                    assert got.tobytes() == expected.tobytes(), ufunc
            covered.add(ufunc)
    assert covered > {np.exp, np.log, np.tanh, np.sin, np.power, np.maximum, np.equal, np.sqrt}


def outcome(ufunc, operands):
    """The result as an array, and the errors that were reported."""
    errors = set()
    with np.errstate(all="call", under="ignore", call=lambda error, _: errors.add(error)):
        return np.asarray(ufunc(*operands)), errors


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("ufunc", TRANSCENDENTAL, ids=lambda ufunc: ufunc.__name__)
def test_special_arguments_give_numpys_values_and_errors_wherever_they_stand(ufunc, dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, 1, 2, 1000, info.max, np.inf, np.nan], dtype)
    for value in [*sizes, *-sizes]:
        for other in [value, 0.5][: ufunc.nin]:
            x = np.full(2 * fused_loops.MIN_SIZE + 5, value, dtype)
            operands = (x, other)[: ufunc.nin]
            expected, errors = outcome(ufunc, operands)
            for view in (slice(None), slice(None, None, -2)):
                got, ours = outcome(ufunc, (tape.tensor(x)[view], *operands[1:]))
                np.testing.assert_allclose(got[0], expected[0], 5 * info.eps, info.tiny)
                assert np.isnan(got[0]) or np.signbit(got[0]) == np.signbit(expected[0])
                np.testing.assert_array_equal(got, got[0])
                assert ours == errors, value


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("compiled", [False, True])
def test_vector_maths_keeps_bounds_and_whole_logarithms(dtype, compiled):
    def f(angles, tens, twos):
        return np.sin(angles), np.cos(angles), np.tanh(angles), np.log10(tens), np.log2(twos)

    near = np.linspace(-0.1, 0.1, 20001)[:, None] ** 3 + np.pi / 2 * np.arange(-9, 30)
    whole = np.arange(20000) % 10
    arguments = [tape.tensor(x, dtype) for x in (near, 10.0**whole, 2.0**whole)]
    f = tape.function(f) if compiled else f
    f(*arguments)
    *bounded, of_tens, of_twos = map(np.asarray, f(*arguments))
    assert [abs(y).max() for y in bounded] == [1, 1, 1]
    # An eager op runs NumPy's own loop, which with AVX-512 misses whole numbers by one ulp.
    np.testing.assert_array_equal(of_tens, whole if compiled else np.log10(arguments[1].numpy()))
    np.testing.assert_array_equal(of_twos, whole)


def test_a_warning_does_not_change_the_bits_that_recompute_compares():
    x = np.linspace(0, 9, 50_000)
    f = tape.recompute(lambda x: np.exp(np.log(x))[1:])
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        slopes = tape.grad(lambda x: f(x).sum())(x)
    np.testing.assert_allclose(slopes[1:], 1)


@pytest.mark.parametrize("at", [0, -1])
def test_errors_are_reported_as_numpy_does(at):
    x = np.ones(100_000, np.float32)
    x[at] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero encountered in log"):
        assert np.log(tape.tensor(x)).numpy()[at] == -np.inf
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError, match="invalid value"):
        np.sqrt(tape.tensor(x) - 1)
    with np.errstate(under="raise"), pytest.raises(FloatingPointError, match="underflow"):
        np.exp(tape.tensor(x) * 200 - 200)
    with pytest.raises(ValueError, match="broadcast"):
        tape.tensor(x) + x[1:]


def test_overlapping_and_unaligned_memory():
    expected = np.arange(50_000.0)
    x = tape.tensor(expected)
    for array in (x, expected):
        array[1:] = array[:-1]
        array[::-1] = array
    np.testing.assert_array_equal(x.numpy(), expected)
    unaligned = np.zeros(400_001, np.uint8)[1:].view(float)
    np.testing.assert_array_equal((x + unaligned).numpy(), expected)


def test_a_number_is_not_confused_with_an_equal_one():
    x = np.ones(50_000)
    with np.errstate(divide="ignore"):
        slopes = [tape.grad(lambda x: (x / zero).sum())(x * 1)[0] for zero in (0.0, -0.0)]  # noqa: B023
        assert [fused_loops.apply(np.divide, x, zero)[0] for zero in (0.0, -0.0)] == slopes
    assert slopes == [np.inf, -np.inf]


PROGRAM = """
import os
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from tests.backends import test_lines, test_products, test_fused_loops
from tests.core.fast import test_large_arrays as programs

if {native}:  # the threads also race to load the drivers
    # NumPy 2.1.0 starts each thread with the promotion rules of NumPy 1.
    promote = getattr(np, "_set_promotion_state", lambda state: None)
    with ThreadPoolExecutor(3, initializer=promote, initargs=["weak"]) as pool:
        list(pool.map(test_fused_loops.check_random_layouts, range(10, 13), [25] * 3))
    test_fused_loops.check_random_sums(10, 40)
    test_fused_loops.test_errors_are_reported_as_numpy_does(-1)
    if not (child := os.fork()):
        test_fused_loops.check_random_layouts(13, 10)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
else:
    assert test_fused_loops.fused_loops.find(np.exp, np.ones(100_000)) is None
    programs.test_values_and_derivatives("stencil", "F")
test_lines.check_random_lines(1, 10)
test_products.check_random_products(1, 2)
"""


@pytest.mark.parametrize(
    "setting", [{"OPENBLAS_NUM_THREADS": "2"}, {"CC": "false"}, {"TAPE_PLAIN_NUMPY": "1"}], ids=str
)
def test_with_threads_and_without_fused_loops(setting, tmp_path):
    setting = setting | {"TAPE_CACHE_DIR": str(tmp_path)}
    program = PROGRAM.format(native="OPENBLAS_NUM_THREADS" in setting)
    root = Path(__file__).parents[2]
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | setting, cwd=root, check=True, timeout=300
    )
