"""Elementwise primitives, in terms of the ops that have an expression."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tape.compiler.graph import Call
from tape.compiler.lowering.builder import Scope, Unsupported
from tape.compiler.lowering.state import Recipe, State, lowers
from tape.compiler.nodes import NUMBER, Ref, code_of
from tape.core.operation import PRIMITIVES
from tape.core.symbols import PYTHON_TYPES, Form, Layout

_DIRECT = """
    add subtract multiply divide negative sign maximum minimum fmax fmin remainder floor_divide
    fmod fabs copysign sqrt cbrt floor ceil trunc rint exp exp2 expm1 log log2 log10 log1p hypot
    sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh
    equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit
    bitwise_and bitwise_or bitwise_xor invert where
""".split()

RECIPES: dict[str, Recipe] = {}


def _direct(op: str, do: Scope, *operands: Ref) -> Ref:
    return do(op, *operands)


def recipe(function: Recipe) -> Recipe:
    RECIPES[function.__name__.rstrip("_")] = function
    return function


def same(do: Scope, x: Ref) -> Ref:
    return x


RECIPES |= {name: partial(_direct, name) for name in _DIRECT}
RECIPES |= {f"scipy_{name}": partial(_direct, name) for name in ("erf", "erfc", "gammaln")}
RECIPES |= {f"logical_{name}": partial(_direct, f"bitwise_{name}") for name in ("and", "or", "xor")}
RECIPES |= dict.fromkeys(("copy", "lay_out", "astype", "positive"), same)
RECIPES["logical_not"] = partial(_direct, "invert")


def _is_complex(x: Ref) -> bool:
    return x[0].dtype[0] == "c"


@recipe
def with_value(do: Scope, x: Ref, value: Ref) -> Ref:
    return value


@recipe
def square(do: Scope, x: Ref) -> Ref:
    return do("multiply", x, x)


@recipe
def reciprocal(do: Scope, x: Ref) -> Ref:
    return do("divide", do.like(1, x), x)


@recipe
def power(do: Scope, x: Ref, y: Ref) -> Ref:
    n = float(y[0].attr) if y[0].kind is NUMBER else math.nan
    if n == 0.5:
        return do("sqrt", x)
    if n % 1 == 0.5 and abs(n) < 8 and not _is_complex(x):
        x = do("where", do("equal", x, do.like(-math.inf, x)), do.like(math.inf, x), x)
        root = do("sqrt", do("add", x, do.like(0, x)))  # as for pow, -0 counts as 0
        size = do("multiply", power(do, do("fabs", x), do.like(abs(n) - 0.5, x)), root)
        return size if n > 0 else reciprocal(do, size)
    if not (n.is_integer() and abs(n) <= 16):
        return do("power", x, y)
    result = base = x if n > 0 else reciprocal(do, x) if n else do.like(1, x)
    for bit in f"{abs(int(n)):b}"[1:]:
        result = square(do, result) if bit == "0" else do("multiply", square(do, result), base)
    return result


@recipe
def absolute(do: Scope, x: Ref) -> Ref:
    return do("hypot", do("real", x), do("imag", x)) if _is_complex(x) else do("absolute", x)


@recipe
def conjugate(do: Scope, x: Ref) -> Ref:
    return do("complex", do("real", x), do("negative", do("imag", x))) if _is_complex(x) else x


@recipe
def complex_(do: Scope, x: Ref, y: Ref) -> Ref:
    return do("complex", x, y)


@recipe
def keep(do: Scope, x: Ref, mask: Ref) -> Ref:
    return do("where", mask, x, do.like(0, x))


@recipe
def share(do: Scope, x: Ref, kept: Ref, ties: Ref) -> Ref:
    return keep(do, do("where", ties, do("multiply", do.like(0.5, x), x), x), kept)


@recipe
def gap(do: Scope, x: Ref, y: Ref) -> Ref:
    return keep(do, do("subtract", x, y), do("not_equal", x, y))


@recipe
def one_minus_square(do: Scope, x: Ref) -> Ref:
    one = do.like(1, x)
    return do("multiply", do("subtract", one, x), do("add", one, x))


def _decay(do: Scope, x: Ref) -> Ref:
    return do("exp", do("negative", do("fabs", x)))


@recipe
def logistic(do: Scope, x: Ref) -> Ref:
    small, one = _decay(do, x), do.like(1, x)
    above = do("where", do("less", x, do.like(0, x)), small, one)
    return do("divide", above, do("add", one, small))


RECIPES["scipy_expit"] = logistic


@recipe
def logaddexp(do: Scope, x: Ref, y: Ref) -> Ref:
    return do("add", do("maximum", x, y), do("log1p", _decay(do, gap(do, x, y))))


@recipe
def scipy_ndtr(do: Scope, x: Ref) -> Ref:
    return do("multiply", do.like(0.5, x), do("erfc", do("multiply", x, do.like(-(0.5**0.5), x))))


_CONDITIONS = {"where": (0,), "keep": (1,), "share": (1, 2)}


@lru_cache(maxsize=4096)
def _dtypes(name: str, result: Layout, *operands: Any) -> tuple[str, ...] | None:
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
    loop = reference.resolve_dtypes((*map(_promoted_as, operands), None))[:-1]
    return tuple(map(code_of, loop)) if len(set(loop)) == 1 else None


def _promoted_as(x: Any) -> Any:
    if type(x) is Layout:
        return PYTHON_TYPES[x.dtype.kind] if x.form is Form.WEAK else x.dtype
    return x if x in (int, float, complex) else np.dtype(x)


@lowers(*RECIPES)
def elementwise(state: State, call: Call) -> None:
    name, operands, _, (number,), _ = call
    kinds: list[Any] = [x[2] if type(x) is tuple else type(x) for x in operands]
    if (dtypes := _dtypes(name, state.layouts[number], *kinds)) is None:
        raise Unsupported
    chosen, halves = RECIPES[name], state.builder.halves
    if halves and chosen is not same and any(dtype in halves for dtype in dtypes):
        chosen = partial(_in_single_precision, chosen, code_of(state.layouts[number].dtype))
    state.define(number, chosen, operands, dtypes)


def _in_single_precision(chosen: Recipe, result: str, do: Scope, *operands: Ref) -> Ref:
    """An op on halves rounds once, as NumPy's does."""
    wide = [do.cast(x, "f4") if x[0].dtype in do.builder.halves else x for x in operands]
    return do.cast(chosen(do, *wide), result)
