"""Masked arrays, matrices, subclasses, records and objects with `__array__`, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tests.interop.idioms import check, table

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")

PREAMBLE = """
x = np.linspace(0.1, 1, 6)
gappy = np.ma.masked_greater(np.sin(5 * x), 0.9)
class Field(np.ndarray):
    def __new__(cls, values, step):
        self = np.asarray(values).view(cls)
        self.step = step
        return self
    def __array_finalize__(self, source): self.step = getattr(source, "step", 1.0)
    def integral(self): return self.sum() * self.step
class Doubling(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [a.view(np.ndarray) if isinstance(a, Doubling) else a for a in inputs]
        return 2 * getattr(ufunc, method)(*plain, **options)
class Lender:
    def __init__(self, values): self.values = values
    def __array__(self, dtype=None, copy=None): return self.values
"""

MASKED = table("""
    a = gappy * p - x ** p ; [a.sum(), a.mean(), a.std(), a.max(), a.prod()]
    (p * x + gappy).filled(p)
    np.sort(p * gappy).filled(0) * x + np.ma.vstack([gappy * p, gappy]).filled(0)
    (gappy / p + 1 / (gappy + p) + np.ma.sqrt(p * gappy) + (gappy * p) % 0.4).filled(0)
    a = (gappy * p).reshape(2, 3) ; (a.var(1) + a.min(1) + a.anom(1)[:, 0]).filled(0)
    np.ma.where(gappy > 0, p * gappy, p * p).filled(0) + np.ma.median(gappy * p)
    a = gappy * p ; a += p ; a /= p * p ; a[2:4] = p * x[:2] ; a.filled(0)
    (np.exp(p * gappy) ** p).clip(0.5, 2).T.ravel().filled(0)
    np.ma.log(p * gappy).compressed()
    np.ma.masked_less(p * x, 0.5).cumsum().filled(0)
    np.ma.array(p * x, mask=[0, 1, 0, 0, 1, 0]).reshape(2, 3).mean(0).filled(0)
    np.ma.average(gappy, weights=x ** p) + np.ma.dot(gappy, p * x)
    a = gappy * p ; a[0] = np.ma.masked ; a[1] = p ; np.ma.concatenate([a, gappy]).sum()
""")
MATRICES = table("""
    a = np.matrix([[p, 1], [0.5, 2]]) ; a * a.T * a.I + a ** 3
    a = np.asmatrix(np.outer(p * x, x)) ; a[0] * a[:, 1] + a.sum(0).A1[2]
    np.bmat([[np.asmatrix(p * np.eye(2)), np.ones((2, 1))]]).H * np.ones((2, 2))
""")
SUBCLASSES = table("""
    np.exp(Field(p * x, 0.5))[1:].integral()
    (Field(x, p) * p).integral()
    a = Field(np.ones(6), 0.5).copy() ; a[2] = p ; a *= p ; a.integral() * isinstance(a, Field)
    (p * x).view(Doubling) + x
    np.asarray(Lender(p * x)) + p * np.array(Lender(x))
""")
RECORDS = table("""
    r = np.zeros(6, [("m", float), ("n", int)]) ; r["m"] = p * x ; r[1:]["m"] + r["n"][1:]
    r = np.rec.fromarrays([p * x, x], names="a,b") ; r.a * r.b + r[2].a
    r = np.rec.fromrecords([(p, 1.0), (2.0, p)], names="a,b") ; r.a * r.b
    r = np.rec.array([(p, 1), (2.0, 3)], [("a", float), ("n", int)]) ; r.a * r.n
    r = np.array([(p, 1.0), (2.0, p)], [("a", float), ("b", float)]) ; r["a"] - 3 * r[0]["a"]
""")


@pytest.mark.parametrize("line", MASKED + MATRICES + SUBCLASSES + RECORDS)
def test_idiom(install, line):
    check(install, PREAMBLE, line)


def test_a_gradient_in_a_masked_array_has_its_mask():
    a = np.ma.array([1.0, 2.0, 3.0], mask=[False, True, False])
    slope = tape.grad(lambda a: (a**2).sum())(a)
    assert_allclose(slope.filled(-1), [2, -1, 6])


def test_compiled_code_finds_no_numbers_in_a_subclass_that_holds_a_tracked_value():
    class Field(np.ndarray):
        pass

    with pytest.raises(tape.GradientLostError):
        tape.grad(lambda x: np.asarray(x.view(Field), float).sum())(np.ones(3))
