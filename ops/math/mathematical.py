"""NumPy's mathematical functions that are not ufuncs, and those of `numpy.emath`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import Array
from tape.backends.halves import finfo, kind_of
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import as_ndarray, asarray, cast, is_scalar, operand
from tape.ops.dispatch import NO_DERIVATIVE, call_constant, implements
from tape.ops.math.elementwise import complex_
from tape.ops.protocols.storing import into


@primitive(Kind.ELEMENTWISE)
def sinc(x: Array, *, order: int) -> Array:
    """The derivative of `np.sinc` of this order."""
    if order == 0:
        return np.sinc(x)
    t = np.pi * x.astype(np.promote_types(x.dtype, np.float64))
    with np.errstate(all="ignore"):
        # Differentiating t f = sin t gives t f^(n) + n f^(n-1) = sin^(n) t, which cancels near 0.
        cycle = np.sin(t), np.cos(t), -np.sin(t), -np.cos(t)
        far = cycle[0] / t
        for n in range(1, order + 1):
            far = (cycle[n % 4] - n * far) / t
        near = 0  # Taylor's series
        for k in reversed(range(order % 2, 24 + 2 * order, 2)):
            near = near * t * t + (-1) ** ((k + order) // 2) / (math.factorial(k) * (k + order + 1))
        result = np.where(np.abs(t) < 1 + order / 2, near * t ** (order % 2), far)
    return (np.pi**order * result).astype(x.dtype)


@implements(np.sinc)
def sinc_(x: Any) -> Array:
    return sinc(asarray(x), order=0)


_I0_NODES = np.cos((np.arange(64) + 0.5) * np.pi / 128)
"""Enough for double precision up to where I0 overflows."""


@primitive(Kind.ELEMENTWISE)
def i0(x: Array, *, order: int) -> Array:
    """The derivative of `np.i0` of this order.

    I0(x) is the mean of cosh(x cos t) over t. The integrand is periodic, so the midpoint rule
    converges exponentially, and all its terms have one sign.
    """
    if order == 0:
        return np.i0(x)
    wide, hyperbolic = x.astype(np.float64), np.sinh if order % 2 else np.cosh
    mean: Array = sum(c**order / _I0_NODES.size * hyperbolic(c * wide) for c in _I0_NODES)
    return mean.astype(x.dtype)


@implements(np.i0)
def i0_(x: Any) -> Array:
    return i0(asarray(x), order=0)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Array:
    z = asarray(z)
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Array:
    return into(out, np.trunc(asarray(x)))


NO_DERIVATIVE.add(np.fix)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    x = asarray(x)

    def finite(part: Array) -> Array:
        largest = finfo(part.dtype).max
        for found, value in (
            (np.isnan(part), nan),
            (part == np.inf, largest if posinf is None else posinf),
            (part == -np.inf, -largest if neginf is None else neginf),
        ):
            part = np.where(found, cast(asarray(value), part.dtype), part)
        return part

    if x.dtype.kind == "c":
        result = complex_(finite(x.real), finite(x.imag))
    else:
        result = finite(x) if kind_of(x.dtype) == "f" else np.copy(x)
    if not copy and not is_scalar(x):
        result = into(x, result)
    return result if result.ndim else result[()]


@implements(np.real_if_close)
def real_if_close(a: Any, tol: Any = 100) -> Array:
    x = as_ndarray(asarray(a))
    if x.dtype.kind != "c":
        return x
    bound = tol * np.finfo(x.dtype).eps if tol > 1 else tol
    return x.real if np.all(np.abs(x.imag) < bound) else x


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    p, period = asarray(p), operand(period)
    unwrapped = call_constant(np.unwrap, p, discont, axis, period=period)
    if unwrapped.dtype.kind != "f":
        return unwrapped
    turns = np.rint((unwrapped - p) / period)
    return cast(p + turns * period, unwrapped.dtype)


def _complex_if(x: Any, outside: Callable[[Array], Array]) -> Array:
    """`x`, made complex if any real element is `outside` the domain of the real function."""
    x = asarray(x)
    if x.dtype.kind == "c" or not np.any(outside(x)):
        return x
    return cast(x, np.complex64 if x.dtype.char in "fbBhH" else np.complex128)


def _negative(x: Array) -> Array:
    return x < 0


def _beyond_one(x: Array) -> Array:
    return np.abs(x) > 1


def _continue(ufunc: np.ufunc, outside: Callable[[Array], Array]) -> None:
    @implements(getattr(np.emath, ufunc.__name__))
    def continued(x: Any) -> Array:
        return ufunc(_complex_if(x, outside))


_ufunc: np.ufunc
for _ufunc in (np.sqrt, np.log, np.log2, np.log10):
    _continue(_ufunc, _negative)
for _ufunc in (np.arcsin, np.arccos, np.arctanh):
    _continue(_ufunc, _beyond_one)


@implements(np.emath.logn)
def logn(n: Any, x: Any) -> Array:
    return np.log(_complex_if(x, _negative)) / np.log(_complex_if(n, _negative))


@implements(np.emath.power)
def power(x: Any, p: Any) -> Array:
    p = asarray(p)
    if p.dtype.kind == "i" and np.any(p < 0):
        p = p * 1.0
    return np.power(_complex_if(x, _negative), p)
