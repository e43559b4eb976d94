"""SciPy's functions and classes, with a differentiable version for calls that need one.

Note [Twins]
An interpolant, a tree or a rotation of SciPy's holds plain arrays, so it can carry no gradient.
Each such class has a twin: a small class of ours with the same methods, written in NumPy on arrays
that may be Tensors. Users get a subclass of SciPy's class. Calling it with tracked data gives a
twin. Calling it with plain data gives SciPy's object, whose methods are SciPy's own until one is
given a tracked argument. That call is passed to a twin which shares the object's arrays.
"""

import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import numpy as np

from tape.backends import Array
from tape.core import recording
from tape.core.checks.callers import calling_module
from tape.core.modes.symbols import Symbol
from tape.core.tensor import Tensor, current
from tape.errors import NoGradientError
from tape.interop.mirror import STAND_INS, mirror, promote
from tape.interop.stand_ins import StandIn
from tape.interop.unsupported import is_plain, values_of
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function, call_constant, call_for_errors, holds_tensor, tensors_in

_F = TypeVar("_F", bound=Function)
_OPERATORS = ("__call__", "__mul__", "__pow__", "__getitem__", "__setitem__", "__iter__")

_REPLACEMENTS: dict[Any, Function] = {}
_HAVE_TWINS: set[type] = set()


class Twin:
    """The differentiable version of one or more of SciPy's classes. See Note [Twins]."""

    original: type
    """The class that it passes for."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on, so that a test for SciPy's own class holds too."""
        return STAND_INS.get(getattr(self, "original", Twin)) or type(self)

    @classmethod
    def of(cls, plain: Any) -> Any:
        """The twin of one of SciPy's objects."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name == "original":  # while it is being built
            raise AttributeError(name)
        if name.startswith("_") or not hasattr(self.original, name):
            raise AttributeError(f"{self.original.__name__!r} object has no attribute {name!r}")
        for x in _tensors([self]):
            if isinstance(data := current(x), Symbol) and not recording.is_tracked(x):
                data.backend.give_up(f"{self.original.__name__}.{name} needs values")
        refuse(f"{self.original.__name__}.{name}")


def refuse(what: str, advice: str = "") -> NoReturn:
    raise NoGradientError(
        f"{what} has no derivative rule, and was used with tracked values. {advice}"
        f"{' ' * bool(advice)}If they need no gradient, pass them through tape.stop_gradient."
    )


def doubles(value: Any) -> Array:
    """`value` as an array of real or complex doubles."""
    x = asarray(value)
    return cast(x, np.result_type(x.dtype, np.float64))


def constant(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The result of a step that has no derivative. It is plain if all its arguments are."""
    if holds_tensor((args, kwargs)):
        return call_constant(function, *args, **kwargs)
    return function(*args, **kwargs)


def is_tracked(*values: Any) -> bool:
    return any(map(recording.is_tracked, _tensors(values)))


def _twins_in(values: Any) -> Iterator[Twin]:
    for value in values:
        if isinstance(value, Twin):
            yield value
        elif type(value) in (tuple, list) and value and not isinstance(value[0], int | float):
            yield from _twins_in(value)


def _tensors(values: Any) -> Iterator[Tensor]:
    yield from tensors_in(values)
    for twin in _twins_in(values):
        yield from _tensors(list(vars(twin).values()))


def _dispatch(ours: Function, theirs: Function, args: Any, kwargs: Any, caller: str) -> Any:
    given = [*args, *kwargs.values()]
    tensors, has_twins = list(tensors_in(given)), any(True for _ in _twins_in(given))
    if has_twins or not all(map(is_plain, tensors)):
        try:
            return ours(*args, **kwargs)
        except NoGradientError:
            if has_twins or is_tracked(*given):
                raise
    result = with_twin(
        theirs(*values_of(args), **values_of(kwargs)) if tensors else theirs(*args, **kwargs)
    )
    if caller.startswith(("scipy.", "tape.scipy.")):  # SciPy's own code expects plain arrays.
        return result
    return promote(result, args, kwargs)


def with_twin(value: Any) -> Any:
    """`value`, with any of SciPy's objects changed to the subclass that takes tracked arguments."""
    kind = type(value)
    if kind is tuple:
        return tuple(map(with_twin, value))
    if isinstance(kind, StandIn) or kind not in _HAVE_TWINS:
        return value
    ours: Any = STAND_INS[kind]
    try:
        value.__class__ = ours
    except TypeError:  # An extension type cannot be changed, so it is copied.
        state, value = value.__getstate__(), ours.__new__(ours)
        value.__setstate__(state)
    return value


def replaces(original: Function, check: bool = False) -> Callable[[_F], _F]:
    """Use the decorated function for those calls of SciPy's that must be recorded.

    With `check`, SciPy's function runs on the values first, to raise its own errors.
    """

    def register(ours: _F) -> _F:
        chosen = _checked(ours, original) if check else ours
        names = list(inspect.signature(original).parameters)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(names, args, strict=False)) | kwargs
            if isinstance(given.get("output", given.get("out")), Tensor):  # SciPy cannot fill it.
                return chosen(*args, **kwargs)
            return _dispatch(chosen, original, args, kwargs, calling_module())

        _REPLACEMENTS[original] = call
        return ours

    return register


def _checked(ours: Function, original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(True for _ in _twins_in([*args, *kwargs.values()])):
            call_for_errors(original, *args, **kwargs)
        return ours(*args, **kwargs)

    return call


def export(module_name: str, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """Put our versions of a module's functions and classes into `namespace`. Mirror the rest."""
    module = importlib.import_module(module_name)
    for name in module.__all__:
        if callable(original := vars(module).get(name)):
            ours = STAND_INS.get(original) or _REPLACEMENTS.get(original)
            if ours is not None:
                ours.__module__, ours.__qualname__ = namespace["__name__"], name
                namespace[name] = ours
    return mirror(module, namespace)


class _HasTwin(StandIn):
    """The type of the subclasses that users get."""

    _build: Function
    _shares_memory: bool

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:  # noqa: N805
        if cls._shares_memory and holds_tensor((args, kwargs)):
            return cls._build(*args, **kwargs)
        plain = functools.partial(type.__call__, cls)
        return _dispatch(cls._build, plain, args, kwargs, calling_module())

    def __instancecheck__(cls, value: Any) -> bool:  # noqa: N805
        if isinstance(value, Twin):
            return issubclass(value.original, cls.__base__)
        return isinstance(value, cls.__base__)


def builds(
    original: type, twin: type[Twin], check: bool = True, shares_memory: bool = False
) -> Callable[[_F], _F]:
    """Make the decorated function the constructor of SciPy's class for tracked data.

    `check` is as for `replaces`. A class that `shares_memory` with its arguments sees later writes
    to them, so it is given a twin for any Tensor, even one that is not tracked yet.
    """

    def register(ours: _F) -> _F:
        chosen = _checked(ours, original) if check else ours

        def build(*args: Any, **kwargs: Any) -> Any:
            result = chosen(*args, **kwargs)
            result.original = original
            return result

        members: dict[str, Any] = {"_build": staticmethod(build), "_shares_memory": shares_memory}
        for name in dir(original):
            is_public = name in _OPERATORS or not name.startswith("_")
            if is_public and inspect.isroutine(getattr(original, name)):
                members[name] = _method(original, twin, name)
        _HAVE_TWINS.add(original)
        _HasTwin.install(original, "tape.scipy", __signature__=_signature(original), **members)
        return ours

    return register


def _signature(original: type) -> inspect.Signature | None:
    try:
        return inspect.signature(original)
    except ValueError:  # Extension types do not say.
        return None


def _method(original: type, twin: type[Twin], name: str) -> Any:
    theirs, declared = getattr(original, name), inspect.getattr_static(original, name)
    is_static = isinstance(declared, staticmethod | classmethod) or inspect.isbuiltin(theirs)

    def ours(*args: Any, **kwargs: Any) -> Any:
        if not any(name in vars(base) for base in twin.__mro__):
            refuse(f"{original.__name__}.{name}")
        if is_static:
            return getattr(twin, name)(*args, **kwargs)
        return getattr(twin.of(args[0]), name)(*args[1:], **kwargs)

    @functools.wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = _dispatch(ours, theirs, args, kwargs, calling_module())
        return map(with_twin, result) if name == "__iter__" else result

    return staticmethod(call) if is_static else call
