"""Functions that act on each element alone."""

from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.fast import shortcuts
from tape.core.op import Kind, Op
from tape.core.operation import TapeOperation, primitive, register
from tape.ops.arrays import asarray, cast, operand
from tape.ops.dispatch import FUNCTIONS, NO_DERIVATIVE, call_constant, implements
from tape.ops.protocols.storing import into


def ufunc_op(ufunc: np.ufunc, kind: Kind = Kind.ELEMENTWISE) -> TapeOperation:
    """A ufunc as a primitive. Its rules call the operands x, y, z and w."""
    operation = register(TapeOperation(Op(ufunc.__name__, kind, ufunc, tuple("xyzw"[: ufunc.nin]))))
    if ufunc.nin == 1:
        FUNCTIONS[ufunc] = shortcuts.unary(operation, ufunc)
    elif ufunc.nin == 2:
        FUNCTIONS[ufunc] = shortcuts.binary(operation, ufunc, operation)
    else:
        FUNCTIONS[ufunc] = operation
    if kind is Kind.CONSTANT:
        NO_DERIVATIVE.add(ufunc)
    return operation


add = ufunc_op(np.add)
subtract = ufunc_op(np.subtract)
multiply = ufunc_op(np.multiply)
divide = ufunc_op(np.divide)
remainder = ufunc_op(np.remainder)
power = ufunc_op(np.power)
negative = ufunc_op(np.negative)
positive = ufunc_op(np.positive)
conjugate = ufunc_op(np.conjugate)
absolute = ufunc_op(np.absolute)
square = ufunc_op(np.square)
reciprocal = ufunc_op(np.reciprocal)
sqrt = ufunc_op(np.sqrt)
exp = ufunc_op(np.exp)
expm1 = ufunc_op(np.expm1)
log = ufunc_op(np.log)
log1p = ufunc_op(np.log1p)
sin = ufunc_op(np.sin)
cos = ufunc_op(np.cos)
tan = ufunc_op(np.tan)
arcsin = ufunc_op(np.arcsin)
arccos = ufunc_op(np.arccos)
arctan = ufunc_op(np.arctan)
sinh = ufunc_op(np.sinh)
cosh = ufunc_op(np.cosh)
tanh = ufunc_op(np.tanh)
maximum = ufunc_op(np.maximum)
minimum = ufunc_op(np.minimum)
fmax = ufunc_op(np.fmax)
fmin = ufunc_op(np.fmin)
fmod = ufunc_op(np.fmod)
fabs = ufunc_op(np.fabs)
copysign = ufunc_op(np.copysign)
heaviside = ufunc_op(np.heaviside)
nextafter = ufunc_op(np.nextafter)
ldexp = ufunc_op(np.ldexp)
cbrt = ufunc_op(np.cbrt)
exp2 = ufunc_op(np.exp2)
log2 = ufunc_op(np.log2)
log10 = ufunc_op(np.log10)
arcsinh = ufunc_op(np.arcsinh)
arccosh = ufunc_op(np.arccosh)
arctanh = ufunc_op(np.arctanh)
arctan2 = ufunc_op(np.arctan2)
hypot = ufunc_op(np.hypot)
logaddexp = ufunc_op(np.logaddexp)
logaddexp2 = ufunc_op(np.logaddexp2)
deg2rad = ufunc_op(np.deg2rad)
radians = ufunc_op(np.radians)
rad2deg = ufunc_op(np.rad2deg)
degrees = ufunc_op(np.degrees)

for _name in """
    equal not_equal less less_equal greater greater_equal isfinite isinf isnan signbit sign
    logical_and logical_or logical_xor logical_not floor ceil trunc rint floor_divide spacing
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count gcd lcm
""".split():
    ufunc_op(getattr(np, _name), Kind.CONSTANT)

_real_sign = FUNCTIONS[np.sign]
NO_DERIVATIVE.remove(np.sign)


@implements(np.sign)
def sign(x: Any) -> Array:
    x = asarray(x)
    if x.dtype.kind != "c":
        return _real_sign(x)
    nonzero = x != 0
    return keep(x / where(nonzero, np.abs(x), 1), nonzero)[()]


@implements(np.float_power)
def float_power(x: Any, y: Any) -> Array:
    x, y = asarray(x), operand(y)
    dtype = np.result_type(x, y, np.float64)
    return np.power(cast(x, dtype), y)


@implements(np.divmod)
def divmod_(x: Any, y: Any) -> tuple[Array, Array]:
    x, y = operand(x), operand(y)
    return np.floor_divide(x, y), np.remainder(x, y)


@primitive(Kind.ELEMENTWISE)
def fractional_part(x: Array) -> Array:
    return np.modf(x)[0]


@implements(np.modf)
def modf(x: Any) -> tuple[Array, Array]:
    fraction = fractional_part(x := asarray(x))
    return fraction, np.trunc(cast(x, fraction.dtype))


@primitive(Kind.CONSTANT)
def binary_exponent(x: Array) -> Array:
    return np.frexp(x)[1]


@implements(np.frexp)
def frexp(x: Any) -> tuple[Array, Array]:
    exponent = binary_exponent(x := asarray(x))
    return np.ldexp(x, -exponent), exponent


@primitive(Kind.ELEMENTWISE)
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@primitive(Kind.ELEMENTWISE)
def keep(x: Array, mask: Array) -> Array:
    """`x` where the boolean `mask` is true, and zero elsewhere."""
    return np.where(mask, x, 0)


@primitive(Kind.ELEMENTWISE)
def share(x: Array, kept: Array, ties: Array) -> Array:
    """`keep(x, kept)`, but half of it where `ties`, a mask of the same shape, is true."""
    return np.where(kept, np.where(ties, 0.5 * x, x), 0)


@primitive(Kind.LINEAR, view=True)
def real(x: Array) -> Array:
    return x.real


@primitive(Kind.LINEAR, view=True)
def imag(x: Array) -> Array:
    return x.imag


@primitive(Kind.ELEMENTWISE)
def complex_(x: Array, y: Array) -> Array:
    """`x + 1j * y`, in which an infinite `y` does not spoil the real part."""
    z = np.empty(np.broadcast(x, y).shape, np.result_type(x, y, 1j))
    z.real, z.imag = x, y
    return z[()]


@implements(np.real)
def real_(val: Any) -> Array:
    x = asarray(val)
    return real(x) if x.dtype.kind == "c" else x


@implements(np.imag)
def imag_(val: Any) -> Array:
    x = asarray(val)
    return imag(x) if x.dtype.kind == "c" else call_constant(np.imag, x)


def conj(x: Array) -> Array:
    """`np.conjugate`, without the copy of a real array."""
    return np.conjugate(x) if np.iscomplexobj(x) else x


@implements(np.where)
def where_(condition: Any, /, *branches: Any) -> Array:
    if not branches:
        return np.nonzero(asarray(condition))
    if len(branches) != 2:
        raise ValueError("either both or neither of x and y should be given")
    condition = asarray(condition)
    return where(condition if condition.dtype == bool else condition != 0, *branches)


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    **ufunc_options: Any,
) -> Array:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = asarray(a)
    if x.dtype.kind in "iu":  # as in NumPy, a Python int beyond the dtype's range bounds nothing
        limits = np.iinfo(x.dtype)
        low = None if isinstance(low, int) and low <= limits.min else low
        high = None if isinstance(high, int) and high >= limits.max else high
    if low is not None and high is not None:
        x, low = np.maximum(x, operand(low)), None
    if low is None and high is None:
        return into(out, np.positive(x, **ufunc_options))
    ufunc, bound = (np.minimum, high) if low is None else (np.maximum, low)
    return ufunc(x, operand(bound), out=out, **ufunc_options)


@implements(np._core.umath.clip)  # type: ignore[attr-defined]
def clip_ufunc(x: Any, low: Any, high: Any) -> Array:
    """What the `clip` method of a plain array calls."""
    return clip(x, low, high)
