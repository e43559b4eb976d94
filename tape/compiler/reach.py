"""What a function can get at, beyond its arguments' arrays."""

from __future__ import annotations

import gc
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tape.core import nest, storage
from tape.core.tensor import Tensor

_MOST_VISITS = 20_000
_LIBRARIES = frozenset({"tape", "numpy", "scipy", *sys.stdlib_module_names} - {"__main__"})
_NUMBERS = frozenset({int, float, complex, bool, str, type(None)})


def reachable(*roots: Any) -> Iterator[Any]:
    """The nearest objects first. Of a module, only what some function names counts."""
    work, seen = deque(roots), set[int]()
    while work and len(seen) < _MOST_VISITS:
        item = work.popleft()
        if id(item) in seen or not gc.is_tracked(item):
            continue
        seen.add(id(item))
        yield item
        if type(item) is FunctionType:
            work += item.__closure__, item.__defaults__, item.__kwdefaults__, *_globals_of(item)
        elif issubclass(type(item), type):
            work += () if _is_library(item) else (*vars(item).values(), *item.__bases__)
        elif not issubclass(type(item), ModuleType | CodeType | Tensor):
            work += gc.get_referents(item)


def names_in(f: Any) -> set[str]:
    """The globals and attributes that a user's function mentions."""
    if type(f) is not FunctionType or _is_library(f):
        return set()
    names, codes = set[str](), [f.__code__]
    for code in codes:
        names.update(code.co_names, [text for text in code.co_consts if type(text) is str])
        codes += [inner for inner in code.co_consts if type(inner) is CodeType]
    return names


def _globals_of(f: FunctionType) -> list[Any]:
    names = names_in(f)
    found = [f.__globals__[name] for name in names & f.__globals__.keys()]
    spaces = [vars(item) for item in found if type(item) is ModuleType]
    return found + [space[name] for space in spaces for name in names & space.keys()]


class Attributes:
    """The state of the objects among a function's arguments, for its signature.

    A trace freezes their attributes, so it holds only while those stay as they were. Those that
    the function cannot name, such as a log of losses, are left out.
    """

    def __init__(self, f: Any) -> None:
        self._f = f
        self._names: frozenset[str] = frozenset()
        self._classes: frozenset[type] = frozenset()

    def state(self, objects: Iterable[Any]) -> tuple[Any, ...]:
        parts: list[Any] = []
        work, seen = list(objects), set[int]()
        for item in work:
            if type(item) in _NUMBERS or isinstance(item, np.generic):
                parts += type(item), repr(item)
            elif isinstance(item, Tensor):
                parts.append(storage.base_of(item)._id)
            elif isinstance(item, np.ndarray):
                parts += item.dtype, item.shape, zlib.crc32(item.tobytes())
            elif has_attributes(item) and id(item) not in seen:
                seen.add(id(item))
                self._learn(type(item))
                named = {k: v for k, v in vars(item).items() if k in self._names}
                parts += type(item), tuple(named)
                work += named.values()
            elif id(item) not in seen and (children := nest.children(item)) is not None:
                seen.add(id(item))
                parts += type(item), tuple(children)
                work += children.values()
            else:
                parts.append(id(item))
        return tuple(parts)

    def _learn(self, kind: type) -> None:
        """Take in the names in `f`, and in the methods that it can lead to."""
        if kind in self._classes:
            return
        classes, names = self._classes | {kind}, set[str]()
        members = [pair for c in classes for base in c.__mro__ for pair in vars(base).items()]
        roots = [self._f, *[m for name, m in members if name in ("__call__", "__getitem__")]]
        while roots:
            functions = [x for root in roots for x in code_of(root)]
            new = set().union(*map(names_in, functions)) - names
            names |= new
            roots = [member for name, member in members if name in new]
        self._names, self._classes = frozenset(names), classes


def code_of(root: Any) -> Iterator[Any]:
    """The functions that `root` is, wraps, closes over or names."""
    work, seen = [root], set[int]()
    for item in work:
        if id(item) not in seen:
            seen.add(id(item))
            work += [
                getattr(item, a)
                for a in ("__wrapped__", "__func__", "func", "fget")
                if hasattr(item, a)
            ]
            if type(item) is FunctionType:
                yield item
                cells = gc.get_referents(*item.__closure__ or ())
                work += [x for x in cells + _globals_of(item) if callable(x)]


def has_attributes(value: Any) -> bool:
    """Whether it is an instance of a user's class."""
    return not _is_library(type(value)) and hasattr(value, "__dict__")


def _is_library(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] in _LIBRARIES
