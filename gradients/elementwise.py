import numpy as np

from tape.backends import Array
from tape.core.vspace import Masked, negate
from tape.gradients.registry import rule
from tape.ops import elementwise as ops


@rule(ops.add, wrt="x")
@rule(ops.add, wrt="y")
@rule(ops.subtract, wrt="x")
@rule(ops.remainder, wrt="x")
@rule(ops.positive)
@rule(ops.real)
@rule(ops.complex_, wrt="x")
def identity(g: Array) -> Array:
    return g


rule(ops.negative)(negate)
rule(ops.subtract, wrt="y")(negate)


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


@rule(ops.power, wrt="x")
def power_x(g: Array, x: Array, y: Array) -> Array:
    if type(y) in (int, float):  # a literal, which is the same on every run
        return None if y == 0 else g * y * (x if y == 2 else x ** (y - 1))
    return g * y * x ** np.where((x == 0) & (y == 0), 1, y - 1.0)  # 0 ** 0 is flat in x


@rule(ops.power, wrt="y")
def power_y(g: Array, x: Array, out: Array) -> Array:
    base = np.where(x == 0, np.ones((), out.dtype), x)  # 0 ** y is flat in y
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
def absolute(g: Array, x: Array) -> Array:
    return g * ops.conj(np.sign(x))


@rule(ops.square)
def square(g: Array, x: Array) -> Array:
    return g * 2 * x


@rule(ops.reciprocal)
def reciprocal(g: Array, out: Array) -> Array:
    return -g * out * out


@rule(ops.sqrt)
def sqrt(g: Array, out: Array) -> Array:
    return g * 0.5 / out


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
    return g / np.sqrt((1 - x) * (1 + x))


@rule(ops.arccos)
def arccos(g: Array, x: Array) -> Array:
    return -arcsin(g, x)


@rule(ops.arctan)
def arctan(g: Array, x: Array) -> Array:
    return g / (1 + x * x)


@rule(ops.sinh)
def sinh(g: Array, x: Array) -> Array:
    return g * np.cosh(x)


@rule(ops.cosh)
def cosh(g: Array, x: Array) -> Array:
    return g * np.sinh(x)


@rule(ops.tanh)
def tanh(g: Array, out: Array) -> Array:
    return g * (1 - out * out)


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
