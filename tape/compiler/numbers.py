"""What stands for a Python float while tracing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tape.compiler.layouts import dense
from tape.core.symbols import Form, Symbol, Weak
from tape.core.tensor import Tensor, exchange_identity

_PYTHON_TYPES: dict[str, type] = {"i": int, "f": float, "c": complex}


class Number(Tensor):
    """Like Python's, it leaves float32 as float32, and so does a sum or product of two."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _PYTHON_TYPES[self.dtype.kind]


def number(x: Tensor) -> Tensor:
    """A Number in the place of the new scalar `x`."""
    data = x._data
    if not isinstance(data, Symbol) or data.dtype.kind not in _PYTHON_TYPES:
        return x
    place = *data.place[:2], dense(data.dtype, (), None, Form.WEAK)
    y = object.__new__(Number)
    y._data = Weak(data.backend, place, data if data.base is None else data.base)
    y._id, y._tags, y._storage, y._spec = 0, (), None, None
    exchange_identity(x, y)
    return y


def _operator(name: str) -> Callable[..., Any]:
    method = getattr(Tensor, name)

    def call(x: Number, *other: Any) -> Any:
        result = method(x, *other)
        stays = all(type(y) in (Number, int, float, complex, bool) for y in other)
        return number(result) if stays else result

    return call


for _name in "add sub mul truediv floordiv mod pow".split():
    for _prefix in ("", "r", "i"):
        setattr(Number, f"__{_prefix}{_name}__", _operator(f"__{_prefix}{_name}__"))
for _name in ("__neg__", "__pos__", "__abs__"):
    setattr(Number, _name, _operator(_name))
