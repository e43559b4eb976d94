"""Tracked values that adopted code writes into arrays which were made while nothing recorded."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape

MODEL = """
    WORK = np.zeros(3)
    def fill(out, x): out[:2] = x
    class Model:
        def __init__(self):
            self.u, self.v = np.arange(3.0), np.ones(3)
            self.head, self.pair = self.u[:2], (self.u, self.v)
            self.grid, self.z = np.ones((2, 3), order="F"), np.ones(2, complex)
            self.layers = [np.ones(2) for _ in range(300)]
        def step(self, x):
            {}
"""
STEPS = [
    "WORK[0] = x; WORK[1:] = [x * x, 2]; return WORK @ WORK",
    "fill(WORK, x * x); return WORK.sum()",
    "self.u[0] = x * x; return self.head.sum() + self.pair[0][0]",
    "self.head[1] = x; return (self.u**2).sum()",
    "self.u += x; self.u *= self.u; return self.head.sum()",
    "self.u[1:] *= x; self.u[0] += x; return self.u.prod()",
    "a = self.v; a -= x * x; return self.v.sum()",
    "a = np.linspace(0, 1, 3); b = a[::-1]; a *= x; a[0] = x; return b @ a",
    "self.grid[1][2] = x; self.grid.T[0] = x * x; return self.grid.prod()",
    "self.z.imag[0] = x; return abs(self.z).sum()",
    "self.layers[299] *= x; self.layers[5][0] = x; return self.layers[299] @ self.layers[5]",
    "np.multiply(self.u, x, out=self.u); np.add(self.u, x, self.v); return self.u @ self.v",
    "np.copyto(WORK, x); np.add.at(self.u, [0, 0], x); return WORK @ self.u",
    "self.v.fill(x); return self.v.prod()",
    "self.u *= x; self.u, self.v = self.v, self.u; self.u += self.v * x; return self.u.sum()",
    "for row in self.grid: row[0] = x * x\n            return self.grid.sum()",
]


@pytest.mark.parametrize("step", STEPS)
def test_a_write_keeps_the_gradient_and_leaves_the_state_as_a_plain_call_would(install, step):
    package = install(MODEL.format(step))
    plain, up, down, model = (package.Model() for _ in range(4))
    slope = (up.step(0.7 + 1e-6) - down.step(0.7 - 1e-6)) / 2e-6
    value, work = plain.step(0.7), package.WORK.copy()
    package.WORK[:] = 0
    arrays = {id(x) for x in (model.u, model.v, package.WORK)}
    tape.adopt(package)
    assert_allclose(tape.value_and_grad(model.step)(0.7), (value, slope), rtol=1e-7)
    assert {id(x) for x in (model.u, model.v, package.WORK)} == arrays
    assert_array_equal(package.WORK, work)
    for name, x in vars(model).items():
        assert_allclose(x, getattr(plain, name))
        assert not isinstance(x, tape.Tensor)


def test_the_user_s_own_names_for_the_array_see_the_gradient(install):
    tape.adopt(package := install(MODEL.format("self.u[0] = x * x")))
    model = package.Model()
    mine = model.u
    with tape.Tape() as t:
        x = t.watch(3.0)
        model.step(x)
        y = mine.sum()
    assert t.gradient([y, model.u], x) == 12
    model.step(1.0)
    assert type(model.u) is np.ndarray
    assert model.u is mine


def test_a_later_tape_takes_the_written_values_as_constants(install):
    tape.adopt(package := install(MODEL.format("self.v *= x; return self.v[0]")))
    model = package.Model()
    assert [tape.grad(model.step)(2.0) for _ in range(3)] == [1, 2, 4]


def test_an_error_leaves_the_array_with_its_values(install):
    tape.adopt(package := install(MODEL.format("self.u[0] = x; raise KeyError")))
    model = package.Model()
    with pytest.raises(KeyError):
        tape.grad(model.step)(5.0)
    assert_array_equal(model.u, [5, 1, 2])


def test_a_compiled_call_does_not_skip_the_write(install):
    tape.adopt(package := install(MODEL.format("self.v *= x; return self.v[0]")))
    model = package.Model()
    compiled = tape.function(tape.grad(model.step))
    with warnings.catch_warnings(action="ignore"):
        assert [compiled(2.0) for _ in range(4)] == [1, 2, 4, 8]
    assert_array_equal(model.v, [16] * 3)


def test_a_temporary_array_moves_in_compiled_code_and_under_vmap(install):
    tape.adopt(package := install(MODEL.format("a = self.v * 2; a[0] = x; a *= x; return a.sum()")))
    step = package.Model().step
    with warnings.catch_warnings(action="error"):
        assert tape.function(tape.grad(step))(3.0) == 10
    assert_allclose(tape.vmap(tape.grad(step))(np.arange(3.0)), [4, 6, 8])


def test_a_read_only_array_is_refused_as_in_numpy(install):
    tape.adopt(package := install(MODEL.format("self.u.flags.writeable = False; self.u[0] = x")))
    with pytest.raises(ValueError, match="read-only"):
        tape.grad(package.Model().step)(1.0)
