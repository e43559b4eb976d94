"""The error function and the normal distribution."""

import math

import numpy as np

from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops.math.elementwise import complex_, keep
from tape.ops.special import ufuncs as sp

_PEAK = 2 / math.sqrt(math.pi)  # the slope of erf at 0
_ROOT_2, _ROOT_2PI = math.sqrt(2), math.sqrt(2 * math.pi)


def _bell(x: Array, rate: float) -> Array:
    """`exp(-rate * x ** 2)`, which is flat at infinity."""
    return keep(np.exp(-rate * x * x), ~np.isinf(x))


@rule(sp.erf)
def erf(g: Array, x: Array) -> Array:
    return g * _PEAK * _bell(x, 1)


@rule(sp.erfc)
def erfc(g: Array, x: Array) -> Array:
    return -erf(g, x)


@rule(sp.erfi)
def erfi(g: Array, x: Array) -> Array:
    return g * _PEAK * np.exp(x * x)


@rule(sp.erfinv)
def erfinv(g: Array, out: Array) -> Array:
    return g / _PEAK * np.exp(out * out)


@rule(sp.erfcinv)
def erfcinv(g: Array, out: Array) -> Array:
    return -erfinv(g, out)


@rule(sp.erfcx)
def erfcx(g: Array, x: Array) -> Array:
    return erfcx_derivative(g, x, 0)


@rule(sp.erfcx_derivative)
def erfcx_derivative(g: Array, x: Array, order: int) -> Array:
    return g * sp.erfcx_derivative(x, order=order + 1)


@rule(sp.wofz)
def wofz(g: Array, x: Array) -> Array:
    return erfcx(g * -1j, complex_(x.imag, -x.real))  # w(z) is erfcx(-i z)


@rule(sp.dawsn)
def dawsn(g: Array, x: Array, out: Array) -> Array:
    if x.dtype.kind == "c":
        return g * (1 - 2 * x * out)
    return wofz(g, x).imag / _PEAK  # which does not cancel for large x


@rule(sp.ndtr)
def ndtr(g: Array, x: Array) -> Array:
    return g / _ROOT_2PI * _bell(x, 0.5)


def _density_over_mass(x: Array, log_mass: Array) -> Array:
    """The slope of `log_ndtr`. Far to the left both vanish, but erfcx holds their ratio."""
    left = 2 / _ROOT_2PI / sp.erfcx(x / -_ROOT_2)
    return np.where(x.real < 0, left, _bell(x, 0.5) / _ROOT_2PI * np.exp(-log_mass))


@rule(sp.log_ndtr)
def log_ndtr(g: Array, x: Array, out: Array) -> Array:
    return g * _density_over_mass(x, out)


@rule(sp.ndtri)
def ndtri(g: Array, out: Array) -> Array:
    return g * _ROOT_2PI * np.exp(0.5 * out * out)


@rule(sp.ndtri_exp)
def ndtri_exp(g: Array, x: Array, out: Array) -> Array:
    return g / _density_over_mass(out, x)


@rule(sp.owens_t, wrt="h")
def owens_t_h(g: Array, h: Array, a: Array) -> Array:
    return ndtr(g, h) * sp.erf(a * h / _ROOT_2) / -2


@rule(sp.owens_t, wrt="a")
def owens_t_a(g: Array, h: Array, a: Array) -> Array:
    radius = np.hypot(a, 1)
    return g * _bell(h * radius, 0.5) / (2 * np.pi * radius * radius)


@rule(sp.fresnel_s)
def fresnel_s(g: Array, x: Array) -> Array:
    return g * np.sin(np.pi / 2 * x * x)


@rule(sp.fresnel_c)
def fresnel_c(g: Array, x: Array) -> Array:
    return g * np.cos(np.pi / 2 * x * x)
