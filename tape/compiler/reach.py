"""What a function can get at, beyond its arguments' arrays."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tape.core.tensor import Tensor

_MOST_VISITS = 20_000
_LIBRARIES = frozenset({"tape", "numpy", "scipy", *sys.stdlib_module_names} - {"__main__"})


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
            work += () if is_library(item) else (*vars(item).values(), *item.__bases__)
        elif not issubclass(type(item), ModuleType | CodeType | Tensor):
            work += gc.get_referents(item)


def names_in(f: Any) -> set[str]:
    """The globals and attributes that a user's function mentions."""
    if type(f) is not FunctionType or is_library(f):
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


def functions_in(root: Any) -> Iterator[Any]:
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


def is_library(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] in _LIBRARIES
