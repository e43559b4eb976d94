"""Which modules are adopted, and finding their functions, including those that appear later."""

from __future__ import annotations

import functools
import gc
import sys
import weakref
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from tape.core import recording
from tape.interop.adopt import name_of
from tape.interop.adoption import caches, counterparts, gates, jit, moves
from tape.state.bytecode import behind_detour
from tape.state.libraries import is_library_class

NAMESPACES: dict[int, dict[str, Any]] = {}
"""The globals of the adopted modules, by id."""

_MODULES: dict[int, Any] = {}
"""By id, what `sys.modules` has for them, which may be an object that wraps the module."""

_KNOWN: weakref.WeakSet[Any] = weakref.WeakSet()
"""The functions that have gates."""

_INNER: dict[int, list[Any]] = {}
"""By id, the code of each inner function, with its count of references when we last looked."""


def adopt(packages: Iterable[Any]) -> None:
    if not _MODULES:
        sys.meta_path.insert(0, _LateImports())
        recording.LISTENERS.append(_on_transform)
    gates.notice_plain_call()
    _take([module for package in packages for module in _with_submodules(package)])
    if recording.is_active():  # It began before anyone listened.
        now = recording.frame()
        gates.UNDER_WAY.update(now.recorders)
        gates.put_up()


def _with_submodules(package: Any) -> list[Any]:
    prefix = f"{name_of(package)}."
    inside = [module for name, module in list(sys.modules.items()) if name.startswith(prefix)]
    # A package may list somebody else's module under a name of its own.
    own = [m for m in inside if m is not None and str(_name_of(m) or prefix).startswith(prefix)]
    return [package, *own]


def _namespace(module: Any) -> dict[str, Any]:
    """Read so as not to wake a module that loads at the first use of an attribute."""
    try:
        return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _name_of(module: Any) -> Any:
    return _namespace(module).get("__name__")


def _take(modules: list[Any]) -> None:
    _MODULES.update({id(module): module for module in modules})
    names = {name for name, module in list(sys.modules.items()) if id(module) in _MODULES}
    names |= {_name_of(module) for module in modules}
    namespaces = {id(space): space for space in map(_namespace, modules)}
    found = list(_reachable(modules, names, namespaces))
    NAMESPACES.update(namespaces)
    for namespace in namespaces.values():
        if _needs_other_globals(namespace):
            counterparts.replace_globals(namespace)
    # What Numba compiles keeps its code.
    _KNOWN.update(jit.source_of(x) for x in found if jit.is_compiled(x))
    for x in found:
        if type(x) is FunctionType:
            _add_function(x)
        elif type(x) is functools._lru_cache_wrapper:
            caches.add(x)
        elif counterparts.has_twin(x):
            counterparts.with_twin(x)
        elif x not in _KNOWN:
            _KNOWN.add(x)
            jit.add(x)
    _inner_code_in_use()
    jit.listen()


def _needs_other_globals(namespace: dict[str, Any]) -> bool:
    """Whether a module has no source to rewrite, or is still running and may define more."""
    path = namespace.get("__file__")
    if not isinstance(path, str) or namespace.get("__name__") == "__main__":
        return True
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is namespace and frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return path.endswith(".pyc")


def _reachable(
    modules: list[Any], names: set[Any], namespaces: dict[int, dict[str, Any]]
) -> Iterator[Any]:
    """The functions, caches, Numba functions and interpolants that some modules hold, at any depth.

    `namespaces` gains those of the modules that are found inside wrappers.
    """
    seen = set[int]()
    work: list[Any] = [*modules, *namespaces.values()]
    while work:
        if id(x := work.pop()) in seen:
            continue
        seen.add(id(x))
        kind = type(x)
        if kind is FunctionType:
            if x.__globals__.get("__name__") in names:
                namespaces[id(x.__globals__)] = x.__globals__
                yield x
            parts = [x.__closure__, x.__defaults__, x.__kwdefaults__, vars(x)]
        elif issubclass(kind, ModuleType):
            if _name_of(x) not in names or (id(_namespace(x)) in NAMESPACES and x not in modules):
                continue
            parts = [kind, namespaces.setdefault(id(_namespace(x)), _namespace(x))]
        elif jit.is_compiled(x) or counterparts.has_twin(x):
            yield x
            continue
        elif issubclass(kind, type):
            parts = gc.get_referents(x) if x.__module__ in names else []
        elif kind is dict and x.get("__name__", None) not in (*names, None) and "__spec__" in x:
            continue  # the globals of another module
        elif kind is FrameType or (is_library_class(kind) and not _is_container(kind)):
            continue
        else:
            if kind is functools._lru_cache_wrapper:
                yield x
            parts = gc.get_referents(x)
        work += filter(gc.is_tracked, parts)


def _is_container(kind: type) -> bool:
    """Whether a library's class is one in which a package may keep a function of its own."""
    homes = "builtins", "functools", "collections", "types", "weakref", "contextlib", "dataclasses"
    return kind.__module__ in homes or kind.__name__ == "vectorize"


def _add_function(f: FunctionType) -> None:
    if f not in _KNOWN:
        _KNOWN.add(f)
        codes = [behind_detour(f.__code__)]
        for code in codes:
            codes += [constant for constant in code.co_consts if type(constant) is CodeType]
        for code in codes[1:]:
            if code.co_name == "<lambda>" or not code.co_name.startswith("<"):
                _INNER.setdefault(id(code), [code, 0])
        gates.add_function(f)


def _inner_code_in_use() -> list[CodeType]:
    """The code of which there are more functions than when this was last called.

    A factory that runs while nothing records makes closures that we never see. Searching the heap
    for them is slow, but each of them holds a reference to its code, and those are soon counted.
    """
    grown = []
    for entry in _INNER.values():
        if (count := sys.getrefcount(entry[0])) > entry[1] > 0:
            grown.append(entry[0])
        entry[1] = count
    for code in grown:
        _INNER[id(code)][1] = 0
    return grown


def _on_transform(transform: Any, is_open: bool) -> None:
    with gates.LOCK:
        if is_open:
            if not gates.are_up:
                _add_new_closures()
                jit.listen()
                gates.put_up()
            if not gates.UNDER_WAY:
                moves.resume(transform)
            gates.UNDER_WAY.add(transform)
        else:
            gates.UNDER_WAY.discard(transform)
            caches.forget_tensors()
            moves.end(transform, is_last=not gates.UNDER_WAY)


def _add_new_closures() -> None:
    if codes := _inner_code_in_use():
        for f in gc.get_referrers(*codes):
            if type(f) is FunctionType and id(f.__globals__) in NAMESPACES:
                _add_function(f)
        del codes
        _inner_code_in_use()


class _LateImports:
    """Adopts a submodule of an adopted package as soon as it has been loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if id(parent) not in _MODULES and id(target) not in _MODULES:
            return None
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module is about to run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        _MODULES[id(module)] = module  # It may import submodules of its own.
        with recording.inside(recording.Frame()):  # Its constants are made as in any other import.
            self._loader.exec_module(module)
        _take([module, sys.modules.get(module.__spec__.name, module)])
