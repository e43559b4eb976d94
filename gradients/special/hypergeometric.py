"""Hypergeometric functions, and the integrals and polynomials among them, in their argument."""

import numpy as np

from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops.math.elementwise import keep
from tape.ops.special import ufuncs as sp

rule(sp.hyp0f1, wrt="x")(lambda g, b, x: g / b * sp.hyp0f1(b + 1, x))


@rule(sp.hyp1f1, wrt="x")
def hyp1f1(g: Array, a: Array, b: Array, x: Array) -> Array:
    return g * keep(a / b * sp.hyp1f1(a + 1, b + 1, x), a != 0)


@rule(sp.hyp2f1, wrt="x")
def hyp2f1(g: Array, a: Array, b: Array, c: Array, x: Array) -> Array:
    return g * keep(a * b / c * sp.hyp2f1(a + 1, b + 1, c + 1, x), a * b != 0)


@rule(sp.hyperu, wrt="x")
def hyperu(g: Array, a: Array, b: Array, x: Array) -> Array:
    return -g * keep(a * sp.hyperu(a + 1, b + 1, x), a != 0)


rule(sp.spence)(lambda g, x: -g * sp.hyp2f1(1.0, 1.0, 2.0, 1 - x))  # log(x) / (1 - x)
rule(sp.exp1)(lambda g, x: -g * np.exp(-x) / x)
rule(sp.expi)(lambda g, x: g * np.exp(x) / x)
rule(sp.si)(lambda g, x: g * np.sinc(x / np.pi))
rule(sp.ci)(lambda g, x: g * np.cos(x) / x)
rule(sp.shi)(lambda g, x: g * sp.hyp0f1(1.5, x * x / 4))  # sinh(x) / x
rule(sp.chi)(lambda g, x: g * np.cosh(x) / x)
rule(sp.ellipkinc, wrt="phi")(lambda g, phi, m: g / np.sqrt(1 - m * np.sin(phi) ** 2))
rule(sp.ellipeinc, wrt="phi")(lambda g, phi, m: g * np.sqrt(1 - m * np.sin(phi) ** 2))


@rule(sp.expn, wrt="x")
def expn(g: Array, n: Array, x: Array, out: Array) -> Array:
    return -g * np.where(n < 1, out * (1 + 1 / x), sp.expn(np.trunc(n) - 1, x))


# As hypergeometric functions (DLMF 19.5.1, 19.5.2), whose derivatives do not cancel at 0.
rule(sp.ellipk)(lambda g, x: g * (np.pi / 8) * sp.hyp2f1(1.5, 1.5, 2.0, x))
rule(sp.ellipe)(lambda g, x: g * (np.pi / -8) * sp.hyp2f1(0.5, 1.5, 2.0, x))


@rule(sp.ellipkm1)
def ellipkm1(g: Array, x: Array, out: Array) -> Array:
    near_pole = (sp.ellipe(1 - x) / x - out) / (2 * (1 - x))  # 1 - x rounds away a small x
    return -g * np.where(x < 0.5, near_pole, np.pi / 8 * sp.hyp2f1(1.5, 1.5, 2.0, 1 - x))


def _of_degree(n: Array, slope: Array) -> Array:
    """The formulas (DLMF 18.9) are for positive degrees. At a negative one the slope is NaN."""
    return np.where(n > 0, slope, np.where(n == 0, 0, np.nan))


@rule(sp.gegenbauer, wrt="x")
def gegenbauer(g: Array, n: Array, alpha: Array, x: Array) -> Array:
    return g * _of_degree(n, 2 * alpha * sp.gegenbauer(n - 1, alpha + 1, x))


@rule(sp.genlaguerre, wrt="x")
def genlaguerre(g: Array, n: Array, alpha: Array, x: Array) -> Array:
    return -g * _of_degree(n, sp.genlaguerre(n - 1, alpha + 1, x))


@rule(sp.jacobi, wrt="x")
def jacobi(g: Array, n: Array, alpha: Array, beta: Array, x: Array) -> Array:
    return g * _of_degree(n, (n + alpha + beta + 1) / 2 * sp.jacobi(n - 1, alpha + 1, beta + 1, x))


@rule(sp.chebyu, wrt="x")
def chebyu(g: Array, n: Array, x: Array) -> Array:
    """U[n] is -U[-n - 2], and so U[-1] is zero."""
    return gegenbauer(g * np.sign(n + 1), np.where(n == -1, 0, np.abs(n + 1) - 1), 1.0, x)


rule(sp.legendre, wrt="x")(lambda g, n, x: gegenbauer(g, np.maximum(n, -n - 1), 0.5, x))
rule(sp.laguerre, wrt="x")(lambda g, n, x: genlaguerre(g, n, 0.0, x))
rule(sp.chebyt, wrt="x")(lambda g, n, x: g * keep(n * sp.chebyu(n - 1, x), n != 0))
rule(sp.hermite, wrt="x")(lambda g, n, x: g * _of_degree(n, 2 * n * sp.hermite(n - 1, x)))
rule(sp.hermitenorm, wrt="x")(lambda g, n, x: g * _of_degree(n, n * sp.hermitenorm(n - 1, x)))
