"""Namespaces that have every name of a NumPy or SciPy module, and that carry gradients."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from tape._extras import require
from tape.backends import HOST, LARGE, backend_named, is_numeric
from tape.core import recording
from tape.core.modes.placement import device_for_new_arrays
from tape.core.tensor import Tensor, is_inexact, wrap
from tape.interop import records
from tape.interop.containers import CALLING_METHODS
from tape.interop.unsupported import call_without_rule
from tape.ops import dispatch
from tape.ops.arrays import lends_array, lent_array, operand
from tape.ops.creation import adopt_new, filled
from tape.ops.dispatch import Function, holds_tensor
from tape.ops.manipulation.shape import as_shape

STAND_INS: dict[type, type] = {}
"""Our classes, by the NumPy classes that they stand in for."""

_LEAVES = frozenset({np.ndarray, int, float, complex, bool, str, type, type(None), np.float64})
"""The commonest types of argument that can hold no Tensor."""


def mirror(module: ModuleType, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """A module-level `__getattr__` that fills `namespace` from `module` as names are asked for."""
    public = list(vars(module).get("__all__") or (n for n in dir(module) if n[0] != "_"))

    def lookup(name: str) -> Any:
        if name.startswith("__") and name not in (*public, "__version__", "__array_api_version__"):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        value = getattr(module, name)
        if isinstance(value, ModuleType) and value.__name__.startswith(("numpy.", "scipy.")):
            ours = f"{namespace['__name__']}.{name}"
            if "__path__" in namespace and name[0] != "_" and find_spec(ours):
                value = importlib.import_module(ours)
        namespace[name] = value = adapt(value)
        return value

    namespace["__all__"] = public
    namespace["__dir__"] = lambda: sorted({*dir(module), *namespace})
    return lookup


class _Submodules:
    """Imports as mirrors those submodules of `tape.numpy` and `tape.scipy` that have no file."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(("tape.numpy.", "tape.scipy.")):
            return None
        theirs = name.removeprefix("tape.")
        if theirs.startswith("scipy."):
            require("scipy", "scipy")
        if self._alias(theirs) is None and find_spec(theirs) is None:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, ours: ModuleType) -> None:
        name = ours.__name__.removeprefix("tape.")
        theirs = self._alias(name) or importlib.import_module(name)
        vars(ours).update(__doc__=theirs.__doc__, __getattr__=mirror(theirs, vars(ours)))

    @staticmethod
    def _alias(name: str) -> ModuleType | None:
        """The module that its parent holds under this name, as `numpy` holds `emath`."""
        parent, _, child = name.rpartition(".")
        module = getattr(sys.modules.get(parent), "__dict__", {}).get(child)
        return module if isinstance(module, ModuleType) else None


sys.meta_path.append(_Submodules())


def adapt(value: Any) -> Any:
    """Our counterpart of one of NumPy's attributes."""
    if isinstance(value, type):
        return STAND_INS.get(value, value)
    if isinstance(value, _Function):
        return value
    return _adapted(value) if isinstance(value, np.ufunc) or inspect.isroutine(value) else value


@functools.cache
def _adapted(function: Function) -> "_Function":
    if isinstance(function, np.ufunc):
        return _Ufunc(function)
    of_scipy = str(getattr(function, "__module__", None)).startswith("scipy.")
    return (_SciPyFunction if of_scipy else _Function)(function)


class _Function:
    """NumPy's function, except that it finds Tensors in lists and `promote`s what it makes.

    It has the original's attributes and is equal to it, so that either finds the other in a table.
    """

    __wrapped__: Function

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function, updated=())
        self._overridable = hasattr(function, "_implementation")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        for x in (*args, *kwargs.values()) if kwargs else args:
            if type(x) not in _LEAVES and type(x) is not Tensor and (lent := _lent(self, x)):
                args = tuple([lent[0] if y is x else y for y in args])
                return self(*args, **{key: lent[0] if y is x else y for key, y in kwargs.items()})
            if type(x) not in _LEAVES and (type(x) is Tensor or holds_tensor(x)):
                if self._overridable or function in dispatch.FUNCTIONS:
                    return dispatch.call(function, args, kwargs)
                return _as_tensors(function(*args, **kwargs), (args, kwargs))
        if kwargs and kwargs.get("device") is not None and self.__module__.startswith("numpy"):
            return _made_on(backend_named(kwargs.pop("device")), function, args, kwargs, True)
        if not recording.is_active():
            return function(*args, **kwargs)
        if function in _FILLS and (device := device_for_new_arrays()):
            return _made_on(device, function, args, kwargs, False)
        return _as_tensors(function(*args, **kwargs), (args, kwargs))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return MethodType(self, instance) if binds else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return adapt, (self.__wrapped__,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _lent(function: _Function, x: Any) -> list[Tensor]:
    """The Tensor that the `__array__` of an argument gives, if NumPy would call that method."""
    kind = type(x)
    if kind is not list and not lends_array(x):
        return []
    takes_over = function._overridable and hasattr(kind, "__array_function__")
    if takes_over or (function in CALLING_METHODS and hasattr(kind, function.__name__)):
        return []
    return [lent] if isinstance(lent := lent_array(x), Tensor) else []


class _SciPyFunction(_Function):
    """One of SciPy's functions. If it has no rule, an error that a Tensor causes names it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        if function in dispatch.FUNCTIONS or not (
            recording.is_active() or holds_tensor((args, kwargs))
        ):
            return super().__call__(*args, **kwargs)
        return _as_tensors(call_without_rule(function, args, kwargs), (args, kwargs))


class _Ufunc(_Function):
    """NumPy sends a ufunc to us if it is given a Tensor, but not if it is given a list of them."""

    _OPERANDS = (("accumulate", 0), ("at", 2), ("outer", 0, 1), ("reduce", 0), ("reduceat", 0, 1))
    """The methods, and which of their arguments are arrays."""

    def __init__(self, ufunc: Function) -> None:
        super().__init__(ufunc)
        for name, *positions in self._OPERANDS:
            setattr(self, name, functools.partial(_on_operands, getattr(ufunc, name), positions))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for x in args:
            if type(x) not in _LEAVES and type(x) is not Tensor:
                return _on_operands(self.__wrapped__, range(self.nin), *args, **kwargs)
        result = self.__wrapped__(*args, **kwargs)
        if type(result) is Tensor or not recording.is_active():
            return result
        return _as_tensors(result, (args, kwargs))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ufunc  # which `isinstance` believes


_FILLS: dict[Any, int] = {np.empty: 2, np.full: 3, np.ones: 2, np.zeros: 2}
"""Functions of a shape that set all elements alike, and the position of their `order`."""


def _made_on(home: Any, function: Function, args: Any, kwargs: Any, asked: bool) -> Any:
    """A new array on a back end that was `asked` for, or else on that of the recording."""
    plain = 0 < len(args) <= _FILLS.get(function, 0) and kwargs.keys() <= {"dtype"}
    if plain and home is not HOST and not (function is np.full and np.ndim(args[1:2]) > 1):
        value = function((), *args[1:], **kwargs)
        if is_inexact(value.dtype) or (asked and is_numeric(value.dtype)):
            shape = np.broadcast_to(False, as_shape(args[0])).shape  # or NumPy's error
            return filled(home, shape, value.dtype, value)
    result = function(*args, **kwargs)
    if asked and home is not HOST:
        return dispatch.placed(result, home)
    return _as_tensors(result, (args, kwargs), home) if recording.is_active() else result


def _on_operands(function: Function, positions: Any, /, *args: Any, **kwargs: Any) -> Any:
    operands = [_as_operand(x) if i in positions else x for i, x in enumerate(args)]
    return promote(function(*operands, **kwargs), args, kwargs)


def _as_operand(x: Any) -> Any:
    if isinstance(x, tuple | list) and holds_tensor(x):
        return operand(x)
    lent = x if hasattr(type(x), "__array_ufunc__") else lent_array(x)
    return lent if isinstance(lent, Tensor) else x


def promote(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """While recording, new float arrays become Tensors, so that tracked values can go into them."""
    return _as_tensors(result, (args, kwargs)) if recording.is_active() else result


def _as_tensors(result: Any, arguments: Any, home: Any = None) -> Any:
    if type(result) is np.ndarray:
        if is_inexact(result.dtype) and _is_new(result, arguments):
            if (home := home or device_for_new_arrays() or HOST) is not HOST:
                return wrap(home.from_host(result))
            array = result if result.flags.owndata else result.copy("K")
            # A small one is cheaper to copy at its first write than to guard at each read.
            return adopt_new(array) if array.size >= LARGE else wrap(array)
        if result.dtype.names and records.has_floats(result.dtype) and _is_new(result, arguments):
            return records.as_records(result)
    elif type(result) is np.recarray:
        return records.as_records(result) if records.has_floats(result.dtype) else result
    elif type(result) in (list, tuple) or (isinstance(result, tuple) and hasattr(result, "_make")):
        items = [_as_tensors(item, arguments, home) for item in result]
        if any(new is not old for new, old in zip(items, result, strict=True)):
            return getattr(result, "_make", type(result))(items)
    return result


def _is_new(result: Any, arguments: Any) -> bool:
    """Whether `result` is in memory of NumPy's own that no argument holds."""
    owner = result
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if owner.base is not None:
        return False
    return not any(x is result or np.may_share_memory(x, result) for x in _arrays_in(arguments))


def _arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        if not {int, float}.issuperset(map(type, value)):
            for item in value:
                yield from _arrays_in(item)
    elif hasattr(type(value), "__array__") and not isinstance(value, Tensor | np.generic):
        yield value
