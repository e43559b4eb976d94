"""Numba's functions in adopted code."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape

pytest.importorskip("numba")

SOURCE = """
    import math, numba
    from numba.extending import register_jitable
    @register_jitable
    def wave(x): return math.sin(x)
    @numba.njit
    def fill(out, k):
        for i in numba.prange(1, len(out)):
            out[i] = k * wave(out[i - 1]) + 1
    @numba.njit
    def total(k):
        out = np.zeros(400)
        fill(out, k)
        return out.sum()
    @numba.vectorize
    def ramp(x): return x * x if x > 0 else 0.0
    def f(k): return total(k) + ramp(k * np.array([-1.0, 2.0])).sum()
"""


def test_it_is_differentiated_from_its_source_and_still_compiles_afterwards(install):
    tape.adopt(package := install(SOURCE))
    found = tape.value_and_grad(package.f)(0.7), tape.value_and_grad(package.total)(0.7)
    assert not package.total.signatures
    compiled = tape.function(tape.value_and_grad(package.total))
    with warnings.catch_warnings(action="error"):
        assert_allclose(compiled(0.7), found[1])
    assert ": rolled" in compiled.explain(0.7)

    with tape.Tape():  # A call with constants goes to Numba, which must see the real code.
        value = package.total(0.7)
    assert package.total.signatures
    slope = (package.total(0.7 + 1e-6) - package.total(0.7 - 1e-6)) / 2e-6
    assert_allclose(found[1], (value, slope), rtol=1e-7)
    assert_allclose(np.subtract(*found), (4 * 0.7**2, 8 * 0.7))


def test_without_adopt_the_error_says_so(install):
    package = install(f"{SOURCE}\n    def g(k): return total(k)")
    with pytest.raises(tape.GradientLostError, match=rf"`total\(k\)`.*adopt\({package.__name__}\)"):
        tape.grad(package.g)(0.7)
