"""Type tests take the same branch for a Tensor as for the array or the number in its place."""

import collections.abc as abc
import functools
import json
import numbers

import numpy as np
import pytest
from numpy.polynomial import chebyshev, legendre, polynomial
from numpy.testing import assert_allclose

import tape
import tape.numpy as tnp

KINDS = [
    *(np.ndarray, np.generic, np.floating, np.float64, np.float32, np.integer, np.bool_),
    *(tnp.ndarray, tnp.floating, float, int, complex, list),
    *(numbers.Number, numbers.Complex, numbers.Real, numbers.Integral),
    *(abc.Sized, abc.Iterable, abc.Container, abc.Collection, abc.Sequence, abc.Hashable),
]
NAMES = "__len__ __iter__ __contains__ __index__ __round__ is_integer dot shape dtype mask".split()
FORMS = {
    "array": lambda x: x * 2,
    "0-d array": lambda x: x[0, ...],
    "element": lambda x: x[0],
    "single sum": lambda x: x.astype(np.float32).sum(),
    "complex": lambda x: x[0] * 1j,
    "integer": lambda x: x.argmax(),
    "boolean": lambda x: x[0] > 0,
}
WAYS = {
    "grad": lambda f, x: tape.grad(f)(x),
    "jvp": lambda f, x: tape.jvp(f, (x,), (x,)),
    "vmap": lambda f, x: tape.vmap(f)(np.stack([x, x])),
    "function": lambda f, x: tape.function(f)(x),
}


def answers(value):
    found = {kind: isinstance(value, kind) for kind in KINDS}
    found |= {name: hasattr(value, name) for name in NAMES}
    return found | {"isscalar": np.isscalar(value), "iterable": np.iterable(value)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("form", FORMS)
def test_every_type_test_gives_numpys_answer(way, form):
    x, expected = np.array([1.0, 2.0]), answers(FORMS[form](np.array([1.0, 2.0])))

    def f(x):
        value = FORMS[form](x)
        assert isinstance(value, tape.Tensor)
        assert answers(value) == expected
        return x.sum()

    WAYS[way](f, x)


def test_a_defensive_copy_is_made():
    def doubled(x):
        y = x.copy() if isinstance(x, np.ndarray) else x
        y *= 2
        return (x * y).sum()

    value, slope = tape.value_and_grad(doubled)(np.array([1.0, 2.0, 3.0]))
    assert value == 28
    assert_allclose(slope, [4, 8, 12])


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function])
def test_a_float_argument_is_a_float_without_a_length(wrap):
    assert wrap(tape.grad(lambda p: p if hasattr(p, "__len__") else p * p))(3.0) == 6
    assert wrap(tape.grad(lambda p: p * p if isinstance(p, float) else p))(3.0) == 6
    assert wrap(tape.grad(lambda p: p if getattr(p, "__iter__", None) else p * p))(3.0) == 6


@pytest.mark.parametrize("use", [len, iter, list, sum])
def test_a_scalar_is_no_empty_sequence(use):
    scalar = tape.tensor([1.0])[0]
    with pytest.raises(TypeError):
        hasattr(scalar, "__iter__") or use(scalar)


def test_single_dispatch_picks_the_arrays_function():
    scaled = functools.singledispatch(lambda x: x)
    scaled.register(np.ndarray, lambda x: 3 * x)
    assert_allclose(tape.grad(lambda x: scaled(x).sum())(np.ones(2)), [3, 3])


@pytest.mark.parametrize("evaluate", [polynomial.polyval, chebyshev.chebval, legendre.legval])
def test_numpys_own_polynomials_with_several_series(evaluate):
    c, x = np.arange(6.0).reshape(3, 2), np.array([0.5, 2.0])
    assert_allclose(tape.vjp(lambda x: evaluate(x, c), x)[0], evaluate(x, c), strict=True)


def test_other_libraries_still_convert_an_untracked_tensor():
    pd = pytest.importorskip("pandas")
    x = tape.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert pd.Series(x[0]).sum() == 3
    assert pd.DataFrame({"a": x[1]}).a.sum() == 7
    assert json.dumps(x[0, 0], default=float, indent=1) == "1.0"
    assert_allclose(np.ma.array(x, mask=np.eye(2)).sum(), 5)


def test_a_traced_float_has_no_attributes_of_arrays():
    def f(p):
        assert answers(p) == answers(3.0)
        return p * p

    assert tape.function(f)(3.0) == 9


def test_a_helper_for_other_libraries_tensors_keeps_the_gradient():
    def f(x):
        return np.sum((x.numpy() if hasattr(x, "numpy") else x) * x)

    assert_allclose(tape.grad(f)(np.ones(2)), [2, 2])
    assert hasattr(tape.tensor(np.ones(2)), "numpy")
