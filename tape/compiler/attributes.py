"""The objects among a function's arguments. A trace freezes their attributes, so it holds only
while those stay as they were."""

from __future__ import annotations

import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from numbers import Number
from types import MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tape._variable import Variable
from tape.compiler.graph import Untraceable
from tape.compiler.reach import functions_in, is_library, names_in
from tape.core import nest, storage
from tape.core.symbols import Symbol
from tape.core.tensor import Tensor
from tape.ops.dispatch import tensors_in

_NUMBERS = frozenset({int, float, complex, bool, str, type(None)})
_HOUSEKEEPING = frozenset(
    f"__{name}__"
    for name in "new init post_init del repr str eq hash getstate setstate annotate_func".split()
)
"""Special methods that tend to name every attribute, and that take no part in a computation."""


def has_attributes(value: Any) -> bool:
    """Whether it is an instance of a user's class, or a bag of settings."""
    kind = type(value)
    if is_library(kind):
        return kind is SimpleNamespace or kind.__module__ == "argparse"
    return (hasattr(value, "__dict__") or hasattr(kind, "__slots__")) and not isinstance(
        value, Enum
    )


def exact(value: Any) -> Any:
    """A key that tells apart what `==` does not: 1 and 1.0, the two zeros, a set's orders."""
    kind = type(value)
    if kind is str or kind is int:
        return value
    if kind is slice or kind is range:
        return kind, exact((value.start, value.stop, value.step))
    if kind is frozenset or issubclass(kind, tuple):
        return kind, *map(exact, value)
    return (kind, value, repr(value)) if issubclass(kind, Number) else (kind, value)


class Attributes:
    """The state of some objects, for a signature.

    What the function cannot name, such as a log of losses, is left out.
    """

    def __init__(self, f: Any) -> None:
        self._roots = {id(f): f}  # and the methods that have been passed to it
        self._names: frozenset[str] = frozenset()
        self._fields: dict[type, list[str]] = {}  # named slots, and named data of the class itself

    def state(self, objects: Iterable[Any]) -> tuple[Any, ...]:
        parts: list[Any] = []
        work, seen = list(objects), dict[int, int]()
        for item in work:
            if type(item) in _NUMBERS or isinstance(item, np.generic):
                parts += type(item), repr(item)
            elif isinstance(item, Tensor):
                view = item._storage
                parts += storage.base_of(item)._id, type(view) is storage.View and view.place(item)
            elif isinstance(item, np.ndarray):
                parts += item.dtype, item.shape, zlib.crc32(item.tobytes())
            elif id(item) in seen:
                parts.append(seen[id(item)])
            else:
                seen[id(item)] = len(seen)
                if (contents := self._contents(item)) is None:
                    parts.append(_Identity(item))
                else:
                    parts += type(item), tuple(map(exact, contents))
                    work += contents.values()
        return tuple(parts)

    def _contents(self, item: Any) -> dict[Any, Any] | None:
        if type(item) is MethodType:
            if id(item.__func__) not in self._roots:
                self._roots = self._roots | {id(item.__func__): item.__func__}
                self._learn(type(item.__self__))
            return {item.__func__: item.__self__}
        named = self._named(item) if has_attributes(item) else {}
        if isinstance(item, defaultdict):
            named["default_factory"] = item.default_factory
        if isinstance(item, set):
            return named | dict.fromkeys(item)
        if isinstance(item, dict | list | tuple | deque):
            pairs = item.items() if isinstance(item, dict) else enumerate(item)
            return {(name,): value for name, value in named.items()} | dict(pairs)
        return named or nest.children(item)

    def _named(self, item: Any) -> dict[Any, Any]:
        if type(item) not in self._fields:
            self._learn(type(item))
        names, own = self._names, getattr(item, "__dict__", {})
        found = {name: getattr(item, name, None) for name in self._fields.get(type(item), ())}
        if "vars" in names or "__dict__" in names:
            return found | own
        return found | {name: value for name, value in own.items() if name in names}

    def _learn(self, kind: type) -> None:
        """Take in the names in `f`, and in the methods that it can lead to."""
        classes, names = {*self._fields, kind}, set[str]()
        members = [pair for c in classes for pair in _members(c)]
        special = [m for name, m in members if name.endswith("__") and name not in _HOUSEKEEPING]
        roots = [*self._roots.values(), *special]
        while roots:
            functions = [x for root in roots for x in functions_in(root)]
            new = set().union(*map(names_in, functions)) - names
            names |= new
            roots = [member for name, member in members if name in new]
        self._names = frozenset(names)
        self._fields = {
            c: [name for name, member in _members(c) if name in names and _is_data(member)]
            for c in classes
        }


class _Identity:
    """An object that counts by which one it is. It is held, so that its id is not used again."""

    __slots__ = ("item",)

    def __init__(self, item: Any) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.item is self.item


def _members(kind: type) -> list[tuple[str, Any]]:
    return [pair for base in kind.__mro__ for pair in vars(base).items()]


def _is_data(member: Any) -> bool:
    return _is_slot(member) or not hasattr(type(member), "__get__")


def _is_slot(member: Any) -> bool:
    return type(member) is MemberDescriptorType and "__slots__" in vars(member.__objclass__)


@contextmanager
def restoring(objects: Iterable[Any]) -> Iterator[None]:
    """If a trace is abandoned, or leaves a symbol on an argument, put its attributes back."""
    before = [(x, _held_by(x)) for x in objects if has_attributes(x)]
    try:
        yield
        new = [v for x, then in before for k, v in _held_by(x).items() if v is not then.get(k)]
        if any(isinstance(x._data, Symbol) for x in tensors_in(new) if type(x) is not Variable):
            raise Untraceable("it keeps a result in an attribute (use a Variable, or return it)")
    except BaseException:
        for x, then in before:
            now = _held_by(x)
            for name in now.keys() - then.keys():
                object.__delattr__(x, name)
            for name, value in then.items():
                if name not in now or now[name] is not value:
                    object.__setattr__(x, name, value)
        raise


def _held_by(x: Any) -> dict[str, Any]:
    slots = [name for name, member in _members(type(x)) if _is_slot(member) and hasattr(x, name)]
    return {**{name: getattr(x, name) for name in slots}, **getattr(x, "__dict__", {})}
