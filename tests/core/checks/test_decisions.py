"""A bisection is pointed out, and ordinary branches on tracked values are not."""

import bisect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape

MODES = {
    "reverse": tape.grad,
    "forward": lambda f: lambda p: tape.jvp(f, (p,), (1.0,)),
    "second": tape.hessian,
}
in_every_mode = pytest.mark.parametrize("derivative", MODES.values(), ids=MODES)


def cubic(x, p):
    return x**3 + x - p


def bisection(is_below, high=lambda p: 3.0, tolerance=1e-4):
    def root(p):
        a, b = 0.0, high(p)
        while b - a > tolerance:
            middle = (a + b) / 2
            a, b = (middle, b) if is_below(a, middle, p) else (a, middle)
        return a

    return root


def vectorised(p):
    targets, low, high = p * np.array([0.5, 1.0, 2.0]), np.zeros(3), np.full(3, 3.0)
    for _ in range(30):
        middle = (low + high) / 2
        below = middle**3 + middle < targets
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.sum(low)


def golden_section(p):
    a, b, ratio = 0.0, 3.0, (5**0.5 - 1) / 2
    while b - a > 1e-4:
        c, d = b - ratio * (b - a), a + ratio * (b - a)
        a, b = (a, d) if np.cosh(c - p) < np.cosh(d - p) else (c, b)
    return a


def uneven_split(p):
    a, b = 0.0, 3.0
    for _ in range(50):
        x = a + 0.38 * (b - a)
        a, b = (x, b) if cubic(x, p) < 0 else (a, x)
    return a


SEARCHES = {
    "plain": bisection(lambda a, x, p: x**3 + x < p),
    "coarse": bisection(lambda a, x, p: cubic(x, p) < 0, tolerance=3e-4),
    "product": bisection(lambda a, x, p: cubic(a, p) * cubic(x, p) > 0, tolerance=1e-6),
    "signs": bisection(lambda a, x, p: np.sign(cubic(x, p)) == np.sign(cubic(a, p))),
    "tracked bracket": bisection(lambda a, x, p: x**3 + x < p, high=lambda p: 1 + p),
    "vectorised": vectorised,
    "golden section": golden_section,
    "uneven": uneven_split,
}


@in_every_mode
@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
@pytest.mark.parametrize("p", [0.7, 2.0, 2.1])
def test_a_search_is_pointed_out(search, derivative, p):
    with pytest.warns(RuntimeWarning, match="find_root") as caught:
        derivative(lambda p: p * search(p))(p)
    assert {warning.filename for warning in caught} == {__file__}


def test_a_search_under_vmap_is_pointed_out():
    for f in tape.vmap(tape.grad(vectorised)), tape.jacobian(tape.vmap(vectorised)):
        with pytest.warns(RuntimeWarning, match="find_root"):
            f(np.array([1.3, 2.1]))


def friction(p):
    x, v = 1.0 + 0 * p, 0.0 * p
    for _ in range(1500):
        v = v - 0.2 * (p * x + 0.4 * v + (1e-3 if v > 0 else -1e-3))
        x = x + 0.2 * v
    return x


def ringing(p):
    x = p
    for _ in range(60):
        x = -0.2 * p * x if x > 0 else -0.5 * x
    return x


def safeguarded_newton(p):
    a, b, x = 0.0, 300.0, 150.0
    while abs(residual := cubic(x, p)) > 1e-13:
        a, b = (x, b) if residual < 0 else (a, x)
        x = x - residual / (3 * x * x + 1)
        x = x if a <= x <= b else (a + b) / 2
    return x


def fixed_point(p):
    x, last = 1.0, 0.0
    while abs(x - last) > 1e-12:
        x, last = (np.cos(x) * p / 3 if x > last else p / 3 * np.cos(x)), x
    return x


def thresholds(p):
    data = np.random.default_rng(0).standard_cauchy(3000)
    return sum(min(p * value, 1.0) for value in data if value > p)


def table_lookup(p):
    table = np.linspace(0, 3, 100_000).tolist()
    low, high = 0, len(table)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if table[middle] < p else (low, middle)
    return p - table[low]


def library_lookup(p):
    table = np.linspace(0, 3, 100_000).tolist()
    return p - table[bisect.bisect(table, p)]


@in_every_mode
@pytest.mark.parametrize(
    "f",
    [friction, ringing, safeguarded_newton, fixed_point, thresholds, table_lookup, library_lookup],
)
def test_ordinary_branches_are_quiet(f, derivative):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        derivative(f)(2.1)


def test_the_advice_gives_the_slope_in_silence():
    def solver(g, x0):
        return bisection(lambda a, x, p: g(x) < 0, tolerance=1e-12)(None)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        slope = tape.grad(lambda p: tape.find_root(cubic, 0.0, p, solver=solver))(2.0)
    assert_allclose(slope, 1 / 4)


def test_a_rule_may_not_differentiate_where_its_search_ended():
    """The minimum has the right slope by the envelope theorem, but its place has none."""

    @tape.custom_gradient
    def minimum(p):
        place = SEARCHES["tracked bracket"](p) + 0 * p
        return place**4 / 4 + place**2 / 2 - p * place, lambda dy: (-dy * place,)

    with pytest.raises(tape.NoGradientError, match="intermediate values"):
        tape.hessian(minimum)(2.1)
