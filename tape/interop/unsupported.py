"""What happens when a tracked value reaches a part of SciPy that has no derivative rule.

SciPy's code is first given the Tensors, since some of it works on them as it is. If it fails
because of them, or drops their gradient, the error names the function that the user called.
"""

import functools
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import Any

from tape.backends import HOST
from tape.core import recording
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.modes.pauses import no_recording
from tape.core.tensor import Tensor, current, peek
from tape.errors import GradientLostError, NoGradientError, TapeError
from tape.ops.dispatch import Function, _replace, tensors_in

_ADVICE = (
    "Write it with supported functions, or give it a rule with tape.custom_gradient. If it needs "
    "no gradient, pass tape.stop_gradient(x)."
)


def public_name(function: Any) -> str:
    """`scipy.signal.remez`, for a function that is defined in a private module."""
    package = str(getattr(function, "__module__", None) or "scipy").partition("._")[0]
    return f"{package}.{getattr(function, '__qualname__', function.__name__)}"


def is_plain(x: Tensor) -> bool:
    """Whether the value of `x` is all that there is to it: it is not tracked, batched or traced."""
    data = current(x)
    check_unrecorded(x)
    return HOST.owns(data) and not recording.is_tracked(x)


def values_of(arguments: Any) -> Any:
    """`arguments`, with a copy of its value in place of each Tensor."""
    if next(tensors_in(arguments), None) is None:
        return arguments
    return _replace(arguments, lambda x: isinstance(x, Tensor), lambda x: peek(x).copy("K"))


def _first_refusal(error: BaseException | None) -> TapeError | None:
    """Our own error about a gradient, which NumPy or SciPy may have caught and replaced."""
    while error is not None and not isinstance(error, GradientLostError | NoGradientError):
        error = error.__cause__ or error.__context__
    return error


_INSIDE = ContextVar("inside_scipy", default=False)


def explained(function: Any, run: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call `run`, which stands for SciPy's `function`. An error caused by a Tensor names that."""
    is_inner = _INSIDE.get()
    token = _INSIDE.set(True)
    try:
        return run(*args, **kwargs)
    except Exception as error:
        name, tensors = public_name(function), list(tensors_in((args, kwargs)))
        if refusal := _first_refusal(error):
            if is_inner or str(refusal).startswith(name):
                raise refusal from None
            raise type(refusal)(f"{name} has no derivative for this call. {refusal}") from error
        is_tracked = any(map(recording.is_tracked, tensors))
        if isinstance(error, TapeError | Warning) or not tensors or (is_inner and is_tracked):
            raise
        failure = error
    finally:
        _INSIDE.reset(token)
    # If the arguments are at fault, and not their being Tensors, SciPy's own error comes from here.
    with no_recording():
        plain_args, plain_kwargs = values_of((args, kwargs))
        result = function(*plain_args, **plain_kwargs)
    if not is_tracked:
        return result
    raise NoGradientError(
        f"{name} has no derivative rule for these arguments, of which one is tracked. {_ADVICE}"
    ) from failure


def _holds_tracked(result: Any) -> bool:
    parts = list(result.values()) if isinstance(result, dict) else result
    found = tensors_in([parts, getattr(result, "__dict__", None)])
    return any(map(recording.is_tracked, found))


def call_without_rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function of SciPy's for which we have no rule, and refuse a result that is cut off.

    A search may only compare what its callback returns, and so give a constant without converting
    anything. That is why callbacks are watched.
    """
    seen: list[bool] = []

    def watched(callback: Any) -> Any:
        if not isinstance(callback, FunctionType | MethodType | functools.partial):
            return callback

        @functools.wraps(callback)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = callback(*args, **kwargs)
            if not seen and _holds_tracked(result):
                seen.append(True)
            return result

        return call

    def refuse() -> NoGradientError:
        return NoGradientError(
            f"{public_name(function)} has no derivative rule, and the function that it was given "
            f"returned a tracked Tensor. {_ADVICE}"
        )

    if "workers" not in kwargs:  # they would pickle the callback
        args, kwargs = tuple(map(watched, args)), {k: watched(v) for k, v in kwargs.items()}
    try:
        result = explained(function, function, args, kwargs)
    except TapeError:
        raise
    except Exception as error:
        if seen:
            raise refuse() from error
        raise
    if seen and not _holds_tracked(result):
        raise refuse()
    return result
