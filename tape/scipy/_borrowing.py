"""Running SciPy's own Python code on our namespaces.

Note [Borrowed code]
Much of SciPy is Python over NumPy, and would be differentiable if its `np` were `tape.numpy`. So we
make a second function from the same code object, with other globals. Each global is translated when
it is first read: NumPy's names become ours, a SciPy function for which we have a rule becomes that,
and SciPy's other Python functions are borrowed in turn. SciPy's own modules are never changed.

A call that has no gradient at stake goes to SciPy's original. Borrowed code that reaches compiled
code with a tracked value raises, like any other. Only functions that have been tested are offered
this way, since code that iterates or takes a special case could give a wrong derivative.
"""

import builtins
import copyreg
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import tape.numpy
from tape.core import recording
from tape.core.tensor import Tensor
from tape.errors import NoGradientError
from tape.interop import math as our_math
from tape.interop.mirror import _Function, adapt, promote
from tape.interop.unsupported import explained, is_plain, public_name, values_of
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import FUNCTIONS, Function, holds_tensor, tensors_in
from tape.ops.values import complain_if

BORROWED: dict[Any, Any] = {}
"""What users get in place of each function and class that is offered this way."""

PREPARE: dict[Function, Callable[[dict[str, Any]], None]] = {}
"""For a function that takes a shortcut at certain values, which would give a wrong derivative: a
function that is first given the arguments by name, and that changes or refuses them."""

_PACKAGES = (
    *("scipy._lib", "scipy.signal", "scipy.stats", "scipy.special"),
    "scipy.linalg._special_matrices",
)
"""Borrowed code reaches the public functions of any other package through `tape.scipy`."""

_CLASSES: set[type] = set()
"""The classes whose methods are borrowed, with their subclasses."""


class _NumberType(type):
    """`float` or `complex`, except that a Tensor stays one when it is converted."""

    dtype: Any

    def __call__(cls, *args: Any) -> Any:
        if not holds_tensor(args):
            return cls.__mro__[1](*args)
        value = args[0] if len(args) == 1 else args[0] + 1j * args[1]
        return cast(asarray(value), cls.dtype).reshape(())[()]

    def __instancecheck__(cls, value: Any) -> bool:
        if isinstance(value, Tensor):
            return isinstance(value, tape.numpy.generic) and value.dtype == cls.dtype
        return isinstance(value, cls.__mro__[1])


def _apply_where(
    cond: Any, args: Any, f1: Function, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    """Computes both sides everywhere, so that no shape depends on a value."""
    args = np.broadcast_arrays(cond, *(args if isinstance(args, tuple) else (args,)))[1:]
    with np.errstate(all="ignore"):
        return np.where(cond, f1(*args), fill_value if f2 is None else f2(*args))


def _complex_function(function: Function) -> Function:
    return lambda z: function(z + 0j)


REPLACEMENTS: dict[str, Any] = {
    "SCIPY_ARRAY_API": False,
    "is_lazy_array": lambda x: False,
    "is_writeable_array": lambda x: not tape.numpy.isscalar(x) and x.flags.writeable,
    "apply_where": _apply_where,
    "cmath": SimpleNamespace(
        pi=np.pi, exp=_complex_function(np.exp), sqrt=_complex_function(np.sqrt)
    ),
    **{t.__name__: _NumberType(t.__name__, (t,), {"dtype": np.dtype(t)}) for t in (float, complex)},
}
"""By name, what borrowed code finds in place of a global. Modules add SciPy's compiled helpers."""


def _import(name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
    """Translates what `from ... import ...` finds inside a function."""
    module = builtins.__import__(name, scope, None, names, level)
    return translate(module) if names else module


class _Globals(dict[str, Any]):
    """The globals of one of SciPy's modules, translated as they are read."""

    def __init__(self, theirs: dict[str, Any]) -> None:
        super().__init__({name: value for name, value in theirs.items() if name.startswith("__")})
        self.theirs = theirs
        self["__builtins__"] = {**vars(builtins), "__import__": _import}

    def __missing__(self, name: str) -> Any:
        self[name] = REPLACEMENTS[name] if name in REPLACEMENTS else translate(self.theirs[name])
        return self[name]


class _Module(ModuleType):
    """One of SciPy's modules, whose attributes are translated as they are read."""

    def __getattr__(self, name: str) -> Any:
        value = getattr(sys.modules[self.__name__], name)
        if not name.startswith("__"):
            value = REPLACEMENTS[name] if name in REPLACEMENTS else translate(value)
            setattr(self, name, value)
        return value


_module = functools.cache(_Module)
_SCOPES: dict[int, _Globals] = {}
_REBOUND: dict[Function, Function] = {}


def rebound(function: Any) -> Function:
    """The code of `function`, with its globals, its defaults and its closure translated."""
    if function not in _REBOUND:
        scope = _SCOPES.setdefault(id(function.__globals__), _Globals(function.__globals__))
        code, cells = function.__code__, tuple(CellType() for _ in function.__closure__ or ())
        ours = _REBOUND[function] = FunctionType(code, scope, None, function.__defaults__, cells)
        ours.__kwdefaults__ = function.__kwdefaults__
        functools.update_wrapper(ours, function)
        for name, mine, cell in zip(
            code.co_freevars, cells, function.__closure__ or (), strict=True
        ):
            value = cell.cell_contents
            if _is_scipys_python(value):  # what a decorator wraps
                mine.cell_contents = rebound(value)
            else:  # `super()` finds its place by the original class
                mine.cell_contents = value if name == "__class__" else translate(value)
    return _REBOUND[function]


def _is_scipys_python(value: Any) -> bool:
    return type(value) is FunctionType and value.__globals__["__name__"].startswith("scipy.")


def _holds_function(value: Any) -> bool:
    if type(value) in (dict, list, tuple):
        return any(map(_holds_function, value.values() if type(value) is dict else value))
    return _is_scipys_python(value)


def translate(value: Any) -> Any:
    """What borrowed code should use where SciPy's uses `value`."""
    if isinstance(value, ModuleType):
        name: Any = value.__name__
        if name.partition(".")[0] == "numpy" and "._" not in name:
            return importlib.import_module(f"tape.{name}")
        if name.endswith(("compat.numpy.linalg", "compat.numpy.fft")):
            return _ours(name.partition("compat.")[2])
        if name.startswith("scipy"):
            return _module(name)
        return our_math if name == "math" else value
    if type(value) in (dict, list, tuple) and _holds_function(value):  # a table of functions
        if type(value) is dict:
            return {key: translate(item) for key, item in value.items()}
        return type(value)(map(translate, value))
    if isinstance(value, np.ufunc):
        importlib.import_module("tape.scipy.special")
        return adapt(value)
    if isinstance(value, type) and not _CLASSES.isdisjoint(value.__mro__):
        return borrowed_class(value)
    if type(value).__module__.endswith("_distns"):
        return borrowed_distribution(value)
    for special in ("r_", "c_", "vectorize", "isscalar"):
        if value is getattr(np, special):
            return getattr(tape.numpy, special)
    home, name = str(getattr(value, "__module__", "")), getattr(value, "__name__", None)
    if not callable(value) or not isinstance(name, str):
        return value
    if home == "math":
        return getattr(our_math, name)
    if home.startswith("numpy.polynomial") and type(value) is FunctionType:
        return rebound(value)
    if home.startswith("numpy"):
        return adapt(value)
    if not home.startswith("scipy."):
        return value
    if name == "at":  # It would take a scalar Tensor for an array, and write to it.
        return lambda x, *key: value(tape.numpy.array(x) if tape.numpy.isscalar(x) else x, *key)
    package = home.partition("._")[0]
    public = getattr(sys.modules[package], name, None)
    if callable(public) and inspect.unwrap(public) is inspect.unwrap(value):
        ours = getattr(_ours(package), name)
        if public in FUNCTIONS or not (home.startswith(_PACKAGES) and _is_scipys_python(value)):
            return ours
        return ours if public in BORROWED else _borrowed(value)
    return rebound(value) if _is_scipys_python(value) else value


def _ours(name: str) -> ModuleType:
    return importlib.import_module(f"tape.{name}")


def _tensors(values: Any) -> Iterator[Tensor]:
    """The Tensors among `values`, and in the attributes of any instances of borrowed classes."""
    for value in values:
        yield from tensors_in(vars(value) if isinstance(type(value), _BorrowedClass) else value)


def _needs_ours(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the call may involve a Tensor that cannot be replaced by its value."""
    given = (*args, *kwargs.values())
    if recording.is_active() and any(map(inspect.isroutine, given)):
        return True  # a callback may close over one
    return not all(map(is_plain, _tensors(given)))


class _Borrowed(_Function):
    """One of SciPy's functions, which runs on our namespaces when a gradient is at stake."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        if _needs_ours(args, kwargs):
            if function in PREPARE:
                bound = inspect.signature(function).bind(*args, **kwargs)
                PREPARE[function](bound.arguments)
                args, kwargs = bound.args, bound.kwargs
            return explained(function, rebound(function), args, kwargs)
        if isinstance(kwargs.get("xp"), _Module):
            kwargs["xp"] = sys.modules[kwargs["xp"].__name__]
        args, kwargs = values_of((args, kwargs))
        return promote(_adopted(function(*args, **kwargs)), args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return translate, (self.__wrapped__,)


_borrowed = functools.cache(_Borrowed)


def refuse_at(x: Any, values: Any, name: str, parameter: str, within: float = 1e-12) -> None:
    """At these values SciPy uses a formula without `x`, whose derivative would be lost."""
    if isinstance(x, Tensor) and recording.is_tracked(x):
        message = (
            f"{name} has no derivative in {parameter} at {' or '.join(map(str, values))}, where "
            "SciPy uses a special formula. Start from a value nearby."
        )
        complain_if(np.abs(x[..., None] - np.array(values)) < within, NoGradientError(message))


def refuse_special_case(function: Function, parameter: str, *values: float) -> None:
    name = public_name(function)
    PREPARE[function] = lambda given: refuse_at(given.get(parameter), values, name, parameter)


class _BorrowedClass(type):
    """The type of a subclass of one of SciPy's classes, whose methods are borrowed."""

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if (original := vars(cls).get("_original")) is None:  # a user's subclass
            return super().__call__(*args, **kwargs)
        if _needs_ours(args, kwargs):
            return explained(original, super().__call__, args, kwargs)
        args, kwargs = values_of((args, kwargs))
        return _adopted(original(*args, **kwargs))

    def __instancecheck__(cls, value: Any) -> bool:
        return type.__instancecheck__(vars(cls).get("_original", cls), value)


def _adopted(value: Any) -> Any:
    """Makes a new instance of a borrowed class ours, so that its methods accept Tensors."""
    kind: Any = type(value)
    if type(kind) is type and kind.__module__.startswith("scipy."):
        if not _CLASSES.isdisjoint(kind.__mro__):
            value.__class__ = borrowed_class(kind)
    return value


def _method(function: Any) -> Any:
    if not _is_scipys_python(function):
        return function
    is_public = function.__name__ == "__call__" or function.__name__[0] != "_"

    @functools.wraps(function)
    def method(*args: Any, **kwargs: Any) -> Any:
        if next(_tensors((*args, *kwargs.values())), None) is None:
            return _adopted(function(*args, **kwargs))
        if is_public:
            return explained(function, rebound(function), args, kwargs)
        return rebound(function)(*args, **kwargs)

    return method


def _member(member: Any) -> Any:
    if isinstance(member, staticmethod | classmethod):
        return type(member)(_method(member.__func__))
    if isinstance(member, property):
        return property(_method(member.fget), _method(member.fset), member.fdel, member.__doc__)
    if isinstance(member, functools.cached_property):
        return functools.cached_property(_method(member.func))
    return _method(member)


@functools.cache
def borrowed_class(original: Any) -> Any:
    """A subclass with borrowed methods.

    The borrowed bases come right after `original` in its method resolution order, so that `super()`
    finds them.
    """
    if isinstance(original, _BorrowedClass):
        return original
    bases = [borrowed_class(b) for b in original.__bases__ if b.__module__.startswith("scipy.")]
    members = {name: vars(base)[name] for base in original.__mro__[-2::-1] for name in vars(base)}
    ours = {name: new for name, old in members.items() if (new := _member(old)) is not old}
    ours.update(_original=original, __module__=original.__module__, __doc__=original.__doc__)
    return _BorrowedClass(original.__name__, (original, *bases), ours)


@functools.cache
def borrowed_distribution(theirs: Any) -> Any:
    """A copy of one of SciPy's univariate distributions, whose methods are borrowed."""
    kind: Any = type(theirs)
    ours = object.__new__(borrowed_class(kind))
    vars(ours).update(vars(theirs))
    rebound(kind._attach_methods)(ours)
    return ours


def _reduce_class(cls: Any) -> Any:
    return (borrowed_class, (cls._original,)) if "_original" in vars(cls) else cls.__qualname__


copyreg.pickle(_BorrowedClass, _reduce_class)


def borrow(module: ModuleType, names: str) -> dict[str, Any]:
    """Our versions of these functions and classes, as far as this release of SciPy has them."""
    found = {name: getattr(module, name) for name in names.split() if hasattr(module, name)}
    for theirs in found.values():
        if isinstance(theirs, type):
            _CLASSES.add(theirs)
            BORROWED[theirs] = borrowed_class(theirs)
        else:
            BORROWED[theirs] = _borrowed(theirs)
    return {name: BORROWED[theirs] for name, theirs in found.items()}
