"""Python's built-in functions and `math`, on the traced values of a rolled loop."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tape.compiler.loops.ir.statements import BOOL, DOUBLE, INDEX, Failure, Value
from tape.compiler.loops.lowering import arrays
from tape.compiler.loops.lowering.sizes import Size, is_traced
from tape.compiler.loops.trace import control, python_numbers, rolling, sequences
from tape.compiler.loops.trace.lists import Rows
from tape.compiler.loops.trace.loop_trace import LoopTrace, current_loop
from tape.core.modes.symbols import Form
from tape.core.tensor import Tensor
from tape.interop import math as _math

_ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
_TESTS = {"isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite}
_NEVER_RAISE = frozenset(
    "atan atan2 asinh cbrt copysign degrees erf erfc fabs radians tanh".split()
)


def _value(region: LoopTrace, x: Any) -> Value:
    """A single real number. Outside a rolled loop, Python would have to read it."""
    if np.ndim(x) if type(x) is not Size else False:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    if (value := arrays.element(region.builder, region.of(x))).dtype.kind == "c":
        raise TypeError("a complex number cannot be converted to a real one")
    region.needs_rolling = True
    return value


def _conversion(kind: type, convert: Callable[[LoopTrace, Value], Value]) -> Callable[..., Any]:
    def function(region: LoopTrace, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or not is_traced(args[0]) or not current_loop():
            return kind(*args, **kwargs)
        return region.tensor(convert(region, _value(region, args[0])), Form.WEAK)

    return function


_int = _conversion(int, lambda region, x: python_numbers.whole_number(region.builder, x))
_float = _conversion(float, lambda region, x: region.builder.cast(x, DOUBLE))
_bool = _conversion(bool, lambda region, x: region.builder.cast(x, BOOL))


def _round(region: LoopTrace, x: Any, *digits: Any, **named: Any) -> Any:
    if digits or named or not is_traced(x):
        return round(x, *digits, **named)
    return _int(region, x if x.dtype.kind in "biu" else np.rint(x))


def _len(region: LoopTrace, x: Any) -> Any:
    n = x.length() if type(x) is Rows else x.shape[0] if is_traced(x) and x.ndim else len(x)
    return n.number() if type(n) is Size else n


def _extreme(name: str, region: LoopTrace, *args: Any, **options: Any) -> Any:
    """As in Python, the first of equal candidates wins, and gets the whole derivative."""

    def better(best: Any, x: Any) -> Any:
        return control.choose(x < best if name == "min" else x > best, x, best)

    items = (
        args[0].as_array()
        if len(args) == 1 and type(args[0]) is Rows
        else args[0]
        if len(args) == 1
        else args
    )
    if options or not isinstance(items, Tensor | tuple | list) or _len(region, items) == 0:
        return getattr(builtins, name)(*args, **options)
    if isinstance(items, Tensor):
        return rolling.fold(better, items, items[0])
    return reduce(better, items)


def _sum(region: LoopTrace, items: Any, /, start: Any = 0) -> Any:
    items = items.as_array() if type(items) is Rows else items
    return start + np.sum(items, axis=0) if is_traced(items) else sum(items, start)


BUILT_IN: dict[Any, Callable[..., Any]] = {
    "int": _int,
    "float": _float,
    "bool": _bool,
    "round": _round,
    "len": _len,
    "sum": _sum,
    "min": partial(_extreme, "min"),
    "max": partial(_extreme, "max"),
}


def _filled(value: Any) -> Callable[..., Any]:
    def make(region: LoopTrace, shape: Any, dtype: Any = float) -> Any:
        lengths = list(map(region.integer, shape if isinstance(shape, tuple | list) else [shape]))
        for n in lengths:
            region.builder.check(region.builder.on_integers("greater_equal", n, 0), Failure())
        x = arrays.new_array(region.builder, np.dtype(dtype), lengths)
        arrays.assign(region.builder, x, region.builder.constant(value, x.dtype))
        return region.tensor(x, Form.ARRAY)

    return make


def _like(value: Any) -> Callable[..., Any]:
    return lambda region, x, dtype=None: _filled(value)(region, x.shape, dtype or x.dtype)


def _arange(region: LoopTrace, *bounds: Any) -> Any:
    numbers, builder = sequences.sequence(range, *bounds), region.builder
    length = builder.on_integers("maximum", region.integer(numbers.length), 0)
    x = arrays.new_array(builder, INDEX, [length])
    for k in builder.each(length):
        builder.store(x.buffer, k, region.integer(numbers.item(region.tensor(k, Form.WEAK))))
    return region.tensor(x, Form.ARRAY)


CREATORS: dict[Any, Callable[..., Any]] = {
    np.zeros: _filled(0),
    np.empty: _filled(0),
    np.ones: _filled(1),
    np.zeros_like: _like(0),
    np.empty_like: _like(0),
    np.ones_like: _like(1),
    np.arange: _arange,
}


def create(region: LoopTrace, f: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
    """One of NumPy's `CREATORS`, which may be asked for a length that varies."""
    lengths = args if original is np.arange else args[:1]
    if lengths and original in (np.zeros_like, np.empty_like, np.ones_like):
        lengths = getattr(args[0], "shape", ())
    elif lengths and isinstance(lengths[0], tuple | list):
        lengths = tuple(lengths[0])
    if any(map(is_traced, lengths)) and current_loop():
        return CREATORS[original](region, *args, **kwargs)
    return f(*args, **kwargs)


def call_math(region: LoopTrace, name: str, *args: Any, **kwargs: Any) -> Any:
    """A function of `math`. Where that would raise, the loop stops and leaves it to Python."""
    is_scalar = all(map(np.isscalar, args)) or all(
        getattr(x, "ndim", 0) == 0 and type(x) not in (tuple, list, Rows) for x in args
    )
    if kwargs or not any(map(is_traced, args)) or not is_scalar or not current_loop():
        return getattr(_math, name)(*args, **kwargs)
    if name in _ROUNDINGS:
        return _int(
            region,
            args[0]
            if type(args[0]) is Size or args[0].dtype.kind != "f"
            else _ROUNDINGS[name](args[0]),
        )
    builder = region.builder
    given = [builder.cast(_value(region, x), DOUBLE) for x in args]
    if (function := _TESTS.get(name) or _math.DIFFERENTIABLE.get(name)) is None:
        return getattr(_math, name)(*args)
    result = function(*[region.tensor(x, Form.SCALAR) for x in given])
    if not isinstance(result, Tensor):
        region.give_up(f"it calls `math.{name}`")
    value = _value(region, result)
    if name not in _TESTS and name not in _NEVER_RAISE:
        _check_domain(region, given, value)
    return region.tensor(value, Form.WEAK)


def _check_domain(region: LoopTrace, args: list[Value], result: Value) -> None:
    """`math` raises if numbers give a NaN, or if finite numbers give an infinity."""
    builder = region.builder

    def any_is(test: str, values: list[Value]) -> Value:
        return reduce(
            partial(builder.apply, "bitwise_or"),
            [builder.apply(test, x, dtype=BOOL) for x in values],
        )

    with builder.when(builder.apply("invert", any_is("isfinite", [result]))):
        passed_on = builder.apply("bitwise_and", any_is("isinf", args), any_is("isinf", [result]))
        builder.check(builder.apply("bitwise_or", any_is("isnan", args), passed_on), Failure())
