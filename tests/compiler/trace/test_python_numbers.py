"""Traced Python numbers compute as Python's do."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape

OF_THE_COUNTER = {
    "shift": lambda i: 1 / (1 << i),
    "power of two": lambda i: 2**i,
    "negative power": lambda i: 2 ** (3 - i),
    "power of the counter": lambda i: i**12,
    "alternating sign": lambda i: (-1) ** i,
    "product": lambda i: i * 10**9 * 10**9,
    "product of counters": lambda i: (i + 1) * (i + 2) * 10**16,
    "sum": lambda i: (2**63 - 30) + i,
    "difference": lambda i: abs(-(2**63 - 30) - i),
    "hash": lambda i: (i * 6364136223846793005 + 1442695040888963407) % 2**64 >> 33,
    "modular power": lambda i: pow(i, 40, 97),
    "bits": lambda i: (i & 5 | 8) ^ ~i >> 1,
    "bit length": lambda i: i.bit_length(),
    "long shift": lambda i: -i >> 100,
    "quotient": lambda i: (2**53 + 1 + 2 * i) / 3,
    "division by zero": lambda i: 1 / (i - 2),
    "floor division by zero": lambda i: divmod(7, i - 2)[0],
    "remainder by zero": lambda i: 7.5 % (i - 2),
    "zero to a negative power": lambda i: (i - 2) ** -1,
    "negative shift": lambda i: 1 << (2 - i),
    "comparison with a float": lambda i: int(2**53 + i > 2.0**53),
    "comparison with a huge int": lambda i: int(i < 2**70),
    "weak result": lambda i: np.ones(1, "f4") * (i & 1) * (1 << i % 3),
}


def outcome(f, *args):
    try:
        result = f(*args)
    except (ArithmeticError, TypeError, ValueError) as error:
        return type(error)
    return repr(result)


@pytest.mark.filterwarnings("ignore:tape.function runs")
@pytest.mark.parametrize("name", OF_THE_COUNTER)
def test_the_counter_is_a_python_int(name):
    f = OF_THE_COUNTER[name]
    step = tape.function(lambda i, state: f(i))._with_counter
    for i in (0, 1, 2, 3, 5, 29, 30, 31, 62, 63, 64, 69):
        assert outcome(step, i, None) == outcome(f, i), i


WITH_NARROW_INTEGERS = {
    "sum": lambda i, x: x + i,
    "product of scalars": lambda i, x: np.int8(3) * (i // 9) + np.int8(0) * i,
    "quotient": lambda i, x: x / i,
    "maximum": lambda i, x: np.maximum(x, i),
    "angle": lambda i, x: np.arctan2(x, i) > 0.1,
    "clip": lambda i, x: np.clip(x, -i, i),
    "less": lambda i, x: x < i,
    "equal": lambda i, x: i == x,
    "unsigned difference": lambda i, x: x.astype("u8") + (5 - i),
    "unsigned comparison": lambda i, x: x.astype("u8") > 5 - i,
    "power of a mask": lambda i, x: (x > 1) ** i,
}


@pytest.mark.parametrize("name", WITH_NARROW_INTEGERS)
def test_the_counter_does_not_wrap_around_in_a_narrow_dtype(name):
    f, x = WITH_NARROW_INTEGERS[name], np.array([1, 3], "i1")
    step = tape.function(f)._with_counter
    for i in (1, 2, 259, 3):
        assert outcome(step, i, x) == outcome(f, i, x), i


def test_a_geometric_series_by_shifts():
    assert_allclose(tape.iterate(tape.function(lambda i, x: x + 1 / (1 << i)), 0.0, 70), 2)


def test_ordinary_arithmetic_on_the_counter_needs_one_trace():
    traces = []

    def step(i, x):
        traces.append(None)
        return x + (-1) ** i / (2 * i + 1) + (i**2 + i * 10**9) % 7 + 2 ** -(i + 1)

    expected = tape.iterate(step, 0.0, 50)
    traces.clear()
    assert_allclose(tape.iterate(tape.function(step), 0.0, 50), expected, rtol=1e-14)
    assert len(traces) <= 2


@pytest.mark.filterwarnings("ignore:tape.function runs")
@pytest.mark.parametrize("name", ["truediv", "floordiv", "mod", "pow", "lshift"])
def test_floats_raise_and_turn_complex_as_pythons_do(name):
    f = getattr(operator, name)
    for x, y in itertools.product([-4.0, 0.0, 2.0**600, np.inf], [-1.0, 0.0, 0.5, 2.0]):
        compiled = tape.function(lambda x, y: f(x, y))
        outcome(compiled, 1.0, 1.0)
        assert outcome(compiled, x, y) == outcome(f, x, y), (x, y)
