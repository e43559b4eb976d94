"""Namespaces that have every name of a NumPy or SciPy module, and that carry gradients."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.tensor import is_inexact
from tape.ops import dispatch
from tape.ops.arrays import operand
from tape.ops.creation import adopt_new
from tape.ops.dispatch import Function, holds_tensor


def mirror(module: ModuleType, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """A module-level `__getattr__` that fills `namespace` from `module` as names are asked for."""

    def lookup(name: str) -> Any:
        if name.startswith("__") and name not in ("__version__", "__array_api_version__"):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        value = namespace[name] = adapt(getattr(module, name))
        return value

    namespace["__all__"] = [name for name in module.__all__ if not name.startswith("__")]
    namespace["__dir__"] = lambda: sorted({*dir(module), *namespace})
    return lookup


def adapt(value: Any) -> Any:
    """Our counterpart of one of NumPy's attributes."""
    if isinstance(value, np.ufunc):
        return _ufunc(value)
    if callable(value) and not isinstance(value, type) and hasattr(value, "__name__"):
        return _function(value)
    return value


@functools.cache
def _function(function: Function) -> Function:
    overridable = hasattr(function, "_implementation")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (overridable or function in dispatch.FUNCTIONS) and holds_tensor((args, kwargs)):
            return dispatch.call(function, args, kwargs)
        return promote(function(*args, **kwargs), args, kwargs)

    return call


class _Ufunc:
    """A ufunc that also takes nested lists of Tensors."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__, self.__name__, self.__doc__ = ufunc, ufunc.__name__, ufunc.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _on_operands(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.__wrapped__, name)
        if name in ("accumulate", "at", "outer", "reduce", "reduceat"):
            return functools.partial(_on_operands, value)
        return value

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


_ufunc = functools.cache(_Ufunc)


def _on_operands(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a ufunc or one of its methods. NumPy dispatches on Tensors, but not on lists of them."""
    is_at = function.__name__ == "at"
    operands = [
        operand(x) if type(x) in (list, tuple) and holds_tensor(x) and not (is_at and i == 1) else x
        for i, x in enumerate(args)
    ]
    return promote(function(*operands, **kwargs), args, kwargs)


def promote(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """While recording, new float arrays become Tensors, so that tracked values can go into them."""
    if type(result) is np.ndarray:
        if recording.frame().recorders and is_inexact(result.dtype):
            given = (x for x in (*args, *kwargs.values()) if not isinstance(x, list))
            if not any(_is_view_of(result, x) for x in given):
                return adopt_new(result if result.flags.owndata else result.copy("K"))
    elif type(result) is list or isinstance(result, tuple):
        if recording.frame().recorders:
            items = [promote(item, args, kwargs) for item in result]
            return getattr(result, "_make", type(result))(items)
    return result


def _is_view_of(result: Any, argument: Any) -> bool:
    if isinstance(argument, tuple):
        return any(_is_view_of(result, item) for item in argument)
    if isinstance(argument, np.ndarray):
        return result is argument or np.may_share_memory(result, argument)
    return not result.flags.owndata and isinstance(argument, memoryview | bytearray)
