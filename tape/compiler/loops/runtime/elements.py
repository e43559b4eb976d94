"""The C for one op on single elements, from the recipes that all compiled code shares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tape.backends import DType
from tape.compiler.codegen import expressions
from tape.compiler.ir.nodes import MAP, NUMBER, code_of
from tape.compiler.loops.ir.statements import Value
from tape.compiler.passes.lowering.builder import Unsupported
from tape.compiler.passes.lowering.elementwise import RECIPES


class _Operand(NamedTuple):
    """What a recipe asks of a node, with its name in C."""

    text: str
    dtype: str
    kind: str = MAP
    attr: Any = None


class _Scope:
    """Takes the place of a `Scope` in a recipe, and writes a declaration for each step."""

    def __init__(self, name: str) -> None:
        self.name, self.lines = name, list[str]()

    def __call__(self, op: str, *args: Sequence[_Operand]) -> Sequence[_Operand]:
        dtype = args[-1][0].dtype
        if not expressions.exists(op, dtype):
            raise Unsupported
        name, result = f"{self.name}_{len(self.lines)}", expressions.result_dtype(op, dtype)
        text = expression(op, dtype, [arg[0].text for arg in args])
        self.lines.append(f"const {result} {name} = {text};")
        return (_Operand(name, result),)

    def like(self, number: float, x: Sequence[_Operand]) -> Sequence[_Operand]:
        return (_constant(np.array(number, x[0].dtype)[()]),)


def expression(op: str, code: str, operands: Sequence[str]) -> str:
    """As in NumPy, integers wrap around. C promises that only for unsigned ones."""
    if code[0] in "iu" and op in ("add", "subtract", "multiply", "negative"):
        operands = [f"(u8){text}" for text in operands]
    return expressions.expression(op, code, operands)


def _constant(number: Any) -> _Operand:
    is_real = number.dtype.kind != "c" or not number.imag
    return _Operand(literal(number), code_of(number.dtype), NUMBER if is_real else MAP, number.real)


def literal(number: Any) -> str:
    """A NumPy scalar in C, exactly."""
    code = code_of(number.dtype)
    if code[0] == "c":
        part = expressions.PART_OF[code]
        return f"complex_{part}({literal(number.real)}, {literal(number.imag)})"
    if code[0] != "f":
        text = f"({code}){int(number) % 2**64}ull" if abs(int(number)) >> 31 else str(int(number))
    elif math.isfinite(number):  # the fewest digits that give the same number again
        text = repr(float(number)) + "f" * (code == "f4")
    else:
        text = f"({code}){'NAN' if np.isnan(number) else '-' * bool(number < 0) + 'INFINITY'}"
    return text if text[0].isdigit() else f"({text})"


def declarations(value: Value, name: str, operands: Sequence[str]) -> list[str]:
    """Lines of C that leave the value in a new variable. `operands` spell its arguments."""
    scope, code = _Scope(name), code_of(value.dtype)
    if value.op == "is_kept":
        result = f"is_kept_{code_of(value.args[0].dtype)}({operands[0]})"
    elif value.op in ("cast", "within", "same"):
        result = operands[0]
    elif value.op in ("real", "imag"):
        result = f"{value.op}_{code_of(value.args[0].dtype)}({operands[0]})"
    else:
        args = [
            (_constant(arg.attr) if arg.op == "constant" else _Operand(text, code_of(arg.dtype)),)
            for arg, text in zip(value.args, operands, strict=True)
        ]
        recipe: Any = RECIPES[value.op]
        result = recipe(scope, *args)[0].text
    last = f"const {code} {result} = "
    if scope.lines and scope.lines[-1].startswith(last):  # so it needs no second name
        result = scope.lines.pop().removeprefix(last).removesuffix(";")
    return [*scope.lines, f"const {code} {name} = {result};"]


@lru_cache(maxsize=1024)
def is_native(op: str, dtypes: tuple[DType, ...], exponent: Any = None) -> bool:
    """Whether there is C for an op on these dtypes. For `power` that depends on the exponent."""
    args = [Value("load", dtype) for dtype in dtypes]
    if exponent is not None:
        args[-1] = Value("constant", dtypes[-1], attr=dtypes[-1].type(exponent))
    try:
        declarations(Value(op, dtypes[-1], tuple(args)), "", [""] * len(args))
    except Unsupported:
        return False
    return True
