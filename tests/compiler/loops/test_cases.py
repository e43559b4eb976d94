"""Each case, compiled, against the plain call and the eager tape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tests.compiler.loops.cases import ROLLED, UNROLLED, X
from tests.compiler.loops.reports import loops_of

POINTS = X, X[::-1] * 1.01
ALL = ROLLED | UNROLLED

pytestmark = [
    pytest.mark.filterwarnings("ignore:invalid value encountered"),
    pytest.mark.usefixtures("short_loops_rolled"),
]


@pytest.mark.parametrize("name", ALL)
def test_value_and_gradient(name):
    f = ALL[name]
    compiled = tape.function(tape.value_and_grad(f))
    for x in POINTS:
        value, gradient = compiled(x)
        assert_allclose(value, f(x.copy()), rtol=1e-10)
        assert_allclose(gradient, tape.grad(f)(x), rtol=1e-8, atol=1e-12, equal_nan=False)
    loops = loops_of(compiled, X)
    assert any(": rolled" in line for line in loops) == (name in ROLLED), loops
    assert name in UNROLLED or not any("unrolled" in line for line in loops), loops


DIRECTION = np.cos(np.arange(len(X)))
TRANSFORMS = {
    "jvp": lambda f: lambda x: tape.jvp(f, (x,), (DIRECTION,))[1],
    "hvp": lambda f: lambda x: tape.jvp(tape.grad(f), (x,), (DIRECTION,))[1],
    "twice in reverse": lambda f: tape.grad(lambda x: tape.grad(f)(x) @ DIRECTION),
}
EVERY_MODE = """
    break_continue_and_else swapped_buffers slices_that_grow ops_that_numpy_runs complex_numbers
    discarded_values_that_are_not_finite early_return
""".split()


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", EVERY_MODE)
def test_other_derivatives(name, transform):
    derivative = TRANSFORMS[transform](ROLLED[name])
    found = tape.function(derivative)(X)
    assert_allclose(found, derivative(X), rtol=1e-7, atol=1e-10, equal_nan=False)
