"""The arrays that a pullback closes over, which may change between its making and its call."""

from __future__ import annotations

import dis
import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tape.core.saved import checksum
from tape.core.tensor import Tensor
from tape.errors import TapeError, describe

_DEEPEST, _WIDEST = 4, 64

_OUTPUTS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""Arrays that pullbacks write to, such as a log of gradients. Those are meant to change."""


class GuardedPullback:
    """A pullback that refuses to run if an array that it names has changed since it was made."""

    def __init__(self, pullback: Callable[..., Any], owner: str) -> None:
        self.pullback, self.owner = pullback, owner
        self.states = {name: _state(array) for name, array in _reach(pullback, "")}

    def __call__(self, dy: Any) -> Any:
        held = [(name, a) for name, a in _reach(self.pullback, "") if id(a) not in _OUTPUTS]
        before = [_state(array) for _, array in held]
        for (name, array), state in zip(held, before, strict=True):
            if self.states.get(name, state) != state:
                raise TapeError(
                    f"The pullback of {self.owner} uses `{name}` ({describe(array)}), which has "
                    "changed since the function ran. Pass it as an argument, which is copied, or "
                    "close over a copy."
                )
        gradients = self.pullback(dy)
        for (_, array), state in zip(held, before, strict=True):
            if _state(array) != state:
                _OUTPUTS[id(array)] = array
        return gradients


def _state(array: Any) -> tuple[int, int]:
    if not isinstance(array, Tensor):
        return 0, checksum([array])
    home = getattr(array._storage, "storage", array._storage)
    return id(array), 0 if home is None else home.version - 1


def _reach(
    value: Any, name: str, used: frozenset[str] = frozenset(), depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """The arrays in `value`, and how code spells each. Only attributes that it `used` count."""
    if type(value) is np.ndarray or isinstance(value, Tensor):
        yield name, value
        return
    parts: dict[str, Any] = {}
    if depth == _DEEPEST or isinstance(value, ModuleType | type):
        return
    if isinstance(value, FunctionType):
        if not str(value.__globals__.get("__name__")).startswith(("tape.", "numpy.", "scipy.")):
            used, parts = _names(value.__code__, "LOAD_"), _free_variables(value)
    elif isinstance(value, MethodType):
        used = _names(code, "LOAD_") if (code := getattr(value, "__code__", None)) else used
        parts = {"self": value.__self__, name: value.__func__}
    elif isinstance(value, functools.partial):
        parts = {name: value.func, "args": value.args, **value.keywords}
    elif isinstance(value, dict | list | tuple):
        if len(value) <= _WIDEST:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            parts = {f"{name}[{key!r}]": item for key, item in items}
    else:
        attributes = getattr(value, "__dict__", {})
        parts = {f"{name}.{key}": attributes[key] for key in used if key in attributes}
    for key, part in parts.items():
        prefix = f"{name}: " if name and isinstance(value, FunctionType) else ""
        yield from _reach(part, prefix + key, used, depth + 1)


@functools.lru_cache(maxsize=256)
def _names(code: CodeType, how: str) -> frozenset[str]:
    """The globals and attributes that some code reads with the instructions that start so."""
    steps = [s for s in dis.get_instructions(code) if s.opcode in dis.hasname]
    inner = [_names(constant, how) for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(s.argval for s in steps if s.opname.startswith(how)).union(*inner)


def closed_over(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that it uses, by name."""
    found, code = {}, function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has not been assigned yet
            found[name] = cell.cell_contents
    return found


def _free_variables(function: FunctionType) -> dict[str, Any]:
    code, scope = function.__code__, function.__globals__
    found = {name: scope[name] for name in _names(code, "LOAD_GLOBAL") if name in scope}
    found |= closed_over(function)
    parameters = code.co_varnames[: code.co_argcount]
    found.update(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
    return found | (function.__kwdefaults__ or {})
