"""Numba's functions. Machine code cannot be recorded, so one that gets a Tensor runs as Python."""

from __future__ import annotations

import functools
import importlib
import sys
from types import FunctionType
from typing import Any

from tape.core import recording
from tape.interop.adoption import counterparts, gates
from tape.ops.dispatch import Function, holds_tensor

_KINDS = frozenset({"CPUDispatcher", "DUFunc"})
"""What `jit` and `vectorize` make."""


def is_compiled(x: Any) -> bool:
    kind = type(x)
    return kind.__name__ in _KINDS and kind.__module__.startswith("numba.")


def source_of(f: Any) -> FunctionType:
    return f.__wrapped__  # type: ignore[no-any-return]


def callee(f: Any) -> Function:
    """What adopted code calls in its place."""
    # A trace must see all that a function does, such as its draws, even if it is given constants.
    return _in_python(f) if recording.frame().trace else functools.partial(_call, f)


def add(f: Any) -> None:
    """Give it a gate, for calls from code that is not adopted."""
    kind: Any = type(f)
    gates.add(f, "__class__", kind, _gated(kind))


@functools.cache
def _gated(kind: type) -> type:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if recording.is_active():
            return _call(self, *args, **kwargs)
        gates.notice_plain_call()
        return kind.__call__(self, *args, **kwargs)

    members = {"__module__": kind.__module__, "__slots__": (), "own_class": kind}
    return type(kind)(kind.__name__, (kind,), {**members, "__call__": call})


def _call(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    if holds_tensor((args, kwargs)):
        return recording.traceable(_in_python(f))(*args, **kwargs)
    return getattr(type(f), "own_class", type(f)).__call__(f, *args, **kwargs)


def _in_python(f: Any) -> Function:
    body = importlib.import_module("tape.interop.adoption.hooks").copy_of(source_of(f))
    if type(f).__name__ == "CPUDispatcher":
        return body  # type: ignore[no-any-return]
    return importlib.import_module("tape.numpy").vectorize(body)  # type: ignore[no-any-return]


def listen() -> None:
    if "numba" in sys.modules:
        _listen()


@functools.cache
def _listen() -> None:
    """Numba compiles from a function's code, which must not be that of a gate."""
    numba: Any = importlib.import_module("numba")
    event: Any = importlib.import_module("numba.core.event")
    counterparts.KNOWN[id(numba.prange)] = numba.prange, range

    class Listener(event.Listener):  # type: ignore[misc]
        depth = 0

        def on_start(self, event: Any) -> None:
            self.depth += 1
            gates.take_down()

        def on_end(self, event: Any) -> None:
            self.depth -= 1
            if not self.depth and gates.UNDER_WAY:
                gates.put_up()

    event.register("numba:compiler_lock", Listener())
