"""Objects that are SciPy's distributions until a call holds a Tensor."""

import copy
import functools
import inspect
from collections.abc import Mapping
from typing import Any

from tape._extras import require
from tape.interop.mirror import promote
from tape.ops.dispatch import Function, call_unsupported, holds_tensor

stats = require("scipy.stats", "scipy")

DISTRIBUTIONS: dict[str, "Distribution"] = {}


def by_scipy(label: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's result, provided that no gradient is lost by it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__module__, call.__name__ = "scipy.stats", label
    return call_unsupported(call, args, kwargs)


def _choosing(theirs: Function, ours: Function) -> Function:
    @functools.wraps(theirs)
    def method(*args: Any, **kwargs: Any) -> Any:
        if holds_tensor((args, kwargs)):
            return ours(*args, **kwargs)
        return promote(theirs(*args, **kwargs), args, kwargs)

    return method


class _Proxy:
    """Has the attributes of `_theirs`, and passes for it in `isinstance`."""

    _theirs: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self._theirs, name)
        return _choosing(value, self._ours(name, value)) if inspect.ismethod(value) else value

    def _ours(self, name: str, theirs: Function) -> Function:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._theirs, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._theirs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._theirs)


class Distribution(_Proxy):
    """One of SciPy's distributions, with our `methods` for the calls that hold a Tensor."""

    _name: str
    _methods: Mapping[str, Function]

    def __init__(self, name: str, methods: Mapping[str, Function]) -> None:
        theirs = getattr(stats, name)
        vars(self).update(_name=name, _methods=methods, _theirs=theirs, __doc__=theirs.__doc__)

    def _ours(self, name: str, theirs: Function) -> Function:
        label = f"{self._name}.{name}"
        return self._methods.get(name) or functools.partial(by_scipy, label, theirs)

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        return Frozen(self, args, kwargs)

    freeze = __call__

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self._name,)

    def __repr__(self) -> str:
        return f"<tape.scipy.stats.{self._name}>"


def _named(name: str) -> Any:
    return DISTRIBUTIONS[name]


class Frozen(_Proxy):
    """A distribution with its parameters, which may be Tensors."""

    _of: Distribution
    _args: tuple[Any, ...]
    _kwargs: dict[str, Any]
    _plain: Any  # SciPy's frozen distribution, if no parameter is a Tensor

    def __init__(self, of: Distribution, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        plain = None if holds_tensor((args, kwargs)) else of._theirs(*args, **kwargs)
        vars(self).update(_of=of, _args=args, _kwargs=kwargs, _plain=plain)

    @property
    def _theirs(self) -> Any:
        def freeze(*args: Any, **kwargs: Any) -> Any:
            return self._of._theirs(*copy.deepcopy(args), **kwargs)

        label = f"{self._of._name}(...), apart from {', '.join(self._of._methods)},"
        return self._plain or by_scipy(label, freeze, *self._args, **self._kwargs)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and self._plain is None and name in self._of._methods:
            return functools.partial(self._call, name)
        return super().__getattr__(name)

    def _ours(self, name: str, theirs: Function) -> Function:
        if name in self._of._methods:
            return functools.partial(self._call, name)
        return functools.partial(by_scipy, f"{self._of._name}.{name}", theirs)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "rvs":
            args, kwargs = (), dict(zip(("size", "random_state"), args, strict=False), **kwargs)
        elif name == "stats":
            args, kwargs = (), dict(zip(("moments",), args, strict=False), **kwargs)
        elif not args and "lower_limit" not in kwargs:  # a point that is given by name
            args, kwargs = tuple(kwargs.values()), {}
        positional, named = self._parameters()
        return self._of._methods[name](*args, *positional, **named, **kwargs)

    def _parameters(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Without a multivariate distribution's `seed` and what follows, which no density needs."""
        signature = inspect.signature(self._of._theirs)
        if "seed" not in (names := list(signature.parameters)):
            return self._args, self._kwargs
        given = signature.bind(*self._args, **self._kwargs).arguments
        return (), {name: given[name] for name in names[: names.index("seed")] if name in given}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Frozen if self._plain is None else type(self._plain)

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (self._of, self._args, self._kwargs)
