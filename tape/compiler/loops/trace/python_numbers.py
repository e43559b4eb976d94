"""Python's operators on its own numbers, in a rolled loop: bools add up, and ints never wrap."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tape.compiler.loops.ir.builder import COMPARISONS, Builder
from tape.compiler.loops.ir.statements import BOOL, DOUBLE, INDEX, Failure, Value
from tape.compiler.loops.lowering.arrays import CannotRoll
from tape.compiler.loops.runtime.elements import is_native

_OPS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "neg": "negative",
    "pos": "same",
    "abs": "absolute",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
_TOO_LARGE = Failure("one of its integers outgrows 64 bits")


def operate(builder: Builder, name: str, operands: Sequence[Value]) -> Value:
    """`name` is that of a function in `operator`."""
    if name in ("lshift", "rshift"):
        scale = _whole_power(builder, builder.integer(2), builder.cast(operands[1], INDEX))
        return operate(builder, "mul" if name == "lshift" else "floordiv", [operands[0], scale])
    op, dtype = _OPS[name], np.result_type(*[x.dtype for x in operands])
    if dtype == BOOL and not (op.startswith("bitwise") or op in COMPARISONS):
        dtype = INDEX
    if dtype == INDEX and (op == "divide" or (op == "power" and operands[1].high < 0)):
        dtype = DOUBLE
    args = [builder.cast(x, dtype) for x in operands]
    if op in ("divide", "floor_divide", "remainder"):
        builder.check(
            builder.apply("not_equal", operands[1], builder.constant(0, operands[1].dtype)),
            Failure(),
        )
    if dtype == INDEX and op == "power":
        return _whole_power(builder, *args)
    exponent = args[-1].attr if op == "power" and args[-1].op == "constant" else None
    if not is_native(op, (dtype,) * len(args), exponent):
        raise CannotRoll(f"it applies `{name}` to Python numbers of a kind that it has no code for")
    if dtype == INDEX and op in ("add", "subtract", "multiply"):
        return _without_overflow(builder, op, args)
    return builder.apply(
        op, *args, dtype=DOUBLE if op == "absolute" and dtype.kind == "c" else None
    )


def _is_below(builder: Builder, x: Value, limit: float) -> Value:
    return builder.apply("less", builder.apply("fabs", x), builder.constant(limit, DOUBLE))


def _without_overflow(builder: Builder, op: str, args: Sequence[Value]) -> Value:
    sizes = [max(abs(x.low), abs(x.high)) for x in args]
    if not (math.prod(sizes) if op == "multiply" else sum(sizes)) < 2**62:
        roughly = builder.apply(op, *[builder.cast(x, DOUBLE) for x in args])
        builder.check(_is_below(builder, roughly, 2.0**62), _TOO_LARGE)
    return builder.apply(op, *args)


def _whole_power(builder: Builder, base: Value, exponent: Value) -> Value:
    if exponent.op == "constant" and 0 <= exponent.attr <= 4:
        result = builder.integer(1)
        for _ in range(exponent.attr):
            result = _without_overflow(builder, "multiply", [result, base])
        return result
    negative = Failure("it raises an integer to a negative power, which gives a float")
    builder.check(builder.on_integers("greater_equal", exponent, 0), negative)
    result = builder.apply("power", builder.cast(base, DOUBLE), builder.cast(exponent, DOUBLE))
    builder.check(_is_below(builder, result, 2.0**53), _TOO_LARGE)  # up to there a double is exact
    return builder.cast(builder.apply("rint", result), INDEX)


def whole_number(builder: Builder, x: Value) -> Value:
    """`int(x)`."""
    if x.dtype.kind == "f":
        builder.check(_is_below(builder, builder.cast(x, DOUBLE), 2.0**62), Failure())
    return builder.cast(x, INDEX)
