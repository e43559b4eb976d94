"""Gradients through code that cannot be edited."""

import importlib
import sys
from types import ModuleType
from typing import Any

from tape import _einops
from tape.errors import TapeError

_LIBRARIES = ("numpy", "scipy")


def adopt(*modules: ModuleType) -> None:
    """Point the NumPy, SciPy and `math` globals of `modules` at tape's, for good.

    It is as if each module had been written with `import tape.numpy as np`. Names bound by
    `from numpy import zeros` count, and so do generators made by `default_rng`. A package is
    adopted with those of its submodules that are already imported. Arrays that were made at import
    stay plain, and an import inside a function still gives NumPy.

    Args:
        modules: Modules, not their names. Adopting one again does nothing.
    """
    for module in modules:
        _check(module)
    _einops.register()
    exports = _exports()
    for module in modules:
        for member in _with_submodules(module):
            namespace = vars(member)
            for name, value in list(namespace.items()):
                if not name.startswith("__"):
                    namespace[name] = _counterpart(value, exports)


def _check(module: Any) -> None:
    if not isinstance(module, ModuleType):
        name = module if isinstance(module, str) else getattr(module, "__module__", "its module")
        raise TapeError(
            f"adopt takes modules, but got the {type(module).__name__} {module!r:.60}. "
            f"Import {name} and pass the module itself."
        )
    if _package_of(module.__name__) in (*_LIBRARIES, "math", "tape"):
        raise TapeError(
            f"adopt cannot change {module.__name__}, on which tape itself runs. "
            "Adopt the module that calls it."
        )


def _package_of(name: str) -> str:
    return name.partition(".")[0]


def _is_public(name: str) -> bool:
    return name == "math" or (_package_of(name) in _LIBRARIES and "._" not in name)


def _with_submodules(package: ModuleType) -> list[ModuleType]:
    prefix = f"{package.__name__}."
    inside = [module for name, module in list(sys.modules.items()) if name.startswith(prefix)]
    # A package may list somebody else's module under a name of its own.
    return [package, *(m for m in inside if getattr(m, "__name__", "").startswith(prefix))]


def _exports() -> dict[int, tuple[str, str]]:
    """By id, the module and the name under which each imported library offers an object."""
    exports: dict[int, tuple[str, str]] = {}
    for home in sorted(filter(_is_public, list(sys.modules)), key=lambda name: name.count(".")):
        namespace = getattr(sys.modules[home], "__dict__", {})
        for name in namespace.get("__all__") or [n for n in namespace if n[0] != "_"]:
            if _is_tool(value := namespace.get(name)):
                exports.setdefault(id(value), (home, name))
    return exports


def _is_tool(value: Any) -> bool:
    """Whether it is a function, a class or an object such as `r_`, and not a constant."""
    if isinstance(value, ModuleType):
        return False
    origin = getattr(value, "__module__", None) or type(value).__module__
    return _package_of(str(origin)) in (*_LIBRARIES, "math") or hasattr(value, "__self__")


def _counterpart(value: Any, exports: dict[int, tuple[str, str]]) -> Any:
    if isinstance(value, ModuleType):
        return _ours(value.__name__) if _is_public(value.__name__) else value
    if id(value) in exports:
        home, name = exports[id(value)]
        return getattr(_ours(home), name, value)
    if type(value) is getattr(sys.modules.get("numpy.random"), "Generator", None):
        return _ours("numpy.random").default_rng(value)
    return value


def _ours(name: str) -> ModuleType:
    return importlib.import_module("tape._math" if name == "math" else f"tape.{name}")
