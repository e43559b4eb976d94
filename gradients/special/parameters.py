"""Derivatives in orders and parameters, most of which have no closed form.

Note [Extrapolated differences]
These functions are analytic in their parameters, so central differences with long steps, combined
by Richardson's extrapolation, give about eleven digits. The step is chosen for each element, as the
one at which the estimate changes least when it is halved. Where no step gives six digits the
derivative is NaN. The rule is a weighted sum of calls of the same op, so it has derivatives too.
"""

import functools
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import TapeOperation, primitive
from tape.gradients.registry import rule
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function
from tape.ops.special import ufuncs as sp

_MULTIPLES = np.array([8.0, 4.0, 2.0, 1.0])
_WEIGHTS = np.linalg.solve(_MULTIPLES ** np.array([[1], [3], [5], [7]]), [0.5, 0, 0, 0]).tolist()
"""Of `f(v + k * h) - f(v - k * h)` for each multiple k. They cancel the errors below `h ** 8`."""


def _difference(f: Any, inputs: Any, position: int, step: Array) -> Array:
    before, v, after = inputs[:position], inputs[position], inputs[position + 1 :]
    return f(*before, v + step, *after) - f(*before, v - step, *after)


@primitive(Kind.CONSTANT)
def difference_step(*inputs: Array, function: Any, position: int) -> Array:
    """See Note [Extrapolated differences]. It is a power of two, so that adding it is exact."""
    with np.errstate(all="ignore"), sp.special.errstate(all="ignore"):
        size = np.abs(function(*inputs))
        best, least = np.full(size.shape, np.nan), np.full(size.shape, 1e-6)
        step = np.exp2(np.floor(np.log2(np.maximum(np.abs(inputs[position]) / 16, 1))))
        differences, previous = [], None
        for _ in range(36):
            differences.append(_difference(function, inputs, position, step))
            if len(differences) >= len(_WEIGHTS):
                estimate = (
                    sum(w * d for w, d in zip(_WEIGHTS, differences[-4:], strict=True)) / step
                )
                if previous is not None:
                    change = np.abs(estimate - previous) + 1e-16 * size / step
                    error = np.where(change == 0, 0, change / (np.abs(estimate) + 1e-2 * size))
                    best, least = np.where(error < least, step, best), np.fmin(error, least)
                    # The extrapolated estimate is far better than the one it was compared with.
                    if np.all((least < 1e-10) | ~np.isfinite(size)):
                        break
                previous = estimate
            step = step / 2
    return best


def _slope(f: Function, position: int, *inputs: Array, plain: Function | None = None) -> Array:
    """The derivative of the op `f` in one input. `plain` is the same function on plain arrays."""
    inputs = tuple(cast(x, np.promote_types(x.dtype, np.float64)) for x in map(asarray, inputs))
    plain = f.op.reference if isinstance(f, TapeOperation) else plain
    step = difference_step(*inputs, function=plain, position=position)
    pairs = zip(_WEIGHTS, _MULTIPLES.tolist(), strict=True)
    return sum(w * _difference(f, inputs, position, k * step) for w, k in pairs) / step


@rule(sp.analytic, wrt="inputs")
def analytic(g: Array, inputs: Any, position: int, function: Function) -> Array:
    op = functools.partial(sp.analytic, function=function)
    return g * _slope(op, position, *inputs, plain=function)


def _attach(f: TapeOperation, names: str, slope: Function) -> None:
    for name in names.split():
        rule(f, wrt=name)(slope)


def _in_order(f: TapeOperation) -> None:
    _attach(f, "v", lambda g, v, x: g * _slope(f, 0, v, x))


def _in_two_parameters(f: TapeOperation) -> None:
    _attach(f, "a b", lambda g, position, a, b, x: g * _slope(f, position, a, b, x))


for _f in (sp.jv, sp.yv, sp.iv, sp.kv, sp.ive, sp.kve, sp.hankel1, sp.hankel2):
    _in_order(_f)
_in_order(sp.struve)
_in_order(sp.modstruve)
_in_two_parameters(sp.hyp1f1)
_in_two_parameters(sp.hyperu)
_attach(sp.hyp0f1, "b", lambda g, b, x: g * _slope(sp.hyp0f1, 0, b, x))
_attach(
    sp.hyp2f1, "a b c", lambda g, position, a, b, c, x: g * _slope(sp.hyp2f1, position, a, b, c, x)
)
_attach(sp.zeta, "x", lambda g, x, q: g * _slope(sp.zeta, 0, x, q))
_attach(sp.ellipkinc, "m", lambda g, phi, m: g * _slope(sp.ellipkinc, 1, phi, m))
_attach(sp.ellipeinc, "m", lambda g, phi, m: g * _slope(sp.ellipeinc, 1, phi, m))
_attach(sp.gegenbauer, "alpha", lambda g, n, alpha, x: g * _slope(sp.gegenbauer, 1, n, alpha, x))
_attach(sp.genlaguerre, "alpha", lambda g, n, alpha, x: g * _slope(sp.genlaguerre, 1, n, alpha, x))
_attach(
    sp.jacobi,
    "alpha beta",
    lambda g, position, n, alpha, beta, x: g * _slope(sp.jacobi, position, n, alpha, beta, x),
)
