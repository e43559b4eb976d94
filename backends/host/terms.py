"""Stand-ins for arrays, on which elementwise NumPy code runs once to show its steps."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Term(NDArrayOperatorsMixin):
    """An input, or `function(*operands)`. Whatever else code asks of it raises."""

    __slots__ = ("dtype", "function", "operands")

    def __init__(self, dtype: Any, function: Any = None, operands: tuple[Any, ...] = ()) -> None:
        self.dtype = dtype  # or `int`, `float` or `complex`, for a Python number
        self.function, self.operands = function, operands

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        elementwise = method == "__call__" and ufunc.nout == 1 and not ufunc.signature
        if options or not elementwise or getattr(np, ufunc.__name__, None) is not ufunc:
            return NotImplemented
        return Term(ufunc.resolve_dtypes((*map(type_of, operands), None))[-1], ufunc, operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.iscomplexobj:
            return self.dtype.kind == "c"
        if function is np.copy:
            return Term(self.dtype, np.copy, (self,))
        if function is not np.where or len(args) != 3:
            return NotImplemented
        branches = [x.dtype if isinstance(x, Term) else x for x in args[1:]]
        return Term(np.result_type(*branches), np.where, args)

    def __pow__(self, exponent: Any) -> Any:
        if is_small_whole(exponent) and self.dtype.char in "fd":
            return by_squaring(self, exponent, np.reciprocal, np.square, np.multiply)
        return np.power(self, exponent)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A Term has no values.")

    __bool__ = __array__


class Literal(NamedTuple):
    """An operand that a formula may look at. Its tag tells 2 from 2.0, and 0.0 from -0.0."""

    value: Any
    tag: str


def type_of(x: Any) -> Any:
    """An operand's type, as `ufunc.resolve_dtypes` takes it."""
    if type(x) in (int, float, complex):
        return type(x)
    return np.dtype(bool) if type(x) is bool else x.dtype


_SMALL_WHOLE = frozenset(range(-16, 17)) - {0, 1}


def is_small_whole(exponent: Any) -> bool:
    return type(exponent) in (int, float) and exponent in _SMALL_WHOLE


def by_squaring(x: Any, exponent: Any, reciprocal: Any, square: Any, multiply: Any) -> Any:
    """A whole power, many times as fast as the C library's `pow`."""
    result = base = x if exponent > 0 else reciprocal(x)
    for bit in f"{abs(int(exponent)):b}"[1:]:
        result = multiply(square(result), base) if bit == "1" else square(result)
    return result
