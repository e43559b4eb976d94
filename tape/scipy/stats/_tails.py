"""Tails and quantiles that follow from a family's density and distribution function."""

import math

import numpy as np

from tape.backends import HOST, Array
from tape.core import recording
from tape.core.tensor import Tensor, current
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import Function
from tape.ops.special.composites import logsumexp
from tape.ops.values import with_value

_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(24)


def may_hold(condition: Array) -> bool:
    """False only if `condition` can be read at no cost, and holds nowhere."""
    data = current(condition) if isinstance(condition, Tensor) else condition
    return not HOST.owns(data) or bool(np.any(data))


def log_far_tail(
    logpdf: Function, z: Array, shapes: list[Array], end: Array, side: int, log_mass: Array
) -> Array:
    """The constant `log_mass`, with the derivatives of the logarithm of the mass from `z` to `end`.

    A tiny mass underflows in the chain rule long before it does itself. So the density is
    integrated again, in logarithms. The variable is the logarithm of a distance, scaled so that the
    integrand is close to `exp(-t)`, which suits the Gauss-Laguerre rule.
    """
    z, end, log_mass = (x[..., None] for x in np.broadcast_arrays(z, end, log_mass))
    shapes, bounded = [shape[..., None] for shape in shapes], np.isfinite(end)
    reach = np.where(bounded, side * (end - z), stop_gradient(np.abs(z) + 1))
    rate = stop_gradient(np.exp(log_mass - logpdf(z, *shapes) - np.log(reach)))
    exponent = np.where(bounded, -rate, rate) * _NODES
    points = np.where(
        bounded, end - side * reach * np.exp(exponent), z + side * reach * np.expm1(exponent)
    )
    terms = logpdf(points, *shapes) + np.log(reach) + exponent + _NODES + np.log(_WEIGHTS)
    total = logsumexp(np.where(np.isfinite(terms), terms, -np.inf), -1)
    return with_value(total, log_mass[..., 0])


def implicit_quantile(log_tail: Function, logpdf: Function, side: int, q: Array, z: Array) -> Array:
    """The constant `z`, with the derivatives of the point where a tail has the mass `q`.

    Each Newton step from the solution has length zero, and doubles the number of exact orders.
    """
    order = len(recording.frame().recorders) + 2
    for _ in range(math.ceil(math.log2(order + 1))):
        log_mass = log_tail(z)
        step = side * (log_mass - np.log(q)) * np.exp(log_mass - logpdf(z))
        z = with_value(z + step, stop_gradient(z))
    return z
