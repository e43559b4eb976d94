"""The gamma and beta functions."""

import numpy as np

from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops.special import ufuncs as sp


@rule(sp.gammaln)
@rule(sp.loggamma)
def gammaln(g: Array, x: Array) -> Array:
    return g * sp.psi(x)


@rule(sp.gamma)
def gamma(g: Array, x: Array, out: Array) -> Array:
    return g * out * sp.psi(x)


def _rgamma_slope(x: Array) -> Array:
    """On the left, where it has zeros, 1 / gamma(x) is gamma(1 - x) sin(pi x) / pi."""
    left = sp.gamma(1 - x) * (np.cos(np.pi * x) - sp.psi(1 - x) * np.sin(np.pi * x) / np.pi)
    return np.where(x.real < 0.5, left, -sp.rgamma(x) * sp.psi(x))


@rule(sp.rgamma)
def rgamma(g: Array, x: Array) -> Array:
    return g * _rgamma_slope(x)


@rule(sp.psi)
def psi(g: Array, x: Array) -> Array:
    return polygamma(g, x, 0)


@rule(sp.polygamma)
def polygamma(g: Array, x: Array, order: int) -> Array:
    return g * sp.polygamma(x, order=order + 1)


@rule(sp.zeta, wrt="q")
def zeta(g: Array, x: Array, q: Array) -> Array:
    return -g * x * sp.zeta(x + 1, q)


def psi_rise(x: Array, h: Array) -> Array:
    """`psi(x + h) - psi(x)`. For large `x`, where that cancels, from its series (DLMF 5.11.2)."""
    u, v = 1 / x, 1 / (x + h)
    series = np.log1p(h * u) + h * u * v * (0.5 + (u + v) * (1 / 12 - (u * u + v * v) / 120))
    return np.where((x > 100) & (x + h > 100), series, sp.psi(x + h) - sp.psi(x))


@rule(sp.betaln, wrt="a")
def betaln_a(g: Array, a: Array, b: Array) -> Array:
    return -g * psi_rise(a, b)


@rule(sp.betaln, wrt="b")
def betaln_b(g: Array, a: Array, b: Array) -> Array:
    return betaln_a(g, b, a)


@rule(sp.beta, wrt="a")
def beta_a(g: Array, a: Array, b: Array, out: Array) -> Array:
    return betaln_a(g * out, a, b)


@rule(sp.beta, wrt="b")
def beta_b(g: Array, a: Array, b: Array, out: Array) -> Array:
    return betaln_a(g * out, b, a)


def _log_poch_slope(z: Array, m: Array) -> Array:
    """`psi_rise`, between two poles too: there the cotangents of DLMF 5.5.4 cancel."""
    poles = (np.maximum(z, z + m) <= 0) & (z == np.floor(z)) & (m == np.floor(m))
    return psi_rise(np.where(poles, 1 - z, z), np.where(poles, -m, m))


# These two vanish at the poles of a gamma function below the line, and only it has a slope there.


@rule(sp.poch, wrt="z")
def poch_z(g: Array, z: Array, m: Array, out: Array) -> Array:
    at_pole = sp.gamma(z + m) * (_rgamma_slope(z) + sp.psi(z + m) * sp.rgamma(z))
    return g * np.where((out == 0) & (z <= 0), at_pole, out * _log_poch_slope(z, m))


@rule(sp.poch, wrt="m")
def poch_m(g: Array, z: Array, m: Array, out: Array) -> Array:
    return gamma(g, z + m, out)


@rule(sp.binom, wrt="n")
def binom_n(g: Array, n: Array, k: Array, out: Array) -> Array:
    rest = n - k + 1
    at_pole = poch_z(sp.rgamma(k + 1), rest, k, 0)
    return g * np.where((out == 0) & (rest <= 0), at_pole, out * psi_rise(rest, k))


@rule(sp.binom, wrt="k")
def binom_k(g: Array, n: Array, k: Array, out: Array) -> Array:
    a, b = k + 1, n - k + 1
    at_pole = sp.gamma(n + 1) * (_rgamma_slope(a) * sp.rgamma(b) - sp.rgamma(a) * _rgamma_slope(b))
    return g * np.where(out == 0, at_pole, out * psi_rise(a, b - a))
