"""What the adapters share. See Note [Other kinds of array]."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tape.backends import HOST
from tape.core import recording
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.containers.adapters import Adapter, Function, adapter_for
from tape.core.tensor import Tensor, current
from tape.errors import TapeError
from tape.ops import dispatch

_F = TypeVar("_F", bound=Function)


def is_live(x: Any) -> bool:
    """Whether `x` is a Tensor that a plain array could not replace.

    That is one that is tracked, batched, being traced or on a device.
    """
    if not isinstance(x, Tensor):
        return False
    data = current(x)
    if x._tags:
        check_unrecorded(x)
    return recording.is_tracked(x) or not HOST.owns(data)


def holds_live(value: Any) -> bool:
    return any(map(is_live, dispatch.tensors_in(value)))


def numpy_functions(names: str) -> frozenset[Any]:
    """NumPy's functions of these names, such as "sum linalg.inv", as far as it has them."""
    paths = (name.rpartition(".") for name in names.split())
    found = (getattr(getattr(np, home) if home else np, name, None) for home, _, name in paths)
    return frozenset(filter(None, found))


CALLING_METHODS = numpy_functions(
    """
    all amax amin any argmax argmin argpartition argsort around clip compress cumprod cumsum imag
    max mean min ndim nonzero prod real repeat reshape round searchsorted shape size squeeze std
    sum swapaxes take transpose var
    """
)
"""The functions for which NumPy calls the first argument's method or attribute of that name."""


def as_arrays(value: Any, only: Adapter | None = None) -> Any:
    """Arguments with the numbers of each other kind of array in its place, or of `only` one."""
    kind: Any = type(value)
    if kind is tuple or kind is list:
        return kind([as_arrays(item, only) for item in value])
    if kind is dict:
        return {name: as_arrays(item, only) for name, item in value.items()}
    adapter = adapter_for(kind)
    return value if adapter is None or only not in (None, adapter) else adapter.as_array(value)


def call_on_arrays(adapter: Adapter, function: Function, args: Any, kwargs: Any) -> Any:
    """Call a NumPy function with the numbers of this adapter's arrays in their place."""
    args, kwargs = as_arrays((args, kwargs), adapter)
    if dispatch.holds_tensor((args, kwargs)):
        return dispatch.call(function, args, kwargs)
    return function(*args, **kwargs)


def check_labels(are_same: bool, value: Any) -> None:
    """Refuse a tangent or a weight whose labels are not those of its value."""
    if not are_same:
        raise TapeError(
            f"A tangent or an output gradient must have the labels of its {type(value).__name__}, "
            "in the same order. Use reindex_like, or pass a plain array."
        )


def is_called_by(package: str) -> bool:
    """Whether the nearest caller outside tape belongs to this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tape."):
        frame = frame.f_back
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] == package)


class WhileRecording:
    """A library's method, which one of ours replaces for as long as something records."""

    def __init__(self, original: Any, ours: Any) -> None:
        self.__wrapped__, self.ours, self.__doc__ = original, ours, original.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return (self.ours if recording.is_active() else self.__wrapped__).__get__(instance, owner)


def override(owners: Any, *names: str) -> Callable[[_F], _F]:
    """Stand in for methods or properties of a library's classes while something records.

    The function gets the original before its other arguments. A name that this release of the
    library lacks is left out, so a tracked value that takes that way raises when it is converted.
    """

    def install(ours: _F) -> _F:
        for owner in owners if isinstance(owners, tuple) else (owners,):
            for name in names:
                if (original := inspect.getattr_static(owner, name, None)) is not None:
                    setattr(owner, name, _overriding(original, ours))
        return ours

    return install


def _overriding(original: Any, ours: Function) -> Any:
    if isinstance(original, classmethod):
        return WhileRecording(original, classmethod(_overriding(original.__func__, ours).ours))
    if isinstance(original, WhileRecording):  # a base class's
        original = original.__wrapped__
    if isinstance(original, property):
        get: Any = original.fget
        return original.getter(
            functools.wraps(get)(lambda x: ours(get, x) if recording.is_active() else get(x))
        )

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return ours(original, *args, **kwargs)

    return WhileRecording(original, method)
