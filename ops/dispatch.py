"""Which of our functions stands in for which of NumPy's, and what happens when none does."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from tape.backends import HOST, Array, backend_named, is_numeric
from tape.core import recording
from tape.core.checks.foreign import PLAIN_TYPES, Overrides, check_arithmetic, overrides
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.containers import nest
from tape.core.containers.adapters import adapter_for, tensors_held
from tape.core.modes.symbols import Symbol
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.tensor import Tensor, current, peek, wrap
from tape.errors import NoGradientError, TapeError, describe

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

FUNCTIONS: dict[Any, Function] = {}
"""By NumPy function or ufunc. One for a ufunc takes only the operands; `ufuncs` adds the rest."""

NO_DERIVATIVE: set[Any] = set()
"""The functions among them whose results are never tracked."""

REFUSALS: dict[Any, str] = {}
"""Functions that we do not differentiate on purpose, with the reason and what to do instead."""

ORDINARY = PLAIN_TYPES | {Tensor}
"""The commonest types of argument that have no arithmetic of their own."""

_LEFT_OUT = np._NoValue

_CONVERTING = frozenset(
    getattr(np, name)
    for name in """
    allclose append array asarray average bincount column_stack concatenate convolve copyto
    corrcoef correlate cov cross dot einsum full full_like histogram hstack inner interp kron outer
    polyfit searchsorted select stack tensordot vdot vstack where
    """.split()
) | {np.linalg.lstsq, np.linalg.solve}
"""Functions in which NumPy itself reads a Series or a DataArray as a plain array."""


def implements(*functions: Any) -> Callable[[_F], _F]:
    """Stand in for NumPy's `functions`, with their signature, whenever a Tensor is involved."""

    def register(ours: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(functions, ours))
        return ours

    return register


def call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a NumPy function whose arguments hold a Tensor."""
    for x in (*args, *kwargs.values()) if kwargs else args:
        if type(x) is list or type(x) is tuple:
            if not ORDINARY.issuperset(map(type, x)):
                if adapter := next(filter(None, map(adapter_for, map(type, x))), None):
                    return adapter.function(function, args, kwargs)
        elif type(x) not in ORDINARY:
            if adapter := adapter_for(type(x)):
                return adapter.function(function, args, kwargs)
            if overrides(x, _level_kept_by(function)):
                return call_foreign(function, x, args, kwargs)
    ours = FUNCTIONS.get(function)
    if ours is None and name_of(function).startswith("numpy.polynomial."):
        importlib.import_module("tape.ops.polynomial.series")  # too heavy to load with the rest
        ours = FUNCTIONS.get(function)
    if ours is None:
        return call_unsupported(function, args, kwargs)
    while args and args[-1] is _LEFT_OUT:  # wrappers pass on NumPy's own mark for that
        args = args[:-1]
    if kwargs:
        kwargs = {name: value for name, value in kwargs.items() if value is not _LEFT_OUT}
        if (device := kwargs.pop("device", None)) is not None:
            return placed(ours(*args, **kwargs), device)
    return ours(*args, **kwargs)


def _level_kept_by(function: Function) -> Overrides:
    return Overrides.EVERYTHING if function in _CONVERTING else Overrides.UFUNCS


def call_foreign(function: Function, foreign: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Leave a call to the arithmetic of its `foreign` argument, or raise if a gradient is at stake.

    An untracked Tensor, such as `tape.numpy` makes while recording, takes part as a plain array.
    """

    def plain(x: Tensor) -> Array:
        data = current(x)
        check_unrecorded(x)
        if isinstance(data, Symbol):
            data.backend.give_up(f"a {type(foreign).__name__} has arithmetic of its own")
        if recording.is_tracked(x) or not HOST.owns(data):
            check_arithmetic(foreign, Overrides.OPERATORS)
        return _read_only(peek(x).copy("K"))

    args, kwargs = _replace((args, kwargs), lambda x: isinstance(x, Tensor), plain)
    return function(*args, **kwargs)


def placed(result: Any, device: Any) -> Any:
    """The result of a function that was given `device=`."""
    if isinstance(result, tuple):
        return tuple([placed(item, device) for item in result])
    home = backend_named(device)
    if isinstance(result, Tensor):
        return result.to(device)
    return wrap(home.from_host(result)) if home is not HOST and _is_numeric(result) else result


def call_unsupported(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPy's own result, provided that no gradient is lost by it."""
    for x in tensors_in((args, kwargs)):
        current(x)
        check_unrecorded(x)
        if recording.is_tracked(x):
            advice = REFUSALS.get(function) or (
                "Write it with other NumPy functions, or give it a rule with tape.custom_gradient."
            )
            raise NoGradientError(
                f"{name_of(function)} has no derivative rule, and was given a tracked Tensor "
                f"({describe(x)}). {advice} If it needs no gradient, pass tape.stop_gradient(x)."
            )
    return call_constant(function, *args, **kwargs)


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    module = getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else str(function.__name__)


@primitive(Kind.CONSTANT)
def opaque(*arrays: Array, function: Function) -> Any:
    """Any function of arrays that has no derivative."""
    return function(*arrays)


def call_constant(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` on the values of any Tensors. Arrays come back as untracked Tensors."""
    tensors: list[Tensor] = []

    def hole_for(x: Tensor) -> Any:
        tensors.append(x)
        return _HOLE

    template = _replace((args, kwargs), lambda x: isinstance(x, Tensor), hole_for)
    results: list[Any] = []

    def on_arrays(*arrays: Array, using: Function = function) -> tuple[Array, ...]:
        remaining = map(_read_only, arrays)
        a, k = _replace(template, lambda x: x is _HOLE, lambda _: next(remaining))
        found: list[Array] = []

        def take(array: Array) -> Any:
            found.append(array.copy("K"))  # it may be a view of an argument
            return _HOLE

        def is_array(x: Any) -> bool:
            return _is_numeric(x) or (using is not function and type(x) is type(arrays[0]))

        results.append(_replace(using(*a, **k), is_array, take))
        if len(results) > 1 and results.pop() != results[0]:
            raise TapeError(
                f"{name_of(function)} returns a Python value, which under vmap differs between "
                "examples. Use a function that returns an array."
            )
        return tuple(found)

    # A device that knows `func` may pass its own version, for its own arrays, as `using`.
    on_arrays.func = function  # type: ignore[attr-defined]
    outputs = iter(opaque(*tensors, function=on_arrays))
    return _replace(results[0], lambda x: x is _HOLE, lambda _: next(outputs))


def call_for_errors(function: Function, /, *args: Any, **kwargs: Any) -> None:
    """Call `function` on the values of any Tensors, only so that it may raise or warn."""

    def discard(*args: Any, **kwargs: Any) -> None:
        function(*args, **kwargs)

    call_constant(discard, *args, **kwargs)


_HOLE = object()


def _is_numeric(x: Any) -> bool:
    return HOST.owns(x) and is_numeric(x.dtype)


def _read_only(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def _replace(value: Any, matches: Callable[[Any], bool], by: Callable[[Any], Any]) -> Any:
    if matches(value):
        return by(value)
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_replace(v, matches, by) for v in value])
    if type(value) is dict:
        return {key: _replace(v, matches, by) for key, v in value.items()}
    return value


_SCALARS = frozenset({int, float, complex, bool, str, type(None), *np.sctypeDict.values()})


def tensors_in(value: Any, depth: int = 0) -> Iterator[Tensor]:
    """The Tensors in arguments: at any depth of tuples, lists, dicts and other kinds of array."""
    if isinstance(value, Tensor):
        yield value
    elif depth > nest.DEEPEST:
        raise ValueError(f"A sequence contains itself, or is more than {nest.DEEPEST} levels deep.")
    elif isinstance(value, tuple | list):
        if not _SCALARS.issuperset(map(type, value)):
            for item in value:
                yield from tensors_in(item, depth + 1)
    elif type(value) is dict:
        yield from tensors_in(list(value.values()), depth)
    elif type(value) not in ORDINARY and (held := tensors_held(value)):
        yield from tensors_in(held, depth)


def holds_tensor(value: Any) -> bool:
    return next(tensors_in(value), None) is not None
