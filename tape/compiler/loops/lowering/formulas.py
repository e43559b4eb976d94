"""Ops that have no scalar code, as NumPy code in terms of those that have.

They serve exported code, which cannot call NumPy, and loops on small arrays, for which a call is
slow. A formula gives only the value: all derivatives have been taken by the time that it is used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.compiler.loops.ir.statements import BOOL, Buffer, Callback, Failure
from tape.compiler.loops.lowering import arrays
from tape.compiler.loops.lowering.arrays import Strided
from tape.compiler.loops.lowering.region import Region
from tape.compiler.trace import layouts
from tape.core import recording
from tape.core.modes.symbols import Symbol
from tape.core.mutation.window import Slot, fill
from tape.core.tensor import Tensor, current, wrap
from tape.ops.lowering import IN_SIMPLER_OPS
from tape.ops.math.elementwise import complex_

Formula = Callable[..., Any]

FORMULAS: dict[Any, Formula] = dict(IN_SIMPLER_OPS)
"""By the name of a primitive, or by the function that an opaque op calls."""


class NoFormula(Exception):  # noqa: N818 (users see a TapeError)
    pass


class FormulaRegion(Region):
    """A region in which nothing calls back into Python."""

    formulas: Mapping[Any, Formula] = FORMULAS

    def capture(self, array: Array) -> Strided:
        buffer = Buffer(array.dtype, array.size, constant=array.flatten())
        return self.whole(buffer, layouts.dense(array.dtype, array.shape))

    def run_unlowered(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        tensors = [wrap(self._as_symbol(x)) if hasattr(x, "dtype") else x for x in operands]
        with recording.inside(recording.Frame(quiet=True, trace=self)), np.errstate(all="ignore"):
            found = apply_formula(name, tensors, attrs)
        return (
            tuple(map(self._as_symbol, found)) if type(found) is tuple else self._as_symbol(found)
        )

    def _as_symbol(self, x: Any) -> Symbol:
        data = current(x) if isinstance(x, Tensor) else x
        return data if isinstance(data, Symbol) else self.symbol(self.operand(data))

    def expand(self, callback: Callback) -> dict[Buffer, Buffer]:
        """Trace a callback on buffers of its own. Returns the one that each of them stands for."""

        def whole(buffer: Buffer) -> Strided:
            return self.whole(buffer, layouts.dense(buffer.dtype, (buffer.size,)))

        own = {b: Buffer(b.dtype, b.size) for b in (*callback.inputs, *callback.outputs)}
        given = [wrap(self.symbol(whole(own[buffer]))) for buffer in callback.inputs]
        for buffer, y in zip(callback.outputs, callback.function(*given), strict=True):
            data = current(y) if isinstance(y, Tensor) else y
            arrays.assign(self.builder, whole(own[buffer]), self.operand(data))
        return {ours: buffer for buffer, ours in own.items()}


def formula(*keys: Any, into: dict[Any, Formula] = FORMULAS) -> Callable[[Formula], Formula]:
    """With no keys, it is for the primitive of its own name."""

    def register(function: Formula) -> Formula:
        into.update(dict.fromkeys(keys or [function.__name__], function))
        return function

    return register


def apply_formula(key: Any, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    function = region().formulas.get(key)
    if function is None or (found := function(*operands, **attrs)) is NotImplemented:
        raise NoFormula
    return found


def region() -> Any:
    return recording.frame().trace


def constant(array: Any) -> Array:
    """A plain array as a Tensor of the region, which may be written and indexed by others."""
    return wrap(region().adopt(np.asarray(array)))


def require(condition: Array, reason: str = "") -> None:
    """Stop with an error code unless it holds everywhere."""
    builder, x = region().builder, region().array(current(condition))
    for index in arrays.points(builder, x.shape, parallel=False):
        builder.check(builder.cast(arrays.element(builder, x, index), BOOL), Failure(reason))


def real_operands(*operands: Any) -> list[Array]:
    """As Tensors of the real float dtype that NumPy's functions would work in."""
    dtype = np.result_type(*[x * 1 if isinstance(x, Tensor) else x for x in operands], 0.0)
    if dtype.kind != "f":
        raise NoFormula
    return [(x if isinstance(x, Tensor) else constant(x)).astype(dtype) for x in operands]


# Elementwise ops.


@formula("deg2rad", "radians")
def _to_radians(x: Array) -> Array:
    return x * (math.pi / 180)


@formula("rad2deg", "degrees")
def _to_degrees(x: Array) -> Array:
    return x * (180 / math.pi)


@formula()
def heaviside(x: Any, at_zero: Any) -> Array:
    x, at_zero = real_operands(x, at_zero)
    return np.where(x == 0, at_zero, np.maximum(np.sign(x), 0))


@formula()
def logaddexp2(x: Any, y: Any) -> Array:
    x, y = real_operands(x, y)
    return np.maximum(x, y) + np.log1p(np.exp2(np.where(x == y, 0, -abs(x - y)))) / math.log(2)


@formula()
def fractional_part(x: Array) -> Array:
    return np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x)


@formula()
def power(x: Any, y: Any) -> Array:
    """Of integers, by squaring."""
    if (dtype := np.result_type(x, y)).kind not in "iu":
        raise NoFormula
    x, y = [(z if isinstance(z, Tensor) else constant(z)).astype(dtype) for z in (x, y)]
    require(y >= 0)
    result = np.ones_like(x)
    for bit in range(8 * dtype.itemsize - (dtype.kind == "i")):
        result, x = np.where(y & (1 << bit), result * x, result), x * x
    return result


def _complex_exp(x: Array, y: Array) -> Array:
    return complex_(np.exp(x) * np.cos(y), np.where(y == 0, y, np.exp(x) * np.sin(y)))


def _complex_sqrt(x: Array, y: Array) -> Array:
    """The larger part comes first, so that nothing cancels."""
    large = np.sqrt(np.hypot(x, y) / 2 + abs(x) / 2)
    small = np.where(y == 0, 0, abs(y) / large / 2)
    return complex_(np.where(x < 0, small, large), np.copysign(np.where(x < 0, large, small), y))


_IN_PARTS: dict[str, Callable[[Array, Array], Array]] = {
    "exp": _complex_exp,
    "sqrt": _complex_sqrt,
    "log": lambda x, y: complex_(np.log(np.hypot(x, y)), np.arctan2(y, x)),
    "sin": lambda x, y: complex_(np.sin(x) * np.cosh(y), np.cos(x) * np.sinh(y)),
    "cos": lambda x, y: complex_(np.cos(x) * np.cosh(y), -np.sin(x) * np.sinh(y)),
    "sinh": lambda x, y: complex_(np.sinh(x) * np.cos(y), np.cosh(x) * np.sin(y)),
    "cosh": lambda x, y: complex_(np.cosh(x) * np.cos(y), np.sinh(x) * np.sin(y)),
}


def _in_parts(name: str) -> Formula:
    def of_complex(z: Array) -> Array:
        if z.dtype.kind != "c":
            raise NoFormula
        return _IN_PARTS[name](z.real, z.imag)

    return of_complex


FORMULAS |= {name: _in_parts(name) for name in _IN_PARTS}
FORMULAS |= dict.fromkeys(("floor", "ceil", "trunc"), lambda whole: whole.copy())


@formula()
def isinf(x: Array) -> Array:
    return np.isinf(x.real) | np.isinf(x.imag) if x.dtype.kind == "c" else np.zeros_like(x, bool)


@formula()
def isfinite(x: Array) -> Array:
    return ~(np.isinf(x) | np.isnan(x))


@formula()
def sign(z: Array) -> Array:
    return np.where(z == 0, z, z / abs(z))


# Reductions, scans and sums by index.


@formula()
def running_product(x: Array, *, axis: int) -> Array:
    dtype = np.cumprod(np.ones(1, x.dtype)).dtype
    builder, result = region().builder, region().array(current(x.astype(dtype)))
    outer = [builder.integer(1) if k == axis else n for k, n in enumerate(result.shape)]
    for index in arrays.points(builder, outer):
        product = builder.variable(builder.constant(1, dtype))
        for (position,) in arrays.points(builder, [result.shape[axis]], parallel=False):
            index[axis] = position
            factors = builder.load(product), arrays.element(builder, result, index)
            builder.store(product, 0, after := builder.apply("multiply", *factors))
            builder.store(result.buffer, result.at(builder, index), after)
    return wrap(region().symbol(result))


@formula()
def convolution_window(x: Array, y: Array, *, start: int, size: int) -> Array:
    long, short = (x, y) if len(x) >= len(y) else (y, x)
    padded = np.pad(long, len(short) - 1)[start : start + size + len(short) - 1]
    return np.lib.stride_tricks.sliding_window_view(padded, len(short)) @ short[::-1]


@formula()
def written_last(*indices: Array, shape: Shape, key: Any) -> Array:
    turns, key = constant(np.zeros(shape, np.intp)), fill(key, indices)
    order = np.arange((selected := turns[key]).size).reshape(selected.shape)
    turns[key] = order
    return turns[key] == order


@formula()
def gather(x: Array, *indices: Array, key: Any) -> Array:
    """Index arrays that stand apart give the first axes, as they would if they stood first."""
    given = iter(indices)
    items = [next(given) if item is Slot.ARRAY else item for item in key]
    chosen = [k for k, item in enumerate(items) if isinstance(item, Tensor | int)]
    whole = x[tuple([slice(None) if k in chosen else item for k, item in enumerate(items)])]
    rest = next((k for k, item in enumerate(items) if item is ...), len(items))
    axes = [k if k < rest else k - len(items) for k in chosen]
    return np.moveaxis(whole, axes, range(len(axes)))[tuple([items[k] for k in chosen])]


# NumPy's functions that have no derivative.


@formula()
def opaque(*operands: Array, function: Any) -> Any:
    if (using := region().formulas.get(function.func)) is None:
        raise NoFormula
    return function(*operands, using=using)


@formula()
def opaque_by_axis(x: Array, *, axis: Any, function: Any) -> Array:
    return apply_formula(function.func, [x, axis], function.keywords)


@formula(np.all)
def _all(x: Array, axis: Any = None, keepdims: bool = False, **others: Any) -> Array:
    return ~_any(x == 0, axis, keepdims, **others)


@formula(np.any)
def _any(x: Array, axis: Any = None, keepdims: bool = False, where: Any = True) -> Array:
    return np.sum((x != 0) & where, axis, keepdims=keepdims) > 0


@formula(np.count_nonzero)
def _count_nonzero(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return np.sum(x != 0, axis, keepdims=keepdims)


def _position_of(extreme: Formula) -> Formula:
    def position(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        if axis is None:
            first = position(x.ravel(), 0)
            return first.reshape((1,) * x.ndim) if keepdims else first
        is_best = (x == extreme(x, axis, keepdims=True)) | (x != x)
        places = np.arange(n := x.shape[axis]).reshape(n, *[1] * (x.ndim - 1 - axis % x.ndim))
        return np.min(np.where(is_best, places, n), axis, keepdims=keepdims)

    return position


FORMULAS |= {np.argmax: _position_of(np.max), np.argmin: _position_of(np.min)}


@formula(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    is_near = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)
    return is_near | (a == b) | (np.isnan(a) & np.isnan(b) & equal_nan)


@formula(np.round, np.around)
def _round(x: Array, decimals: int = 0) -> Array:
    if x.dtype.kind != "f":
        raise NoFormula
    scale = 10.0 ** abs(decimals)
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale
