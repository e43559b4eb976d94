"""Logistic functions, entropies, losses, power transforms, and SciPy's elementary functions."""

import numpy as np

from tape.backends import Array
from tape.gradients.math import elementwise
from tape.gradients.registry import rule
from tape.ops.math.elementwise import keep
from tape.ops.math.stable import cosine
from tape.ops.special import ufuncs as sp

rule(sp.expm1)(elementwise.expm1)
rule(sp.log1p)(elementwise.log1p)
rule(sp.exp2)(elementwise.exp2)
rule(sp.cbrt)(elementwise.cbrt)
rule(sp.cosm1)(elementwise.cos)
rule(sp.powm1, wrt="x")(elementwise.power_x)


@rule(sp.powm1, wrt="y")
def powm1_y(g: Array, x: Array, y: Array) -> Array:
    return elementwise.power_y(g, x, x**y)


@rule(sp.exp10)
def exp10(g: Array, out: Array) -> Array:
    return g * elementwise.LN10 * out


@rule(sp.exprel)
def exprel(g: Array, x: Array) -> Array:
    return exprel_derivative(g, x, 0)


@rule(sp.exprel_derivative)
def exprel_derivative(g: Array, x: Array, order: int) -> Array:
    return g * sp.exprel_derivative(x, order=order + 1)


@rule(sp.sindg)
def sindg(g: Array, x: Array) -> Array:
    return g * np.deg2rad(sp.cosdg(x))


@rule(sp.cosdg)
def cosdg(g: Array, x: Array) -> Array:
    return -g * np.deg2rad(sp.sindg(x))


@rule(sp.tandg)
def tandg(g: Array, out: Array) -> Array:
    return g * np.deg2rad(1 + out * out)


@rule(sp.cotdg)
def cotdg(g: Array, out: Array) -> Array:
    return -tandg(g, out)


@rule(sp.wrightomega)
def wrightomega(g: Array, out: Array) -> Array:
    return g * out / (1 + out)


@rule(sp.lambertw)
def lambertw(g: Array, out: Array) -> Array:
    return g * np.exp(-out) / (1 + out)  # exp(-out) is out / x, at 0 too


@rule(sp.expit)
def expit(g: Array, x: Array, out: Array) -> Array:
    return g * out * sp.expit(-x)  # 1 - out cancels for large x


@rule(sp.log_expit)
def log_expit(g: Array, x: Array) -> Array:
    return g * sp.expit(-x)


@rule(sp.logit)
def logit(g: Array, x: Array) -> Array:
    return g / (x * (1 - x))


def _ratio(x: Array, y: Array) -> Array:
    """`x / y`, the slope of `x * log(y)`. That is 0 for all `y` if `x` is."""
    return x / np.where((x == 0) & (y == 0), 1, y)


@rule(sp.xlogy, wrt="x")
def xlogy_x(g: Array, y: Array) -> Array:
    return g * np.log(y)


@rule(sp.xlogy, wrt="y")
def xlogy_y(g: Array, x: Array, y: Array) -> Array:
    return g * _ratio(x, y)


@rule(sp.xlog1py, wrt="x")
def xlog1py_x(g: Array, y: Array) -> Array:
    return g * np.log1p(y)


@rule(sp.xlog1py, wrt="y")
def xlog1py_y(g: Array, x: Array, y: Array) -> Array:
    return g * _ratio(x, 1 + y)


@rule(sp.entr)
def entr(g: Array, x: Array) -> Array:
    return -g * (np.log(x) + 1)


@rule(sp.kl_div, wrt="x")
def kl_div_x(g: Array, x: Array, y: Array) -> Array:
    return g * (np.log(x) - np.log(y))  # x / y could overflow


@rule(sp.kl_div, wrt="y")
def kl_div_y(g: Array, x: Array, y: Array) -> Array:
    return g * (1 - _ratio(x, y))


@rule(sp.rel_entr, wrt="x")
def rel_entr_x(g: Array, x: Array, y: Array) -> Array:
    return g + kl_div_x(g, x, y)


@rule(sp.rel_entr, wrt="y")
def rel_entr_y(g: Array, x: Array, y: Array) -> Array:
    return -g * _ratio(x, y)


@rule(sp.huber, wrt="delta")
def huber_delta(g: Array, delta: Array, r: Array) -> Array:
    return g * keep(np.abs(r) - delta, np.abs(r) > delta)


@rule(sp.huber, wrt="r")
def huber_r(g: Array, delta: Array, r: Array) -> Array:
    return g * np.where(np.abs(r) > delta, delta * np.sign(r), r)


# pseudo_huber is delta * (hypot(delta, r) - delta).


@rule(sp.pseudo_huber, wrt="delta")
def pseudo_huber_delta(g: Array, delta: Array, r: Array) -> Array:
    radius = np.hypot(delta, r)
    return g * r * cosine(r, delta) * keep(r / (radius + delta), radius != 0) ** 2


@rule(sp.pseudo_huber, wrt="r")
def pseudo_huber_r(g: Array, delta: Array, r: Array) -> Array:
    return g * delta * cosine(r, delta)


def _boxcox_slope(log: Array, lmbda: Array) -> Array:
    """The derivative in `lmbda` of `log * exprel(lmbda * log)`, which is -1 / lmbda at x = 0."""
    slope = log * log * sp.exprel_derivative(lmbda * log, order=1)
    return np.where((log == -np.inf) & (lmbda > 0), lmbda**-2, slope)


@rule(sp.boxcox, wrt="x")
def boxcox_x(g: Array, x: Array, lmbda: Array) -> Array:
    return g * x ** (lmbda - 1)


@rule(sp.boxcox, wrt="lmbda")
def boxcox_lmbda(g: Array, x: Array, lmbda: Array) -> Array:
    return g * _boxcox_slope(np.log(x), lmbda)


@rule(sp.boxcox1p, wrt="x")
def boxcox1p_x(g: Array, x: Array, lmbda: Array) -> Array:
    return boxcox_x(g, 1 + x, lmbda)


@rule(sp.boxcox1p, wrt="lmbda")
def boxcox1p_lmbda(g: Array, x: Array, lmbda: Array) -> Array:
    return g * _boxcox_slope(np.log1p(x), lmbda)


@rule(sp.inv_boxcox, wrt="y")
def inv_boxcox_y(g: Array, lmbda: Array, out: Array) -> Array:
    return g * out ** (1 - lmbda)


@rule(sp.inv_boxcox, wrt="lmbda")
def inv_boxcox_lmbda(g: Array, lmbda: Array, out: Array) -> Array:
    return -boxcox_lmbda(inv_boxcox_y(g, lmbda, out), out, lmbda)


@rule(sp.inv_boxcox1p, wrt="y")
def inv_boxcox1p_y(g: Array, lmbda: Array, out: Array) -> Array:
    return inv_boxcox_y(g, lmbda, 1 + out)


@rule(sp.inv_boxcox1p, wrt="lmbda")
def inv_boxcox1p_lmbda(g: Array, lmbda: Array, out: Array) -> Array:
    return -boxcox1p_lmbda(inv_boxcox1p_y(g, lmbda, out), out, lmbda)
