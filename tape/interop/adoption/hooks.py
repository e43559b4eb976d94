"""What the copy of an adopted function calls. See `rewriter.py`, and Note [Adoption].

A closure that a copy has made keeps these hooks for good, so on plain values they change nothing.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tape.compiler.rewriting.functions import with_code
from tape.core.recording import frame
from tape.interop.adoption import caches, counterparts, displays, jit, moves, packages
from tape.interop.adoption.gates import Gate
from tape.interop.adoption.rewriter import IN_PLACE, adopted_code
from tape.ops.dispatch import holds_tensor
from tape.state.bytecode import detour_of

_TAKE_A_FUNCTION = frozenset(map(id, (map, filter, functools.reduce)))


def callee(f: Any) -> Any:
    """What to call in the place of `f`."""
    if not frame().is_active:
        return f
    if (known := counterparts.KNOWN.get(id(f))) is not None:
        return f if f is float and moves.is_in_rolled_loop() else known[1]  # which has its own
    kind = type(f)
    if kind is FunctionType:
        if type(gate := detour_of(f.__code__)) is Gate:
            return gate.copy_of(f)
        if id(f.__globals__) in packages.NAMESPACES:
            return copy_of(f)
    elif kind is MethodType and not counterparts.is_from_library(f.__func__):
        function = callee(f.__func__)
        return f if function is f.__func__ else MethodType(function, f.__self__)
    elif kind is functools.partial:
        return functools.partial(callee(f.func), *f.args, **f.keywords)
    elif kind is functools._lru_cache_wrapper:
        return functools.partial(caches.call, f, callee(f.__wrapped__))
    elif id(f) in _TAKE_A_FUNCTION:
        return lambda function, /, *args, **kwargs: f(callee(function), *args, **kwargs)
    elif jit.is_compiled(f):
        return jit.callee(f)
    return displays.callee(f) or counterparts.of(f)


def copy_of(f: FunctionType) -> FunctionType:
    if sys.modules[__name__] in f.__code__.co_consts:  # A copy has made it.
        return f
    code = adopted_code(f.__code__, f.__globals__)
    return f if code is None else with_code(f, code)


def written(x: Any) -> Any:
    """What to assign an item of, in the place of `x`."""
    return Items(x) if moves.is_movable(x) or _holds_objects(x) else x


def _holds_objects(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype == object


def updated(x: Any, name: str, value: Any) -> Any:
    """An augmented assignment to a variable."""
    if type(x) is np.ndarray:
        box = [x]
        del x
        x = moves.destination(box, value)
    return getattr(operator, name)(x, value)


class Items:
    """The items of an array or a container, for an assignment."""

    __slots__ = ("box",)

    def __init__(self, x: Any) -> None:
        self.box = [x]

    def __getitem__(self, key: Any) -> Any:
        if moves.is_movable(self.box[0]):
            return _Operand(self.box, key)
        return _as_operand(self.box[0][key])

    def __setitem__(self, key: Any, value: Any) -> None:
        if _holds_objects(x := self.box[0]) and type(value) is list and holds_tensor(value):
            if np.ndim(np.broadcast_to(False, x.shape)[key]) == 1:  # so each item is one element
                value = np.fromiter(value, object)  # NumPy would convert them, to find their shape
        del x  # See `moves.destination`.
        moves.destination(self.box, value)[key] = value


class Attributes:
    """The attributes of an object, for an augmented assignment."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> Any:
        return _as_operand(getattr(object.__getattribute__(self, "owner"), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "owner"), name, value)


_WHOLE = object()


class _Operand:
    """A plain array, or a part of one, on the left of an augmented assignment."""

    __slots__ = ("box", "key")

    def __init__(self, box: list[Any], key: Any) -> None:
        self.box, self.key = box, key


def _as_operand(x: Any) -> Any:
    return _Operand([x], _WHOLE) if moves.is_movable(x) else x


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[_Operand, Any], Any]:
    def method(self: _Operand, value: Any) -> Any:
        x = moves.destination(self.box, value)
        return operation(x if self.key is _WHOLE else x[self.key], value)

    return method


for _name in IN_PLACE.values():
    setattr(_Operand, f"__{_name}__", _in_place(getattr(operator, _name)))
