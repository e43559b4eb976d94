"""Errors in somebody else's package, reworded to say where the gradient was lost and what to do.

The usual advice, to change an import, is no use to someone who cannot edit the code. And compiled
code that is given a Tensor fails in ways of its own, which do not mention gradients at all.
"""

from __future__ import annotations

import ctypes
import dis
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any

from tape.core.tensor import Tensor
from tape.errors import GradientLostError, NoGradientError, TapeError
from tape.ops.dispatch import tensors_in
from tape.state.libraries import is_library

_CANNOT_BE_ADOPTED = frozenset("tape numpy scipy numba pandas xarray".split())
_FROM_C = (TypeError, SystemError, BufferError, ctypes.ArgumentError)
_OWN_MISTAKES = re.compile(
    "unsupported operand|not supported between|not callable|positional argument|keyword argument"
)
"""Errors that a plain array would have caused just as well."""


class _RefusedTensorError(GradientLostError, TypeError):
    """Compiled code would not take a Tensor. Code that expects a `TypeError` still catches it."""


def explain(error: Exception, top: TracebackType) -> None:
    """Reword an error that is leaving a transform, or raise a better one in its place."""
    steps = list(_steps(top))
    last = _last_that_can_be_adopted(top)
    if last is None or hasattr(error, "_is_explained"):
        return
    frame = last.tb_frame
    is_theirs = _is_adopted(frame) or _package(frame) != _package_of_user(top.tb_frame)
    if isinstance(error, GradientLostError | NoGradientError):
        if is_theirs:
            error.args = (_reworded(error, last),)
            vars(error)["_is_explained"] = True
        return
    if isinstance(error, TapeError):
        return
    if is_theirs and (refusal := _refusal_behind(error)):
        better: Exception = type(refusal)(
            _reworded(refusal, _last_that_can_be_adopted(refusal.__traceback__) or last)
        )
    elif _is_caused_by_tensor(error, last, steps[-1].tb_frame, is_theirs):
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        better = _RefusedTensorError(
            f"A Tensor reached code that takes only plain arrays and numbers ({reason}). "
            f"{_place(last)} {_advice(frame, is_compiled=not _is_from_numba(steps[-1].tb_frame))}"
        )
    else:
        return
    vars(better)["_is_explained"] = True
    raise better.with_traceback(top) from error


def _steps(step: TracebackType | None) -> Iterator[TracebackType]:
    while step is not None:
        yield step
        step = step.tb_next


def _last_that_can_be_adopted(top: TracebackType | None) -> TracebackType | None:
    return next((s for s in reversed(list(_steps(top))) if _can_be_adopted(s.tb_frame)), None)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _can_be_adopted(frame: FrameType) -> bool:
    package = _package(frame)
    is_pythons = package in sys.stdlib_module_names and is_library(package)
    return not (is_pythons or package in _CANNOT_BE_ADOPTED)


def _package_of_user(frame: FrameType | None) -> str | None:
    """That of the code which called the transform."""
    while frame is not None and not _can_be_adopted(frame):
        frame = frame.f_back
    return frame and _package(frame)


def _is_adopted(frame: FrameType) -> bool:
    packages = sys.modules.get("tape.interop.adoption.packages")
    return packages is not None and id(frame.f_globals) in packages.NAMESPACES


def _refusal_behind(error: BaseException | None) -> TapeError | None:
    """Our own error, which the package or a library has caught and replaced."""
    while error is not None and not isinstance(error, GradientLostError | NoGradientError):
        error = error.__cause__ or error.__context__
    return error


def _is_from_numba(frame: FrameType) -> bool:
    return _package(frame) == "numba"


def _is_caused_by_tensor(
    error: Exception, step: TracebackType, origin: FrameType, is_theirs: bool
) -> bool:
    text = str(error)
    if _is_from_numba(origin):
        return "Tensor" in text or "pyobject" in text
    if _OWN_MISTAKES.search(text):
        return False
    if (
        is_theirs
        and isinstance(error, (*_FROM_C, AttributeError))
        and re.search(r"\bTensor\b", text)
    ):
        return True
    operation = dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]]
    if not (isinstance(error, _FROM_C) and origin is step.tb_frame and "CALL" in operation):
        return False
    return bool(re.search(r"\bTensor\b", text)) or (is_theirs and _names_tracked_value(step))


def _names_tracked_value(step: TracebackType) -> bool:
    variables = step.tb_frame.f_locals
    values = [variables.get(name) for name in re.findall(r"\w+", _source(step))]
    return any(isinstance(x, Tensor) and x._tags for x in tensors_in(values))


def _source(step: TracebackType) -> str:
    """The expression that failed, or its first line. Empty if there is no source."""
    (summary,) = traceback.extract_tb(step, limit=1)
    line = linecache.getline(summary.filename, step.tb_lineno).encode()
    is_exact = summary.end_lineno == summary.lineno and summary.colno != summary.end_colno
    part = line[summary.colno : summary.end_colno] if is_exact else line
    return part.decode(errors="replace").strip()


def _place(step: TracebackType) -> str:
    frame, source = step.tb_frame, _source(step)
    call = f", at `{source}`" if source else ""
    return (
        f"That was in the package {_package(frame)}{call} "
        f"({frame.f_code.co_filename}, line {step.tb_lineno}, in {frame.f_code.co_name})."
    )


def _reworded(error: Any, step: TracebackType) -> str:
    what, found, _ = str(error).partition(", which cannot carry its gradient. ")
    if found:
        return f"{what}{found}{_place(step)} {_advice(step.tb_frame, is_compiled=False)}"
    return f"{error} {_place(step)}"


def _advice(frame: FrameType, is_compiled: bool) -> str:
    rule = (
        f"give {frame.f_globals.get('__name__')}.{frame.f_code.co_qualname} a rule with "
        "tape.custom_gradient, or pass tape.stop_gradient(x) if it needs no gradient."
    )
    if _is_adopted(frame):
        return f"The package is adopted, but that does not help here, so {rule}"
    package = _package(frame)
    module = 'sys.modules["__main__"]' if package == "__main__" else package
    if is_compiled:
        return f"tape.adopt({module}) helps if that code is NumPy's or SciPy's. Otherwise {rule}"
    return f"Call tape.adopt({module}) first. If that is not enough, {rule}"
