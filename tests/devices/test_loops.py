"""Loops under `tape.function` on a device: unrolled there, or rolled on the host beside it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape.compiler.loops.trace import rolling
from tests.compiler.loops.reports import is_rolled, loops_of

pytestmark = pytest.mark.filterwarnings("error")

X, RATE = np.array([0.5, 1.0, 2.0]), 0.99


def decay(x, steps):
    for _ in range(steps):
        x = x * RATE
    return x.sum()


def test_a_loop_on_a_device_is_unrolled_there(gpu):
    slope, x = tape.function(tape.grad(decay)), tape.tensor(X, device=gpu)
    assert slope(x, 20).device == gpu
    assert_allclose(slope(x, 20).numpy(), RATE**20)
    assert "unrolled, because it works on a device" in loops_of(slope, x, 20)[0]


def test_one_that_is_too_long_to_unroll_runs_eagerly_there(gpu, monkeypatch):
    monkeypatch.setattr(rolling, "MOST_OPS", 50)
    with pytest.warns(match="too long to unroll.*it works on a device"):
        slope = tape.function(tape.grad(decay))(tape.tensor(X, device=gpu), 100)
    assert slope.device == gpu
    assert_allclose(slope.numpy(), RATE**100)


def test_a_loop_that_is_moved_to_the_host_is_rolled(gpu):
    def f(x):
        return decay((x * x).to("cpu"), 1000).to(gpu) + x.sum()

    slope, x = tape.function(tape.grad(f)), tape.tensor(X, device=gpu)
    for _ in range(2):
        assert_allclose(slope(x).numpy(), 2 * X * RATE**1000 + 1, rtol=1e-12)
    assert slope(x).device == gpu and is_rolled(slope, x)


def test_iterate_runs_a_compiled_step_on_the_device(gpu):
    step = tape.function(lambda i, x: x * RATE)
    slope = tape.grad(lambda x: tape.iterate(step, x, 12).sum())(tape.tensor(X, device=gpu))
    assert slope.device == gpu
    assert_allclose(slope.numpy(), RATE**12)
