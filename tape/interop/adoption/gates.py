"""How a call of an adopted function reaches its copy, and only while a transform is under way.

Note [Gates]
Anyone may hold a function: the user, a class, a property, a table of callbacks. So it is the
function itself that changes. When a transform starts, each adopted function is given the code of a
*gate*, which has its signature and only passes the call on. That needs no source, so a function is
rewritten only if it runs.

The gates stay up when the transform ends, because the next one usually follows. The first call that
comes while no transform is under way takes them all down.
"""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from tape.compiler.rewriting.functions import with_code
from tape.core import recording
from tape.core.tensor import Tensor
from tape.interop.adoption import moves
from tape.interop.adoption.rewriter import adopt_calls, adopted_code
from tape.state.bytecode import Detour, detour_of

_IS_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE

LOCK = threading.RLock()
_SWITCHES: dict[int, tuple[weakref.ref[Any], str, Any, Any]] = {}
"""By id, objects, each with an attribute, its own value, and its value while the gates are up."""

UNDER_WAY: weakref.WeakSet[Any] = weakref.WeakSet()
"""The recorders, `vmap`s and traces that are open, in any thread."""

are_up = False


class Gate(Detour):
    """What the code of one gate asks for the function to call."""

    edits = (adopt_calls,)

    def __init__(self, f: FunctionType) -> None:
        self.original, self._function = f.__code__, weakref.ref(f)
        self._adopted: CodeType | None = None

    def destination(self) -> Callable[..., Any]:
        f = self._function()
        assert f is not None  # It is running.
        if recording.is_active():
            copy = recording.traceable(self.copy_of(f))
            return functools.partial(_plain_result, copy) if f.__name__ == "__array__" else copy
        notice_plain_call()
        return with_code(f, self.original)

    def copy_of(self, f: FunctionType) -> FunctionType:
        if self._adopted is None:
            self._adopted = adopted_code(self.original, f.__globals__) or self.original
        return with_code(f, self._adopted)


def _plain_result(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """NumPy takes only a real array from an `__array__` method."""
    y = f(*args, **kwargs)
    return y.numpy() if isinstance(y, Tensor) and not moves.needs_tensor(y) else y


def add_function(f: FunctionType) -> None:
    code = f.__code__
    if not code.co_flags & _IS_ASYNC and detour_of(code) is None:
        add(f, "__code__", code, _gate_code(code, Gate(f)))


def add(owner: Any, attribute: str, own: Any, gated: Any) -> None:
    """Give an attribute another value for as long as the gates are up."""
    with LOCK:
        _SWITCHES[id(owner)] = weakref.ref(owner), attribute, own, gated
        if are_up:
            setattr(owner, attribute, gated)


def put_up() -> None:
    global are_up
    with LOCK:
        if not are_up:
            _switch(2, 3)
            are_up = True


def take_down() -> None:
    global are_up
    with LOCK:
        if are_up:
            are_up = False
            _switch(3, 2)


def _switch(old: int, new: int) -> None:
    """An attribute that somebody else has set meanwhile, as a reloader does, is left alone."""
    for key, switch in list(_SWITCHES.items()):
        if (owner := switch[0]()) is None:
            del _SWITCHES[key]
        elif getattr(owner, switch[1]) is switch[old]:
            setattr(owner, switch[1], switch[new])


def notice_plain_call() -> None:
    """Leave the packages as they were, unless a transform is under way, paused or elsewhere."""
    with LOCK:
        if not UNDER_WAY:
            take_down()
            moves.settle()


def _gate_code(code: CodeType, gate: Gate) -> CodeType:
    flags = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR)
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    template = _template(code.co_argcount, keywords, flags, len(code.co_freevars))
    return template.replace(
        co_consts=(*[gate if x is ... else x for x in template.co_consts], gate),
        co_posonlyargcount=code.co_posonlyargcount,
        co_varnames=code.co_varnames[: template.co_nlocals],
        co_freevars=code.co_freevars,
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_filename=code.co_filename,
        co_firstlineno=code.co_firstlineno,
    )


@functools.cache
def _template(count: int, keywords: tuple[str, ...], flags: int, cells: int) -> CodeType:
    """The code that all gates with one form of signature share. `...` stands for the Gate."""
    positional = [f"_tape_{k}" for k in range(count)]
    rest = ["*_tape_args"] if flags & inspect.CO_VARARGS else []
    named = ["**_tape_kwargs"] if flags & inspect.CO_VARKEYWORDS else []
    parameters = [*positional, *(rest or ["*"] * bool(keywords)), *keywords, *named]
    arguments = [*positional, *rest, *[f"{name}={name}" for name in keywords], *named]
    call = f"(...).destination()({', '.join(arguments)})"
    result = f"(yield from {call})" if flags & inspect.CO_GENERATOR else call
    free = ", ".join(f"_tape_cell_{k}" for k in range(cells))
    body = f"nonlocal {free}; return {result}" if free else f"return {result}"
    code = compile(f"def outer({free}):\n def gate({', '.join(parameters)}): {body}", "", "exec")
    for _ in ("outer", "gate"):
        code = next(constant for constant in code.co_consts if type(constant) is CodeType)
    return code
