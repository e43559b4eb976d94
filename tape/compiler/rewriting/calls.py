"""What a call in rewritten code really calls.

The user's functions are rewritten in their turn. Inside a rolled loop, Python's built-in functions
and `math` get forms that take traced values, and a function with effects on the world is refused,
because it would run once and not in every iteration.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import logging
import math
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from tape.compiler.loops.trace import lists, python_functions
from tape.compiler.loops.trace.loop_trace import LoopTrace, current_loop, without_guards
from tape.compiler.loops.trace.sites import TRACEABLE
from tape.compiler.rewriting.functions import rewritten_copy
from tape.core import recording
from tape.state.libraries import is_library, is_library_class, is_library_scope

_PURE_PACKAGES = frozenset(
    "tape numpy scipy einops math cmath builtins operator _operator functools _functools itertools "
    "collections _collections copy dataclasses types typing abc enum numbers contextlib".split()
)
_IMPURE = frozenset({builtins.input, builtins.open, builtins.breakpoint, builtins.id})
_LEVELS = {name.lower(): level for name, level in logging.getLevelNamesMapping().items()}


def callee(f: Any) -> Any:
    if (trace := recording.frame().trace) is None:
        return f
    if (f is builtins.print or _is_logging(f)) and (special := _output(trace, f)):
        return special
    if isinstance(trace, LoopTrace) and (special := _in_loop(trace, f)):
        return special
    if not current_loop() and (export := without_guards()) and (special := export.callee(f)):
        return special
    return beside_loops(f)


def beside_loops(f: Any) -> Any:
    """`f` with no form for traced values, though it takes the lists that rolled loops build."""
    return lists.taking_rows(f) or rewritten(f)


def rewritten(f: Any) -> Any:
    """A function, method or callable object, with its code rewritten if that is the user's."""
    kind = type(f)
    if kind is FunctionType:
        stays = is_library_scope(f.__globals__) and TRACEABLE not in f.__globals__
        return f if stays else rewritten_copy(f, _hooks())
    if kind is MethodType:
        return MethodType(rewritten(f.__func__), f.__self__)
    if kind is functools.partial:
        return functools.partial(rewritten(f.func), *f.args, **f.keywords)
    if not is_library_class(kind) and not isinstance(f, type):
        method = next(
            (vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None
        )
        return MethodType(rewritten(method), f) if type(method) is FunctionType else f
    return f


@functools.cache
def _hooks() -> Any:
    return importlib.import_module("tape.compiler.rewriting.hooks")  # which imports this module


def _is_logging(f: Any) -> bool:
    is_method = type(f) is MethodType and isinstance(f.__self__, logging.Logger)
    return is_method and f.__name__ in _LEVELS


def _output(trace: Any, f: Any) -> Callable[..., None] | None:
    """A loop that prints or logs must do so in every call, which compiled code would not."""
    if f is not builtins.print and not f.__self__.isEnabledFor(_LEVELS[f.__name__]):
        return lambda *args, **kwargs: None
    if isinstance(trace, LoopTrace):
        trace.give_up(f"it calls `{f.__name__}`")
    if sites := trace.rolling.unrolling:
        trace.give_up(f"the loop at {sites[-1]} calls `{f.__name__}`")
    return None


def _in_loop(region: LoopTrace, f: Any) -> Callable[..., Any] | None:
    name, owner = getattr(f, "__name__", None), getattr(f, "__self__", None)
    if type(f) is BuiltinFunctionType and type(owner) is list and name == "append":
        return functools.partial(lists.append, region, owner)
    package = _package_of(f, owner)
    if package == "builtins" and type(f) in (BuiltinFunctionType, type) and f in _IMPURE:
        region.give_up(f"it calls `{name}`")
    if "numpy.random" in f"{getattr(f, '__module__', '')} {type(owner).__module__}":
        region.give_up("it draws random numbers")
    if is_library(package) and package not in _PURE_PACKAGES:
        region.give_up(f"it calls `{name or type(f).__name__}`, of {package.lstrip('_')}")
    if package == "numpy" and (original := vars(np).get(str(name))) in python_functions.CREATORS:
        return functools.partial(python_functions.create, region, f, original)
    if name in python_functions.BUILT_IN and f is getattr(builtins, str(name)):
        return functools.partial(python_functions.BUILT_IN[name], region)
    if (
        isinstance(name, str)
        and (theirs := vars(math).get(name))
        and theirs in (f, getattr(f, "__wrapped__", None))
    ):
        return functools.partial(python_functions.call_math, region, name)
    return None


def _package_of(f: Any, owner: Any) -> str:
    is_method = owner is not None and type(owner) is not type(sys)
    source = type(owner) if is_method and type(f) is not MethodType else f
    return str(getattr(source, "__module__", None) or type(f).__module__).partition(".")[0]
