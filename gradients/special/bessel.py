"""Bessel and Airy functions, in their argument.

A derivative is a sum of the two neighbouring orders (DLMF 10.6.1, 10.29.1). The forms with `v / x`
would be NaN at 0.
"""

import numpy as np

from tape.backends import Array
from tape.core.operation import TapeOperation
from tape.gradients.registry import rule
from tape.ops.special import ufuncs as sp
from tape.ops.special.composites import spherical_slope


def _difference(f: TapeOperation, v: Array, x: Array) -> Array:
    return (f(v - 1, x) - f(v + 1, x)) / 2


def _mean(f: TapeOperation, v: Array, x: Array) -> Array:
    return (f(v - 1, x) + f(v + 1, x)) / 2


rule(sp.j0)(lambda g, x: -g * sp.j1(x))
rule(sp.y0)(lambda g, x: -g * sp.y1(x))
rule(sp.i0)(lambda g, x: g * sp.i1(x))
rule(sp.k0)(lambda g, x: -g * sp.k1(x))
rule(sp.j1)(lambda g, x: g * _difference(sp.jv, 1, x))
rule(sp.y1)(lambda g, x: g * _difference(sp.yv, 1, x))
rule(sp.i1)(lambda g, x: g * _mean(sp.iv, 1, x))
rule(sp.k1)(lambda g, x: -g * _mean(sp.kv, 1, x))

rule(sp.jv, wrt="x")(lambda g, v, x: g * _difference(sp.jv, v, x))
rule(sp.yv, wrt="x")(lambda g, v, x: g * _difference(sp.yv, v, x))
rule(sp.yn, wrt="x")(lambda g, v, x: g * _difference(sp.yv, np.trunc(v), x))
rule(sp.hankel1, wrt="x")(lambda g, v, x: g * _difference(sp.hankel1, v, x))
rule(sp.hankel2, wrt="x")(lambda g, v, x: g * _difference(sp.hankel2, v, x))
rule(sp.iv, wrt="x")(lambda g, v, x: g * _mean(sp.iv, v, x))
rule(sp.kv, wrt="x")(lambda g, v, x: -g * _mean(sp.kv, v, x))
rule(sp.kn, wrt="x")(lambda g, v, x: -g * _mean(sp.kv, np.trunc(v), x))

rule(sp.spherical_jn, wrt="x")(lambda g, n, x: g * spherical_slope(sp.spherical_jn, n, x))
rule(sp.spherical_yn, wrt="x")(lambda g, n, x: g * spherical_slope(sp.spherical_yn, n, x))
rule(sp.spherical_in, wrt="x")(lambda g, n, x: g * spherical_slope(sp.spherical_in, n, x))
rule(sp.spherical_kn, wrt="x")(lambda g, n, x: g * spherical_slope(sp.spherical_kn, n, x))

# I is scaled by exp(-abs(x)), and K by exp(x).


@rule(sp.ive, wrt="x")
def ive(g: Array, v: Array, x: Array, out: Array) -> Array:
    return g * (_mean(sp.ive, v, x) - np.sign(x) * out)


@rule(sp.kve, wrt="x")
def kve(g: Array, v: Array, x: Array, out: Array) -> Array:
    return g * (out - _mean(sp.kve, v, x))


rule(sp.i0e)(lambda g, x, out: g * (sp.i1e(x) - np.sign(x) * out))
rule(sp.i1e)(lambda g, x, out: ive(g, 1, x, out))
rule(sp.k0e)(lambda g, x, out: g * (out - sp.k1e(x)))
rule(sp.k1e)(lambda g, x, out: kve(g, 1, x, out))


@rule(sp.struve, wrt="x")
def struve(g: Array, v: Array, x: Array) -> Array:
    return g * (_difference(sp.struve, v, x) + _struve_source(v, x))


@rule(sp.modstruve, wrt="x")
def modstruve(g: Array, v: Array, x: Array) -> Array:
    return g * (_mean(sp.modstruve, v, x) + _struve_source(v, x))


def _struve_source(v: Array, x: Array) -> Array:
    """What the recurrences of Struve's functions add to Bessel's (DLMF 11.4.24, 11.4.26)."""
    return (x / 2) ** v * sp.rgamma(v + 1.5) / (2 * np.pi**0.5)


# Airy's equation is y'' = x y.
rule(sp.ai)(lambda g, x: g * sp.ai_prime(x))
rule(sp.bi)(lambda g, x: g * sp.bi_prime(x))
rule(sp.ai_prime)(lambda g, x: g * x * sp.ai(x))
rule(sp.bi_prime)(lambda g, x: g * x * sp.bi(x))
