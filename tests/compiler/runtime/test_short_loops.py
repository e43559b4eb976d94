"""A short rolled loop runs with no Python, and hands over to Python whenever that is not enough."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape.compiler.loops.rolled import RolledLoop

TABLE = np.linspace(0.1, 0.9, 2000)


@pytest.fixture
def passes_in_python(monkeypatch):
    passes, running = [], RolledLoop.running
    monkeypatch.setattr(RolledLoop, "running", lambda loop: passes.append(0) or running(loop))
    return passes


def decay(a, forcing):
    s = a * np.ones(3)
    for x in forcing[::-2]:  # an operand with gaps
        s = np.sin(s) * a + x
    return s.sum()


def test_later_calls_run_no_pass_in_python(passes_in_python):
    compiled = tape.function(tape.value_and_grad(decay, (0, 1)))
    compiled(0.3, TABLE), compiled(0.3, TABLE)
    passes_in_python.clear()
    value, gradients = compiled(0.7, TABLE**2)
    assert not passes_in_python
    assert_allclose(value, decay(0.7, TABLE**2), rtol=1e-13)
    for ours, eager in zip(gradients, tape.grad(decay, (0, 1))(0.7, TABLE**2), strict=True):
        assert_allclose(ours, eager, rtol=1e-10, atol=1e-300)


def test_stacks_that_grow_large_in_a_later_call(passes_in_python):
    def power(base, limit):
        y, count = 1.0, 0.0
        while count < limit:
            y, count = y * base, count + 1
        return y

    slope = tape.function(tape.grad(power))
    for n in 1000.0, 2000.0, 3e6, 1000.0:
        passes_in_python.clear()
        assert_allclose(slope(1 + 1e-7, n), n * (1 + 1e-7) ** (n - 1), rtol=1e-8)
        assert n < 3e6 or passes_in_python


def test_a_gradient_that_is_first_in_doubt_in_a_later_call():
    def roots(a):
        total = 0.0
        for x in TABLE:
            total += np.where(x > a, np.sqrt(x - a), 0.0)
        return total

    slope = tape.function(tape.grad(roots))
    for a in 0.0, 0.5, 0.7, 0.0:
        with np.errstate(invalid="ignore"):
            assert_allclose(slope(a), -0.5 * np.sum((TABLE[a < TABLE] - a) ** -0.5), rtol=1e-10)


def test_a_check_that_fails_in_a_later_call():
    def lookups(scale):
        return sum(TABLE[int(x * scale)] * scale for x in TABLE)

    slope = tape.function(tape.grad(lookups))
    assert_allclose(slope(10.0), TABLE[(TABLE * 10).astype(int)].sum())
    with pytest.raises(IndexError):
        slope(3000.0)
    assert_allclose(slope(20.0), TABLE[(TABLE * 20).astype(int)].sum())
