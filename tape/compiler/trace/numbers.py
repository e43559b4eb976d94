"""What stands for a Python number while tracing: a float, a complex number or `iterate`'s counter.

Note [Numbers]
A traced number is held in 64 bits, and NumPy's arithmetic on those is nearly always Python's. It is
not when an int overflows, a divisor is zero, or a power is negative, complex or too large. Each
operator tests for its exceptions with an ordinary `if`, which the trace keeps as a guard. In an
exceptional case it reads its operands and lets Python compute the result, or raise. An int carries
a bound on its size, so that most operators on it need no test.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.compiler.trace.layouts import dense
from tape.core.modes.symbols import PYTHON_TYPES, Form, Symbol, Weak
from tape.core.tensor import Tensor, exchange_identity, peek
from tape.ops.protocols.type_tests import make_conditional

_INT_BITS, _DOUBLE_BITS = 63, 53
_SAFE_MAGNITUDE = 2.0**63 * (1 - 2.0**-40)  # which leaves room for the rounding of an estimate
_DIVISIONS = "truediv", "floordiv", "mod"
_BITWISE = "lshift", "rshift", "and", "or", "xor"

_RESULT_BITS: dict[str, Callable[[int, int], int]] = {
    **dict.fromkeys(("add", "sub", "and", "or", "xor"), lambda x, y: max(x, y) + 1),
    **dict.fromkeys(("floordiv", "rshift"), lambda x, y: x),
    "mod": lambda x, y: y,
    "mul": lambda x, y: x + y,
    "lshift": lambda x, y: x + 2**y,
    "pow": lambda x, y: max(x, 1) * 2**y,
}
"""For each operator on ints, a bound on the bits of its result from those of its operands."""


class Number(Tensor):
    """Like Python's, it leaves float32 as float32, and so does a sum or product of two."""

    __slots__ = ("_bits",)

    _bits: int  # the magnitude of an int is below 2 to this power

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return PYTHON_TYPES[self.dtype.kind]

    def __repr__(self) -> str:
        return str(self)

    @property
    def real(self) -> Any:
        return number(self[()].real * 1, self._bits)

    @property
    def imag(self) -> Any:
        return number(self[()].imag * 1)

    def __getattr__(self, name: str) -> Any:
        """Members that only Python's numbers have, such as `bit_length`, read the value."""
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(_python(self), name)

    def __invert__(self) -> Any:
        return -1 - self if _is_int(self) else ~_python(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self[()]) if ndigits is None else round(_python(self), ndigits)


_NUMBERS = (Number, int, float, complex, bool)


def number(x: Tensor, bits: int = _INT_BITS) -> Tensor:
    """A Number in the place of the new scalar `x`."""
    data = x._array
    if not isinstance(data, Symbol) or data.dtype.kind not in PYTHON_TYPES:
        return x
    place = *data.place[:2], dense(data.dtype, (), None, Form.WEAK)
    y = object.__new__(Number)
    y._array = Weak(data.backend, place, data if data.base is None else data.base)
    y._id, y._tags, y._storage, y._spec = 0, (), None, None
    y._bits = bits
    exchange_identity(x, y)
    return y


def as_python_number(x: Tensor) -> Any:
    """What stands for the Python number whose value a new scalar holds."""
    if not isinstance(x._array, Symbol):
        return x.item() if isinstance(x._array, np.generic) else x
    return bool(x) if x.dtype == bool and not _loop_around(x) else number(x)


def _loop_around(*operands: Any) -> Any:
    """The rolled loop that some numbers belong to, which then does their arithmetic itself. So does
    an export, outside loops too."""
    trace = next(x._array.backend for x in operands if isinstance(x, Tensor))
    if hasattr(trace, "python_operator"):
        return trace
    return trace.rolling.without_guards if hasattr(trace, "rolling") else None


def _python(x: Any) -> Any:
    """The number itself, on which the trace then depends."""
    return peek(x).item() if type(x) is Number else x


def _is_int(x: Any) -> bool:
    return x._array.dtype.kind in "bi" if type(x) is Number else type(x) in (int, bool)


def _is_float(x: Any) -> bool:
    return x._array.dtype.kind == "f" if type(x) is Number else type(x) is float


def _bit_length(x: Any) -> int:
    """An upper bound on the number of bits in the magnitude of an int."""
    return int(x._bits if type(x) is Number else x.bit_length())


def _as_double(x: Any) -> Any:
    return x[()].astype(np.float64) if type(x) is Number else np.float64(x)


def _is_exact_as_double(x: Any) -> bool:
    if not _is_int(x) or _bit_length(x) <= _DOUBLE_BITS:
        return True
    return bool(_as_double(x).astype(np.int64) == x[()]) if type(x) is Number else float(x) == x


def _apply(name: str, *operands: Any) -> Any:
    """The operator as NumPy has it."""
    return getattr(Tensor, f"__{name}__")(*operands)


def _on_ints(name: str, x: Any, y: Any) -> Tensor | None:
    """The traced result of an operator on two ints, or None if it would not be Python's."""
    if name == "truediv":  # Python rounds the exact quotient, and NumPy rounds the operands first
        is_exact = _is_exact_as_double(x) and _is_exact_as_double(y)
        return number(_apply(name, x, y)) if is_exact else None
    if name in ("lshift", "rshift", "pow") and y < 0:
        return _on_floats(name, x * 1.0, y) if name == "pow" else None
    bits = _RESULT_BITS[name](_bit_length(x), _bit_length(y))
    if bits > _INT_BITS and not _is_small_enough(name, x, y):
        return None
    return number(_apply(name, x, y), min(bits, _INT_BITS))


def _is_small_enough(name: str, x: Any, y: Any) -> bool:
    """Whether a result is sure to fit an int64, by an estimate in floating point."""
    a, b = _as_double(x), _as_double(y)
    with np.errstate(all="ignore"):
        if name == "lshift":
            estimate = a * 2.0**b
        elif name in ("and", "or", "xor"):
            estimate = 2 * np.maximum(abs(a), abs(b))
        else:
            estimate = getattr(operator, name)(a, b)
        return bool(abs(estimate) < _SAFE_MAGNITUDE)


def _on_floats(name: str, x: Any, y: Any) -> Tensor | None:
    """The same, where at least one operand is a float or a complex number."""
    is_real = all(_is_int(z) or _is_float(z) for z in (x, y))
    if name in _BITWISE or (name in ("floordiv", "mod") and not is_real):
        return None
    result = number(_apply(name, x, y))
    # Where NumPy's power is infinite or NaN, Python's raises or is complex.
    if name == "pow" and not np.isfinite(result[()]):
        if np.isfinite(x) and np.isfinite(y):
            return None
    return result


def _arithmetic(name: str, x: Any, y: Any) -> Any:
    """An operator on Python numbers, of which at least one is traced. See Note [Numbers]."""
    if loop := _loop_around(x, y):
        return loop.python_operator(name, x, y)
    result = None
    if not any(type(z) is int and z.bit_length() > _INT_BITS for z in (x, y)):
        if name not in _DIVISIONS or y != 0:
            result = (_on_ints if _is_int(x) and _is_int(y) else _on_floats)(name, x, y)
    return getattr(operator, f"__{name}__")(_python(x), _python(y)) if result is None else result


def _install_binary(name: str) -> None:
    def forward(x: Number, y: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            return pow(_python(x), _python(y), _python(modulus))
        return _arithmetic(name, x, y) if type(y) in _NUMBERS else _apply(name, x, y)

    def reflected(y: Number, x: Any) -> Any:
        return _arithmetic(name, x, y) if type(x) in _NUMBERS else _apply(name, x, y)

    for prefix, method in {"": forward, "r": reflected, "i": forward}.items():
        setattr(Number, f"__{prefix}{name}__", method)


def _unary(name: str) -> Callable[..., Any]:
    def unary(x: Number) -> Any:
        loop = _loop_around(x)
        return loop.python_operator(name, x) if loop else number(_apply(name, x), x._bits)

    return unary


def _comparison(name: str) -> Callable[..., Any]:
    """Python's bools add up as ints, unlike NumPy's, and it compares ints to floats exactly."""

    def compare(x: Number, y: Any) -> Any:
        if type(y) not in _NUMBERS:
            return _apply(name, x, y)
        if loop := _loop_around(x):
            return loop.python_operator(name, x, y)
        is_huge = type(y) is int and y.bit_length() > _INT_BITS
        if is_huge or (_is_int(x) != _is_int(y) and not all(map(_is_exact_as_double, (x, y)))):
            return getattr(operator, name)(_python(x), _python(y))
        return bool(_apply(name, x, y))

    return compare


for _name in ("truediv", *_RESULT_BITS):
    _install_binary(_name)
for _name in ("neg", "pos", "abs"):
    setattr(Number, f"__{_name}__", _unary(_name))
for _name in "eq ne lt le gt ge".split():
    setattr(Number, f"__{_name}__", _comparison(_name))

make_conditional(Number, "__array__ __getitem__ T astype copy dtype item ndim shape size".split())
