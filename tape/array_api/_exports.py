"""From a function of `tape.numpy` to one that always returns Tensors."""

import functools
from types import ModuleType
from typing import Any

from tape.backends import HOST_TYPES
from tape.core.tensor import Tensor
from tape.ops.arrays import as_ndarray, as_tensor
from tape.ops.dispatch import Function


def export(module: ModuleType, names: str, namespace: dict[str, Any]) -> None:
    """Add to `namespace` those functions of `module` that follow the standard as they are."""
    for name in names.split():
        function = namespace[name] = standard(getattr(module, name))
        function.__module__, function.__qualname__ = namespace["__name__"], name


def standard(function: Function) -> Function:
    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return _as_tensors(function(*args, **kwargs))

    return call


def _as_tensors(result: Any) -> Any:
    """The standard has 0-d arrays, which can be written to, where NumPy has scalars."""
    if isinstance(result, Tensor) or type(result) in HOST_TYPES or type(result) is int:
        return as_ndarray(as_tensor(result))
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))(map(_as_tensors, result))
    return result
