"""The gradient of a gather stays accurate when an index repeats many times."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape

INDEX = np.arange(200_000) % 3
TENTH = np.float32(0.1)
MODES = {
    "eager": tape.grad,
    "compiled": lambda f: tape.function(tape.grad(f)),
    "compiled inside": lambda f: tape.grad(tape.function(f)),
    "mapped": lambda f: lambda w: tape.vmap(tape.grad(f))(np.stack([w, w]))[1],
    "jacobian": lambda f: lambda w: tape.jacobian(lambda w: f(w) * np.ones(2, "f"))(w)[1],
    "hvp": lambda f: lambda w: tape.hvp(f, (w,), (w,))[0],
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_a_float32_gradient_does_not_drift(mode, shape):
    found = MODES[mode](lambda w: np.sum(w[INDEX] ** 2 * TENTH) / 2)(np.ones(shape, np.float32))
    assert found.dtype == np.float32
    assert_allclose(found.T, np.broadcast_to(0.1 * np.bincount(INDEX), shape[::-1]), rtol=1e-6)
