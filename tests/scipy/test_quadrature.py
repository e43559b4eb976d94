import math

import numpy as np
import pytest

import tape
from tape.scipy import integrate
from tests.checks import assert_close
from tests.scipy.table import check_row


def decay(t, p):
    return np.exp(-p[0] * t) * np.cos(p[1] * t)


def weighted(weight, wvar):
    return lambda i, p: i.quad(decay, 0, 2 * p[0], (p,), weight=weight, wvar=wvar(p))[0]


ROWS = {
    "limits": lambda i, p: i.quad(decay, p[0], p[1] ** 2, args=(p,))[0],
    "infinite": lambda i, p: i.quad(decay, p[1], np.inf, (p,), full_output=True)[0],
    "whole line": lambda i, p: i.quad(lambda t: 1 / (p[0] + (t - p[1]) ** 2), -np.inf, np.inf)[0],
    "slow tail": lambda i, p: i.quad(lambda t: t ** -p[0], 1, np.inf)[0],
    "power": lambda i, p: i.quad(lambda t: t ** (p[1] - 1) * np.cos(t), 0, p[0])[0],
    "moving singularity": lambda i, p: i.quad(lambda t: t / np.sqrt(p[0] - t), 0, p[0])[0],
    "disc": lambda i, p: i.quad(lambda t: np.sqrt(p[0] ** 2 - t * t), -p[0], p[0])[0],
    "moving jump": lambda i, p: i.quad(lambda t: t if t * t < p[0] else p[1], 0, 2, epsabs=1e-12)[
        0
    ],
    "moving kink": lambda i, p: i.quad(lambda t: np.maximum(np.exp(t) - 2 * p[0], 0), 0, 2)[0],
    "fixed jump": lambda i, p: i.quad(lambda t: p[1] * t * (t < 1), 0, p[0], points=[1])[0],
    "math": lambda i, p: i.quad(lambda t: math.sin(t) * p[0] ** t, 0, 1)[0],
    "complex": lambda i, p: i.quad(lambda t: np.exp(1j * p[0] * t), 0, p[1], complex_func=True)[0],
    "sin": weighted("sin", lambda p: 9 * p[1]),
    "cauchy": weighted("cauchy", lambda p: p[1]),
    "alg-loga": weighted("alg-loga", lambda p: (p[1] - 1, 0.5)),
    "quad_vec": lambda i, p: i.quad_vec(lambda t: np.sin(p * t), 0, p[0])[0],
    "fixed_quad": lambda i, p: i.fixed_quad(decay, p[1], p[0], (p,), n=3)[0],
    "dblquad": lambda i, p: i.dblquad(lambda y, x: decay(x * y, p), 0, p[0], 0, lambda x: p[1] * x)[
        0
    ],
    "tplquad": lambda i, p: i.tplquad(
        lambda z, y, x: x * y * y + z, 0, p[0], 0, lambda x: x, p[1], lambda x, y: x + 2 * y
    )[0],
    "nquad": lambda i, p: i.nquad(
        lambda x, y, c: x * c + y, [lambda y, c: (0, y * c), (1, p[0])], [p[1]]
    )[0],
}


@pytest.mark.parametrize("name", ROWS)
def test_row(name):
    check_row(lambda library, p: ROWS[name](library.integrate, p))


def test_the_nodes_suit_the_derivative_where_the_integrand_vanishes():
    slope = tape.grad(lambda p: integrate.quad(lambda t: p * np.sin(200 * t), 0, 1)[0])(0.0)
    assert_close(slope, (1 - np.cos(200)) / 200, rtol=1e-9)


def test_an_overflow_far_out_leaves_the_derivative_finite():
    def planck(p):
        with np.errstate(all="ignore"):
            return integrate.quad(lambda t: t**3 / (np.exp(p * t) - 1), 0, np.inf)[0]

    assert_close(tape.grad(planck)(1.0), -4 * np.pi**4 / 15, rtol=1e-8)


def test_a_limit_in_a_table_has_the_tables_slope_as_its_curvature():
    def area(p):
        return integrate.quad(lambda t: np.interp(t, [0, 1, 2], [0, 1, 5]), 0, p)[0]

    assert_close([tape.grad(area)(1.5), tape.hessian(area)(1.5)], [3, 4], rtol=1e-8)


def test_an_empty_range_has_a_slope():
    assert_close(tape.grad(lambda p: integrate.quad(np.cos, 1, p)[0])(1.0), np.cos(1))


def test_a_variable_in_one_branch_is_found():
    v = tape.Variable(2.0)
    with tape.Tape() as t:
        area = integrate.quad(lambda x: v * v if x > 0.75 else 0.0, 0, 1)[0]
    assert_close(t.gradient(area, v), 1, rtol=1e-8)


def test_a_double_integral_that_needs_a_rule_for_each_variable():
    def volume(p):
        options = [{"weight": "sin", "wvar": p}, {}]
        return integrate.nquad(lambda y, x: x, [(0, 1), (0, 2)], opts=options)[0]

    assert_close(tape.jvp(volume, (1.0,), (1.0,))[1], 2 * (np.sin(1) + np.cos(1) - 1), rtol=1e-8)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda p: integrate.quad(lambda t: p / t, 0, 1, full_output=True), "converge"),
        (lambda p: integrate.quad(lambda t: p / t, 1, np.inf, weight="cos", wvar=1), "weight"),
        (lambda p: integrate.quad(lambda t: np.searchsorted([0, 1], t * p) * 1.0, 0, 1), "jump"),
    ],
)
def test_what_cannot_be_differentiated_raises(f, message):
    with pytest.raises(tape.TapeError, match=message):
        tape.grad(lambda p: f(p)[0])(1.3)
