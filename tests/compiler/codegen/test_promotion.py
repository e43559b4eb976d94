"""Operators promote as ndarray's do, compiled and under `vmap`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape


@pytest.mark.parametrize("transform", [tape.function, lambda f: lambda x: tape.vmap(f)(x[None])[0]])
@pytest.mark.parametrize("exponent", [2, 2.0, 0.5, -1, 1, 0], ids=repr)
@pytest.mark.parametrize("dtype", "?befF")
def test_powers_take_ndarrays_shortcuts(dtype, exponent, transform):
    x = np.array([0, 1, 3] if dtype in "?b" else [-np.inf, -2, 3], dtype)
    if dtype in "?b" and exponent == -1:
        with pytest.raises(ValueError, match="negative"):
            transform(lambda x: x**exponent)(tape.tensor(x))
        return
    with np.errstate(all="ignore"):
        got, expected = transform(lambda x: x**exponent)(tape.tensor(x)).numpy(), x**exponent
    finite = slice(1, None) if dtype == "F" and exponent != 0.5 else slice(None)
    assert_allclose(got[finite], expected[finite], rtol=1e-6, strict=True)


def test_a_squared_mask_keeps_single_precision():
    assert tape.function(lambda x: x * (x > 0) ** 2)(np.ones(3, "f4")).dtype == "f4"
