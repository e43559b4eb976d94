"""Compiled backward passes flush float32's subnormals, and nothing else does. Note [Subnormals]."""

import platform

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape

FLUSHES = platform.machine() == "x86_64"


def is_subnormal(x):
    return (x != 0) & (abs(x) < np.finfo(x.dtype).tiny)


def mode_is_usual():
    return np.float32(1e-30) * np.float32(1e-10) > 0


def near_the_edge(dtype, size):
    """Normal numbers, of which about half become subnormal when they are scaled by 2 ** -20."""
    return np.finfo(dtype).tiny * np.geomspace(4, 2**40, size, dtype=dtype)


def scaled(x):
    return np.tanh(x * 2.0**-10) * 2.0**-10


def product(x):
    return x.reshape(-1, 16) @ np.diag(np.full(16, 2.0**-20, x.dtype))


def rolled(x):
    for _ in range(640):
        x = x * 2.0 ** (-1 / 32)
    return x


def rolled_with_callback(x):
    for _ in range(640):
        x = np.fft.ifft(np.fft.fft(x.reshape(-1, 1))).real.reshape(-1) * 2.0 ** (-1 / 32)
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("f", "size"), [(scaled, 64), (scaled, 1 << 19), (product, 1024), (rolled, 64)]
)
def test_a_vanishing_gradient_is_flushed_in_single_precision_only(f, size, dtype):
    x, seed = np.ones(size, dtype), near_the_edge(dtype, size)
    compiled = tape.function(tape.grad(lambda x, seed: np.sum(f(x).ravel() * seed)))
    gradient, expected = compiled(x, seed), seed * 2.0**-20
    assert mode_is_usual()
    tiny, flushes = np.finfo(dtype).tiny, FLUSHES and dtype is np.float32
    assert is_subnormal(gradient).any() != flushes
    assert_allclose(gradient, expected, 1e-4, tiny * (1.01 if flushes else 1e-4))


@pytest.mark.parametrize("f", [scaled, product, rolled])
def test_a_functions_own_values_are_never_flushed(f):
    def loss(x):
        return np.sum(np.log(f(x)))

    x = near_the_edge(np.float32, 64) * 2**8
    assert is_subnormal(f(x)).any()
    assert_allclose(tape.function(tape.value_and_grad(loss))(x)[0], loss(x), 1e-5)


def test_the_mode_is_restored_when_a_check_fails_after_a_flushed_kernel():
    def step(x):
        gradient = tape.grad(lambda x: np.sum(np.sin(x)))(x)
        return gradient if gradient[0] > 0 else -gradient

    compiled = tape.function(step)
    for x in np.zeros(64, np.float32), np.full(64, np.pi, np.float32):
        assert_array_equal(compiled(x), 1)
        assert mode_is_usual()


def test_python_that_a_rolled_backward_pass_calls_has_the_usual_mode(monkeypatch):
    from tape.compiler.loops.runtime.kernels import BoundKernel

    seen, call_back = [], BoundKernel._call_back

    def spy(self, number):
        seen.append(mode_is_usual())
        call_back(self, number)

    monkeypatch.setattr(BoundKernel, "_call_back", spy)
    compiled = tape.function(tape.grad(lambda x: np.sum(rolled_with_callback(x))))
    assert_allclose(compiled(np.ones(4, np.float32)), 2.0**-20, 1e-3)
    assert len(seen) > 2000
    assert all(seen)
