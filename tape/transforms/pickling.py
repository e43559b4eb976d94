"""Transformed functions that can be sent to other processes.

One travels as its *recipe*: the transform and that transform's arguments. So it pickles if the
user's function does, and nothing that it has traced or cached goes with it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, ParamSpec

Function = Callable[..., Any]
_P = ParamSpec("_P")


class Picklable:
    """A wrapper that has the name of the function which it wraps."""

    _recipe: Function
    __call__: Function
    __wrapped__: Function

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        is_decorator = _named(self.__module__, getattr(self, "__qualname__", "")) is self
        return (_owner, (self._handle,)) if is_decorator else (self._recipe, ())

    @functools.cached_property
    def _handle(self) -> Function:
        """As a decorator it has taken over the function's name, which `pickle` would look for.

        This stands in for both. It is a true function, so `pickle` sends its name, and cloudpickle
        sends its closure if the other process could not import that name.
        """
        recipe = self._recipe

        def handle() -> Any:
            return recipe()

        handle.__module__ = self.__module__
        handle.__qualname__ = f"{self.__qualname__}._handle"  # type: ignore[attr-defined]
        return handle


def _named(module: str, name: str) -> Any:
    parts = name.split(".")
    return functools.reduce(lambda x, part: getattr(x, part, None), parts, sys.modules.get(module))


def _owner(handle: Function) -> Any:
    owner = _named(handle.__module__, handle.__qualname__.rpartition(".")[0])
    return owner if isinstance(owner, Picklable) and owner._handle is handle else handle()


class Transformed(Picklable, functools.partial[Any]):
    """What a transform returns. As a `partial`, it adds no Python frame to a call."""

    def __repr__(self) -> str:
        name = getattr(self, "__qualname__", "a function")
        return f"<{self._recipe.func.__name__} of {name}>"  # type: ignore[attr-defined]


def transform(make: Callable[_P, Function]) -> Callable[_P, Function]:
    """Make the results of a transform picklable. They must have been through `functools.wraps`."""

    @functools.wraps(make)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> Function:
        made = make(*args, **kwargs)
        result = Transformed(getattr(made, "func", made) if type(made) is Transformed else made)
        functools.update_wrapper(result, made)
        vars(result).pop("_handle", None)
        result.__wrapped__ = made.__wrapped__  # type: ignore[attr-defined]
        result._recipe = functools.partial(wrapper, *args, **kwargs)
        return result

    return wrapper
