"""Compiled against eager, at points that take different ways. `PROGRAMS=2000` runs more."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tests.compiler.loops.random_programs import AliasWriter, N, Writer, program

SEED, PROGRAMS = int(os.environ.get("SEED", 0)), int(os.environ.get("PROGRAMS", 6))


@pytest.mark.usefixtures("short_loops_rolled")
@pytest.mark.filterwarnings("ignore:tape.function runs")
@pytest.mark.parametrize("seed", range(SEED, SEED + PROGRAMS))
@pytest.mark.parametrize("kind", [Writer, AliasWriter])
def test_random_program(seed, kind):
    f, source = program(seed, kind)
    compiled = tape.function(tape.value_and_grad(f))
    for x in np.random.default_rng(seed).uniform(-0.2, 1.2, (3, N)):
        value, gradient = compiled(x)
        assert_allclose(value, f(x.copy()), rtol=1e-9, err_msg=source)
        assert_allclose(gradient, tape.grad(f)(x), rtol=1e-7, atol=1e-9, err_msg=source)
