"""What stands for a Python float while tracing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tape.compiler.layouts import dense
from tape.core.symbols import PYTHON_TYPES, Form, Symbol, Weak
from tape.core.tensor import Tensor, exchange_identity, peek


class Number(Tensor):
    """Like Python's, it leaves float32 as float32, and so does a sum or product of two."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return PYTHON_TYPES[self.dtype.kind]

    @property
    def real(self) -> Any:
        return number(self[()].real * 1)

    @property
    def imag(self) -> Any:
        return number(self[()].imag * 1)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self[()]) if ndigits is None else round(_python(self), ndigits)


_NUMBERS = (Number, int, float, complex, bool)


def number(x: Tensor) -> Tensor:
    """A Number in the place of the new scalar `x`."""
    data = x._data
    if not isinstance(data, Symbol) or data.dtype.kind not in PYTHON_TYPES:
        return x
    place = *data.place[:2], dense(data.dtype, (), None, Form.WEAK)
    y = object.__new__(Number)
    y._data = Weak(data.backend, place, data if data.base is None else data.base)
    y._id, y._tags, y._storage, y._spec = 0, (), None, None
    exchange_identity(x, y)
    return y


def _python(x: Any) -> Any:
    """The number itself, on which the trace then depends."""
    return peek(x).item() if type(x) is Number else x


def _operator(name: str) -> Callable[..., Any]:
    method = getattr(Tensor, name)

    def call(x: Number, *other: Any) -> Any:
        if not all(type(y) in _NUMBERS for y in other):
            return method(x, *other)
        large = any(type(y) is int and abs(y) >> 20 for y in other)
        if x.dtype.kind == "i" and (large or "pow" in name):  # Python's ints do not overflow
            return getattr(_python(x), name.replace("__i", "__"))(*map(_python, other))
        return number(method(x, *other))

    return call


def _comparison(name: str) -> Callable[..., Any]:
    """Python's bools add up as ints, which NumPy's do not."""
    method = getattr(Tensor, name)
    return lambda x, y: bool(method(x, y)) if type(y) in _NUMBERS else method(x, y)


for _name in "add sub mul truediv floordiv mod pow".split():
    for _prefix in ("", "r", "i"):
        setattr(Number, f"__{_prefix}{_name}__", _operator(f"__{_prefix}{_name}__"))
for _name in ("__neg__", "__pos__", "__abs__"):
    setattr(Number, _name, _operator(_name))
for _name in "eq ne lt le gt ge".split():
    setattr(Number, f"__{_name}__", _comparison(f"__{_name}__"))
