import math

import numpy as np

from tape.backends import Array
from tape.core.vspace import Masked, identity, negate
from tape.gradients.registry import rule
from tape.ops.math import elementwise as ops
from tape.ops.math.stable import cosine, gap, logistic, one_minus_square

LN2, LN10 = math.log(2), math.log(10)


for _op in (ops.add, ops.subtract, ops.remainder, ops.fmod, ops.nextafter, ops.complex_):
    rule(_op, wrt="x")(identity)
for _op in (ops.fractional_part, ops.positive, ops.real):
    rule(_op)(identity)
rule(ops.add, wrt="y")(identity)
rule(ops.subtract, wrt="y")(negate)
rule(ops.negative)(negate)


@rule(ops.copysign, wrt="y")
@rule(ops.heaviside, wrt="x")
@rule(ops.nextafter, wrt="y")
def flat(g: Array) -> None:
    return None


@rule(ops.multiply, wrt="x")
def multiply_x(g: Array, y: Array) -> Array:
    return g * y


@rule(ops.multiply, wrt="y")
def multiply_y(g: Array, x: Array) -> Array:
    return g * x


@rule(ops.divide, wrt="x")
def divide_x(g: Array, y: Array) -> Array:
    return g / y


@rule(ops.divide, wrt="y")
def divide_y(g: Array, y: Array, out: Array) -> Array:
    return g * out / -y


@rule(ops.remainder, wrt="y")
def remainder_y(g: Array, x: Array, y: Array) -> Array:
    return -g * np.floor_divide(x, y)


@rule(ops.fmod, wrt="y")
def fmod_y(g: Array, x: Array, y: Array, out: Array) -> Array:
    return -g * np.rint((x - out) / y)  # x / y may round up to the next whole number


@rule(ops.ldexp, wrt="x")
def ldexp(g: Array, y: Array) -> Array:
    return np.ldexp(g, y)


@rule(ops.deg2rad)
@rule(ops.radians)
def deg2rad(g: Array) -> Array:
    return np.deg2rad(g)


@rule(ops.rad2deg)
@rule(ops.degrees)
def rad2deg(g: Array) -> Array:
    return np.rad2deg(g)


@rule(ops.power, wrt="x")
def power_x(g: Array, x: Array, y: Array) -> Array:
    if type(y) in (int, float):  # a literal, which is the same on every run
        return None if y == 0 else g * y * (x if y == 2 else x ** (y - 1))
    return g * y * x ** np.where((x == 0) & (y == 0), 1, y - 1.0)  # 0 ** 0 is flat in x


@rule(ops.power, wrt="y")
def power_y(g: Array, x: Array, out: Array) -> Array:
    vanishes = (x == 0) | ((x == np.inf) & (out == 0))  # 0 ** y and inf ** -y are flat in y
    base = np.where(vanishes, np.ones((), out.dtype), x)
    return g * out * np.log(base.astype(out.dtype))


@rule(ops.conjugate)
def conjugate(g: Array) -> Array:
    return np.conjugate(g)


@rule(ops.imag)
def imag(g: Array) -> Array:
    return g * -1j


@rule(ops.complex_, wrt="y")
def complex_y(g: Array) -> Array:
    return g * 1j


@rule(ops.absolute)
@rule(ops.fabs)
def absolute(g: Array, x: Array) -> Array:
    return g * ops.conj(np.sign(x))


@rule(ops.copysign, wrt="x")
def copysign(g: Array, x: Array, out: Array) -> Array:
    return g * np.sign(x) * np.sign(out)


@rule(ops.heaviside, wrt="y")
def heaviside(g: Array, x: Array) -> Array:
    return Masked(g, np.equal(x, 0))


@rule(ops.square)
def square(g: Array, x: Array) -> Array:
    return g * 2 * x


@rule(ops.reciprocal)
def reciprocal(g: Array, out: Array) -> Array:
    return -g * out * out


@rule(ops.sqrt)
def sqrt(g: Array, out: Array) -> Array:
    return g * 0.5 / out


@rule(ops.cbrt)
def cbrt(g: Array, out: Array) -> Array:
    return g / (3 * out * out)


@rule(ops.exp2)
def exp2(g: Array, out: Array) -> Array:
    return g * LN2 * out


@rule(ops.exp)
def exp(g: Array, out: Array) -> Array:
    return g * out


@rule(ops.expm1)
def expm1(g: Array, x: Array) -> Array:
    return g * np.exp(x)  # out + 1 cancels for very negative x


@rule(ops.log)
def log(g: Array, x: Array) -> Array:
    return g / x


@rule(ops.log1p)
def log1p(g: Array, x: Array) -> Array:
    return g / (1 + x)


@rule(ops.log2)
def log2(g: Array, x: Array) -> Array:
    return g / LN2 / x


@rule(ops.log10)
def log10(g: Array, x: Array) -> Array:
    return g / LN10 / x


# `exp(x - out)` would be NaN at -inf, and inexact wherever `out` is large.


@rule(ops.logaddexp, wrt="x")
def logaddexp_x(g: Array, x: Array, y: Array) -> Array:
    return g * logistic(gap(x, y))


@rule(ops.logaddexp, wrt="y")
def logaddexp_y(g: Array, x: Array, y: Array) -> Array:
    return logaddexp_x(g, y, x)


@rule(ops.logaddexp2, wrt="x")
def logaddexp2_x(g: Array, x: Array, y: Array) -> Array:
    return g * logistic(LN2 * gap(x, y))


@rule(ops.logaddexp2, wrt="y")
def logaddexp2_y(g: Array, x: Array, y: Array) -> Array:
    return logaddexp2_x(g, y, x)


@rule(ops.sin)
def sin(g: Array, x: Array) -> Array:
    return g * np.cos(x)


@rule(ops.cos)
def cos(g: Array, x: Array) -> Array:
    return -g * np.sin(x)


@rule(ops.tan)
def tan(g: Array, out: Array) -> Array:
    return g * (1 + out * out)


@rule(ops.arcsin)
def arcsin(g: Array, x: Array) -> Array:
    if x.dtype.kind != "c":
        return g / np.sqrt(one_minus_square(x))
    # On a branch cut the sign of a zero tells the side. Subtracting keeps it, and adding does not.
    return g / (np.sqrt(-(x - 1)) * np.sqrt(x - -1))


@rule(ops.arccos)
def arccos(g: Array, x: Array) -> Array:
    return -arcsin(g, x)


@rule(ops.arctan)
def arctan(g: Array, x: Array) -> Array:
    if x.dtype.kind == "c":
        return g / one_minus_square(_times_i(x))
    radius = np.hypot(x, 1)
    return g / radius / radius


def _times_i(z: Array) -> Array:
    """`1j * z` with the signs of its zeros."""
    return ops.complex_(-z.imag, z.real)


# No operand is squared, which could overflow or vanish. At the origin the gradients are zero.


@rule(ops.hypot, wrt="x")
def hypot_x(g: Array, x: Array, y: Array) -> Array:
    return g * cosine(x, y)


@rule(ops.hypot, wrt="y")
def hypot_y(g: Array, x: Array, y: Array) -> Array:
    return g * cosine(y, x)


@rule(ops.arctan2, wrt="x")
def arctan2_x(g: Array, x: Array, y: Array) -> Array:
    radius = np.hypot(x, y)
    return g * ops.keep(cosine(y, x) / radius, radius != 0)


@rule(ops.arctan2, wrt="y")
def arctan2_y(g: Array, x: Array, y: Array) -> Array:
    return -arctan2_x(g, y, x)


@rule(ops.sinh)
def sinh(g: Array, x: Array) -> Array:
    return g * np.cosh(x)


@rule(ops.cosh)
def cosh(g: Array, x: Array) -> Array:
    return g * np.sinh(x)


@rule(ops.tanh)
def tanh(g: Array, out: Array) -> Array:
    return g * (1 - out * out)


@rule(ops.arcsinh)
def arcsinh(g: Array, x: Array) -> Array:
    return arcsin(g, _times_i(x)) if x.dtype.kind == "c" else g / np.hypot(x, 1)


@rule(ops.arccosh)
def arccosh(g: Array, x: Array) -> Array:
    return g / (np.sqrt(x - 1) * np.sqrt(x - -1))  # as in arcsin


@rule(ops.arctanh)
def arctanh(g: Array, x: Array) -> Array:
    return g / one_minus_square(x)


# A tie shares the gradient equally. A NaN operand, which is what comes out, keeps its part.


@rule(ops.maximum, wrt="x")
def maximum_x(g: Array, x: Array, y: Array) -> Array:
    return share(g, ~(x < y), x == y)


@rule(ops.maximum, wrt="y")
def maximum_y(g: Array, x: Array, y: Array) -> Array:
    return maximum_x(g, y, x)


@rule(ops.minimum, wrt="x")
def minimum_x(g: Array, x: Array, y: Array) -> Array:
    return share(g, ~(x > y), x == y)


@rule(ops.minimum, wrt="y")
def minimum_y(g: Array, x: Array, y: Array) -> Array:
    return minimum_x(g, y, x)


@rule(ops.fmax, wrt="x")
def fmax_x(g: Array, x: Array, y: Array) -> Array:
    return share(g, ~(x < y) & (x == x), x == y)


@rule(ops.fmax, wrt="y")
def fmax_y(g: Array, x: Array, y: Array) -> Array:
    return fmax_x(g, y, x)


@rule(ops.fmin, wrt="x")
def fmin_x(g: Array, x: Array, y: Array) -> Array:
    return share(g, ~(x > y) & (x == x), x == y)


@rule(ops.fmin, wrt="y")
def fmin_y(g: Array, x: Array, y: Array) -> Array:
    return fmin_x(g, y, x)


@rule(ops.where, wrt="x")
def where_x(g: Array, condition: Array) -> Array:
    return Masked(g, condition)


@rule(ops.where, wrt="y")
def where_y(g: Array, condition: Array) -> Array:
    return Masked(g, ~condition)


@rule(ops.keep)
def keep(g: Array, mask: Array) -> Array:
    return Masked(g, mask)


@rule(ops.share)
def share(g: Array, kept: Array, ties: Array) -> Array:
    return Masked(ops.share(g, kept, ties), kept, dirty=False)
