"""Formulas for the special functions that likelihoods use most. libm has a few others."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import Array
from tape.compiler.loops.lowering.formulas import (
    FORMULAS,
    Formula,
    NoFormula,
    formula,
    real_operands,
)

_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
"""B(2), B(4) and so on."""
_SHIFT = 16
"""From here on, the asymptotic series below have converged in double precision."""


def _real(name: str) -> Callable[[Formula], Formula]:
    """Registers a formula that is worked out in double precision, and rounded once."""

    def register(function: Formula) -> Formula:
        def rounded(*operands: Any, **attrs: Any) -> Array:
            given = real_operands(*operands)
            return function(*[x.astype(float) for x in given], **attrs).astype(given[0].dtype)

        FORMULAS[name] = rounded
        return function

    return register


FORMULAS |= {
    f"scipy_{name}": lambda x, name=name: getattr(np, name)(*real_operands(x))
    for name in ("expm1", "log1p", "exp2", "cbrt")
}


@_real("scipy_logit")
def logit(p: Array) -> Array:
    return np.where(abs(p - 0.5) < 0.2, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))


@_real("scipy_log_expit")
def log_expit(x: Array) -> Array:
    return -np.logaddexp(0, -x)


@_real("scipy_xlogy")
def xlogy(x: Array, y: Array) -> Array:
    return np.where((x == 0) & (y == y), 0, x * np.log(y))


@_real("scipy_xlog1py")
def xlog1py(x: Array, y: Array) -> Array:
    return np.where((x == 0) & (y == y), 0, x * np.log1p(y))


@_real("scipy_entr")
def entr(x: Array) -> Array:
    return np.where(x < 0, -np.inf, -xlogy(x, x))


@_real("polygamma")
def polygamma(x: Array, *, order: int) -> Array:
    """A recurrence moves the argument out to where the series holds (DLMF 5.5.2, 5.11.2, 5.15.8).
    A negative one is reflected first (5.5.4)."""
    if order > 2:
        raise NoFormula
    y = np.where(x < 0, 1 - x, x)
    far, sign, factorial = y + _SHIFT, (-1) ** (order + 1), math.factorial(order)
    series: Array = 0.0
    for k in range(len(_BERNOULLI), 0, -1):
        weight = _BERNOULLI[k - 1] * math.factorial(2 * k + order - 1) / math.factorial(2 * k)
        series = (series + weight) / (far * far)
    leading = math.factorial(order - 1) / far**order if order else -np.log(far)
    steps = sum(factorial / (y + k) ** (order + 1) for k in range(_SHIFT))
    value = sign * (leading + (factorial / (2 * far) + series) / far**order + steps)
    cotangent = 1 / np.tan(math.pi * (x - np.rint(x)))
    slope = 1 + cotangent * cotangent
    turn = [-cotangent, slope, -2 * cotangent * slope][order] * math.pi ** (order + 1)
    at_poles = np.where(x == np.rint(x), sign * np.inf if order else np.nan, turn)
    return np.where(x < 0, at_poles - sign * value, value)


@formula("scipy_psi")
def digamma(x: Array) -> Array:
    return FORMULAS["polygamma"](x, order=0)
