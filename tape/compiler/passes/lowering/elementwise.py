"""Elementwise primitives, in terms of the ops that have an expression."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tape.compiler.ir.graph import Call
from tape.compiler.ir.nodes import NUMBER, Ref, code_of
from tape.compiler.passes.lowering.builder import Emitter, Unsupported
from tape.compiler.passes.lowering.state import Recipe, State, lowers
from tape.core.modes.symbols import PYTHON_TYPES, Form, Layout
from tape.core.operation import PRIMITIVES

_DIRECT = """
    add subtract multiply divide negative sign maximum minimum fmax fmin remainder floor_divide
    fmod fabs copysign sqrt cbrt floor ceil trunc rint exp2 expm1 log log2 log10 log1p hypot
    sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh
    equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit
    bitwise_and bitwise_or bitwise_xor invert where
""".split()

RECIPES: dict[str, Recipe] = {}


def _direct(op: str, emit: Emitter, *operands: Ref) -> Ref:
    return emit(op, *operands)


def recipe(function: Recipe) -> Recipe:
    RECIPES[function.__name__.rstrip("_")] = function
    return function


def same(emit: Emitter, x: Ref) -> Ref:
    return x


RECIPES |= {name: partial(_direct, name) for name in _DIRECT}
RECIPES |= {f"scipy_{name}": partial(_direct, name) for name in ("erf", "erfc", "gammaln")}
RECIPES |= {f"logical_{name}": partial(_direct, f"bitwise_{name}") for name in ("and", "or", "xor")}
RECIPES |= dict.fromkeys(("copy", "lay_out", "astype", "positive"), same)
RECIPES["logical_not"] = partial(_direct, "invert")


def _is_complex(x: Ref) -> bool:
    return x[0].dtype[0] == "c"


@recipe
def with_value(emit: Emitter, x: Ref, value: Ref) -> Ref:
    return value


@recipe
def square(emit: Emitter, x: Ref) -> Ref:
    return emit("multiply", x, x)


@recipe
def reciprocal(emit: Emitter, x: Ref) -> Ref:
    return emit("divide", emit.like(1, x), x)


@recipe
def power(emit: Emitter, x: Ref, y: Ref) -> Ref:
    n = float(y[0].attr) if y[0].kind is NUMBER else math.nan
    if n == 0.5:
        return emit("sqrt", x)
    if n % 1 == 0.5 and abs(n) < 8 and not _is_complex(x):
        x = emit("where", emit("equal", x, emit.like(-math.inf, x)), emit.like(math.inf, x), x)
        root = emit("sqrt", emit("add", x, emit.like(0, x)))  # as for pow, -0 counts as 0
        size = emit("multiply", power(emit, emit("fabs", x), emit.like(abs(n) - 0.5, x)), root)
        return size if n > 0 else reciprocal(emit, size)
    if not (n.is_integer() and abs(n) <= 16):
        return emit("power", x, y)
    result = base = x if n > 0 else reciprocal(emit, x) if n else emit.like(1, x)
    for bit in f"{abs(int(n)):b}"[1:]:
        result = (
            square(emit, result) if bit == "0" else emit("multiply", square(emit, result), base)
        )
    return result


@recipe
def absolute(emit: Emitter, x: Ref) -> Ref:
    return (
        emit("hypot", emit("real", x), emit("imag", x)) if _is_complex(x) else emit("absolute", x)
    )


@recipe
def conjugate(emit: Emitter, x: Ref) -> Ref:
    return (
        emit("complex", emit("real", x), emit("negative", emit("imag", x))) if _is_complex(x) else x
    )


@recipe
def exp(emit: Emitter, x: Ref) -> Ref:
    if not _is_complex(x):
        return emit("exp", x)
    re, im = emit("real", x), emit("imag", x)
    zero, one = emit.like(0, re), emit.like(1, re)
    # A large size is applied in two halves, since a part may be finite though the size is not.
    is_large = emit("greater", re, emit.like(80, re))
    size = emit("exp", emit("where", is_large, emit("multiply", re, emit.like(0.5, re)), re))
    rest = emit("where", is_large, size, one)
    real, imag = (
        emit("multiply", emit("multiply", size, emit(op, im)), rest) for op in ("cos", "sin")
    )
    # With an infinite real part the size is 0 or infinite, even if the angle is not a number.
    has_no_angle = emit("bitwise_and", emit("isinf", re), emit("invert", emit("isfinite", im)))
    vanishes = emit("bitwise_and", has_no_angle, emit("less", re, zero))
    imag = emit("where", emit("equal", im, zero), im, emit("where", vanishes, zero, imag))
    return emit("complex", emit("where", has_no_angle, size, real), imag)


@recipe
def complex_(emit: Emitter, x: Ref, y: Ref) -> Ref:
    return emit("complex", x, y)


@recipe
def keep(emit: Emitter, x: Ref, mask: Ref) -> Ref:
    return emit("where", mask, x, emit.like(0, x))


@recipe
def share(emit: Emitter, x: Ref, kept: Ref, ties: Ref) -> Ref:
    return keep(emit, emit("where", ties, emit("multiply", emit.like(0.5, x), x), x), kept)


@recipe
def gap(emit: Emitter, x: Ref, y: Ref) -> Ref:
    return keep(emit, emit("subtract", x, y), emit("not_equal", x, y))


@recipe
def cosine(emit: Emitter, x: Ref, y: Ref) -> Ref:
    radius, one = emit("hypot", x, y), emit.like(1, x)
    ratio = emit("divide", x, emit("where", emit("equal", radius, emit.like(0, x)), one, radius))
    is_limit = emit("bitwise_and", emit("isinf", x), emit("isfinite", y))
    return emit("where", is_limit, emit("copysign", one, x), ratio)


@recipe
def one_minus_square(emit: Emitter, x: Ref) -> Ref:
    one = emit.like(1, x)
    return emit("multiply", emit("subtract", one, x), emit("add", one, x))


def _decay(emit: Emitter, x: Ref) -> Ref:
    return emit("exp", emit("negative", emit("fabs", x)))


@recipe
def logistic(emit: Emitter, x: Ref) -> Ref:
    small, one = _decay(emit, x), emit.like(1, x)
    above = emit("where", emit("less", x, emit.like(0, x)), small, one)
    return emit("divide", above, emit("add", one, small))


RECIPES["scipy_expit"] = logistic


@recipe
def logaddexp(emit: Emitter, x: Ref, y: Ref) -> Ref:
    return emit("add", emit("maximum", x, y), emit("log1p", _decay(emit, gap(emit, x, y))))


@recipe
def scipy_ndtr(emit: Emitter, x: Ref) -> Ref:
    return emit(
        "multiply", emit.like(0.5, x), emit("erfc", emit("multiply", x, emit.like(-(0.5**0.5), x)))
    )


_CONDITIONS = {"where": (0,), "keep": (1,), "share": (1, 2)}


@lru_cache(maxsize=4096)
def operand_dtypes(name: str, result: Layout, *operands: Any) -> tuple[str, ...] | None:
    """The dtype in which NumPy takes each operand, given its Layout or the type of a number."""
    reference, own = PRIMITIVES[name].op.reference, code_of(result.dtype)
    if name.startswith("logical_"):
        return ("b1",) * len(operands)
    if name == "complex":
        own = code_of(np.finfo(result.dtype).dtype)
    if not isinstance(reference, np.ufunc) or name.startswith("scipy_"):
        return tuple(
            ["b1" if k in _CONDITIONS.get(name, ()) else own for k in range(len(operands))]
        )
    kinds = list(map(_promoted_as, operands))
    if all(kind is int for kind in kinds):  # NumPy would compare them as objects
        kinds = list(map(np.dtype, kinds))
    loop = reference.resolve_dtypes((*kinds, None))[:-1]
    return tuple(map(code_of, loop)) if len(set(loop)) == 1 else None


def _promoted_as(x: Any) -> Any:
    if type(x) is Layout:
        is_weak = x.form is Form.WEAK and x.dtype != bool
        return PYTHON_TYPES[x.dtype.kind] if is_weak else x.dtype
    return x if x in (int, float, complex) else np.dtype(x)


@lowers(*RECIPES)
def elementwise(state: State, call: Call) -> None:
    name, operands, _, (number,), _ = call
    kinds: list[Any] = [x[2] if type(x) is tuple else type(x) for x in operands]
    if (dtypes := operand_dtypes(name, state.layouts[number], *kinds)) is None:
        raise Unsupported
    chosen, halves = RECIPES[name], state.builder.halves
    if halves and chosen is not same and any(dtype in halves for dtype in dtypes):
        chosen = partial(_in_single_precision, chosen, code_of(state.layouts[number].dtype))
    state.define(number, chosen, operands, dtypes)


def _in_single_precision(chosen: Recipe, result: str, emit: Emitter, *operands: Ref) -> Ref:
    """An op on halves rounds once, as NumPy's does."""
    wide = [emit.cast(x, "f4") if x[0].dtype in emit.builder.halves else x for x in operands]
    return emit.cast(chosen(emit, *wide), result)
