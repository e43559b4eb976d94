"""Our versions of the functions, classes and objects of NumPy, SciPy, `math` and `cmath`."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.checks.type_tests import plain_type
from tape.core.tensor import Tensor
from tape.interop.adoption import gates, moves
from tape.interop.mirror import STAND_INS
from tape.ops.arrays import as_tensor, cast
from tape.ops.dispatch import Function, holds_tensor

_LIBRARIES = ("numpy", "scipy")
_MATH = ("math", "cmath")
_WITH_TWINS = ("scipy.interpolate", "scipy.spatial.transform", "scipy.spatial")
"""The modules whose objects can be made to take tracked arguments. See Note [Twins]."""

_BLANKS = frozenset(
    "empty zeros ones full eye identity empty_like zeros_like ones_like full_like ndarray".split()
)
"""Their results are likely to be written to, so they start as Tensors and need not move."""

_WRITERS = frozenset("copyto put put_along_axis putmask place fill_diagonal at fill".split())
"""Functions and methods that write to their first argument."""

_PLAIN = frozenset(
    {np.ndarray, int, float, complex, bool, str, type, type(None), slice, *np.sctypeDict.values()}
)

KNOWN: dict[int, tuple[Any, Any]] = {}
"""By id, each function or class of a library that has been called, and what to call for it."""


def of(f: Any) -> Any:
    """What adopted code calls in the place of `f`. That is `f` if it is no library's."""
    kind = type(f)
    if kind is MethodType or kind is BuiltinFunctionType:
        owner = f.__self__
        if type(owner) is np.ndarray:
            return functools.partial(_call_array_method, f)
        if owner is not None and type(owner) is not ModuleType:
            if is_from_library(f if kind is MethodType else owner) and id(f) not in _exports():
                return _method(f, owner)
    if not is_from_library(f):
        return f
    if (export := _exports().get(id(f))) is None:
        return _static_method(f) if kind is FunctionType else _instance(f)
    home, name = export
    ours = getattr(_ours(home), name, f)
    if home.startswith("numpy") and ours is not f and callable(f) and "random" not in home:
        ours = _ForTensors(f, ours, name)
    KNOWN[id(f)] = f, ours
    return ours


def is_from_library(x: Any) -> bool:
    home = getattr(x, "__module__", None) if callable(x) else None
    package = (home if type(home) is str else type(x).__module__).partition(".")[0]
    return package in _LIBRARIES or package in _MATH


def _method(f: Any, owner: Any) -> Any:
    if (export := _exports().get(id(owner))) is None:
        ours = _instance(owner)
        return f if ours is owner and type(owner) not in STAND_INS.values() else _same(f, ours)
    method = _same(f, getattr(_ours(export[0]), export[1], owner))
    return _ForTensors(f, method, f.__name__) if type(owner) is np.ufunc else method


def _static_method(f: FunctionType) -> Any:
    """It holds no reference to its class, so that is found by name."""
    name, _, member = f.__qualname__.partition(".")
    owner = getattr(sys.modules.get(f.__module__), name, None)
    if (export := _exports().get(id(owner))) is None:
        return f
    if not isinstance(inspect.getattr_static(owner, member, None), staticmethod):
        return f
    return getattr(getattr(_ours(export[0]), export[1], owner), member)


def _same(method: Any, owner: Any) -> Any:
    """The method of this name, unless the one that was given is that of a base class."""
    is_own = getattr(method.__self__, method.__name__, None) == method
    return getattr(owner, method.__name__, method) if is_own else method


def _instance(x: Any) -> Any:
    """Our version of an object that was made while nothing recorded."""
    kind, home = type(x), type(x).__module__
    if home.startswith("numpy.random") and kind in (np.random.Generator, np.random.RandomState):
        return _generator(x)
    if kind is np.vectorize:
        ours = object.__new__(_ours("numpy").vectorize)
        vars(ours).update(vars(x))
        return ours
    if home.startswith("scipy.stats") and hasattr(x, "dist") and hasattr(x, "kwds"):
        family = getattr(_ours("scipy.stats"), str(x.dist.name), None)
        is_standard = type(x.dist) is type(getattr(sys.modules["scipy.stats"], x.dist.name, None))
        return family(*x.args, **x.kwds) if family and is_standard else x
    return with_twin(x) if has_twin(x) else x


def has_twin(x: Any) -> bool:
    return str(type(x).__module__).startswith(_WITH_TWINS)


def with_twin(x: Any) -> Any:
    """Let one of SciPy's interpolants, trees or rotations take tracked arguments."""
    kind = type(x)
    _ours(next(home for home in _WITH_TWINS if kind.__module__.startswith(home)))
    ours = importlib.import_module("tape.scipy._twins").with_twin(x)
    if (gated := type(x)) is not kind:  # It was changed in place, which must not last.
        x.__class__ = kind
        gates.add(x, "__class__", kind, gated)
    return ours


def _generator(x: Any) -> Any:
    """It shares the stream. A `RandomState` has state of its own, so it draws as it always has."""
    return _ours("numpy.random").default_rng(x) if type(x) is np.random.Generator else x


class _ForTensors:
    """One of NumPy's functions, which is left to NumPy if no Tensor can be involved.

    So what a package computes from constants stays plain, and any library or cache can take it.
    """

    def __init__(self, theirs: Function, ours: Function, name: str) -> None:
        self.__wrapped__, self._ours, self.__name__ = theirs, ours, name
        self._is_blank, self._writes = name in _BLANKS, name in _WRITERS
        self._first_out = theirs.nin if type(theirs) is np.ufunc else sys.maxsize
        self.__module__ = "numpy"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._writes or "out" in kwargs or len(args) > self._first_out:
            args, kwargs = self._with_destinations(list(args), kwargs)
        # A rolled loop can write only to Tensors.
        if self._is_blank or recording.frame().trace is not None:
            return self._ours(*args, **kwargs)
        if _is_plain(args) and (not kwargs or _is_plain(kwargs.values())):
            return self.__wrapped__(*args, **kwargs)
        return self._ours(*args, **kwargs)

    def _with_destinations(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        def destination(x: Any) -> Any:
            if type(x) is tuple:
                return tuple(map(destination, x))
            return moves.destination([x], (args, kwargs))

        for k in range(len(args)):
            if k >= self._first_out or (self._writes and k == 0):
                args[k] = destination(args[k])
        if "out" in kwargs:
            kwargs["out"] = destination(kwargs["out"])
        # An operand may be the array that has just moved.
        args = [destination(x) if moves.has_moved(x) else x for x in args]
        return tuple(args), {
            k: destination(x) if moves.has_moved(x) else x for k, x in kwargs.items()
        }


def _is_plain(values: Any) -> bool:
    return _PLAIN.issuperset(map(type, values)) or all(
        type(x) in _PLAIN or (type(x) in (list, tuple) and _is_plain(x)) or isinstance(x, np.dtype)
        for x in values
    )


def _call_array_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`plain.dot(x)`. An array's own methods do not give way to a Tensor, as its operators do."""
    if (_is_plain(args) and not holds_tensor(kwargs)) or not holds_tensor((args, kwargs)):
        return method(*args, **kwargs)
    name, array = method.__name__, method.__self__
    if name in _WRITERS:
        return getattr(moves.destination([array], (args, kwargs)), name)(*args, **kwargs)
    if name in ("dot", "clip", "choose", "searchsorted", "compress", "take", "repeat"):
        if "out" in kwargs:
            kwargs["out"] = moves.destination([kwargs["out"]], (args, kwargs))
        return getattr(as_tensor(array, (args, kwargs)), name)(*args, **kwargs)
    return method(*args, **kwargs)


# Python's own functions.


def _stays(x: Any) -> bool:
    return isinstance(x, Tensor) and moves.needs_tensor(x)


def _converted(x: Any, *methods: str) -> Any:
    """What an object of the package's own converts itself to, which may now be a Tensor."""
    if type(x) not in _PLAIN and not isinstance(x, Tensor):
        for name in methods:
            if type(method := getattr(type(x), name, None)) is FunctionType:
                return method(x)
    return x


def _number(kind: type, x: Any) -> Any:
    if not _stays(x):
        return kind(x)
    if x.ndim or x.dtype.kind == "c":
        kind(np.zeros(x.shape, x.dtype)[()])  # for NumPy's error or warning
    x = x.reshape(())[()] if plain_type(x) is np.ndarray else x
    return cast(x.real if kind is float and x.dtype.kind == "c" else x, np.dtype(kind))


@functools.wraps(float, updated=())
def _float(x: Any = 0.0, /) -> Any:
    return _number(float, _converted(x, "__float__"))


@functools.wraps(complex, updated=())
def _complex(real: Any = 0, imag: Any = None) -> Any:
    parts = [_converted(x, "__complex__", "__float__") for x in (real, imag)]
    parts = parts[:1] if imag is None else parts
    if not any(map(_stays, parts)):
        return complex(*parts)
    numbers = [_number(complex, x) for x in parts]
    return numbers[0] if imag is None else numbers[0] + 1j * numbers[1]


@functools.wraps(type, updated=())
def _type(x: Any, /, *rest: Any, **kwargs: Any) -> Any:
    """A Python number becomes a NumPy scalar when it is differentiated, and this undoes that."""
    if rest:  # It makes a class, which belongs to the caller's module.
        bases, members = rest
        return type(
            x, bases, {"__module__": sys._getframe(1).f_globals["__name__"], **members}, **kwargs
        )
    if not isinstance(x, Tensor):
        return type(x)
    kind = plain_type(x)
    return {np.float64: float, np.complex128: complex}.get(kind, kind)


KNOWN.update({id(f.__wrapped__): (f.__wrapped__, f) for f in (_float, _complex, _type)})


# Where the libraries offer each object.


def _ours(name: str) -> ModuleType:
    return importlib.import_module(f"tape.interop.{name}" if name in _MATH else f"tape.{name}")


def _is_public(name: str) -> bool:
    return name in _MATH or (name.partition(".")[0] in _LIBRARIES and "._" not in name)


def _exports() -> dict[int, tuple[str, str]]:
    """By id, the module and the name under which each imported library offers an object."""
    return _exports_of(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _exports_of(count_of_modules: int) -> dict[int, tuple[str, str]]:
    exports: dict[int, tuple[str, str]] = {}
    for home in sorted(filter(_is_public, list(sys.modules)), key=lambda name: name.count(".")):
        namespace = getattr(sys.modules[home], "__dict__", {})
        for name in namespace.get("__all__") or [n for n in namespace if n[0] != "_"]:
            if _is_tool(value := namespace.get(name)):
                exports.setdefault(id(value), (home, name))
    return exports


def _is_tool(value: Any) -> bool:
    """Whether it is a function, a class or an object such as `r_`, and not a constant."""
    return not isinstance(value, ModuleType) and (
        is_from_library(value) or hasattr(value, "__self__")
    )


def replace_globals(namespace: dict[str, Any]) -> None:
    """Adopt a module whose functions cannot be rewritten, as if it had imported `tape.numpy`."""
    for name, value in list(namespace.items()):
        if not name.startswith("__"):
            namespace[name] = _global(value)


def _global(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return _ours(value.__name__) if _is_public(value.__name__) else value
    if (export := _exports().get(id(value))) is not None:
        return getattr(_ours(export[0]), export[1], value)
    if type(value) is getattr(sys.modules.get("numpy.random"), "Generator", None):
        return _generator(value)
    return with_twin(value) if has_twin(value) else value
