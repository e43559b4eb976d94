"""`iterate` as a rolled loop, in a trace or around a compiled step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tape.compiler.function import Function
from tape.compiler.loops.trace import rolling, sequences
from tape.compiler.loops.trace.sites import Site
from tape.compiler.rewriting.calls import callee
from tape.core import recording


def rolled_steps(step: Callable[..., Any], state: Any, n: int, slots: int) -> tuple[int, Any]:
    """How many steps have been run, and the state after them. It is fewer than `n`, and most often
    none, if the loop cannot be rolled or is not worth it."""
    if recording.frame().trace is not None:
        return _traced(step, state, n, slots)
    if not isinstance(step, Function):
        return 0, state
    if "_loop" not in vars(step):
        vars(step)["_loop"] = _Loop(step.__wrapped__)
    return vars(step)["_loop"](state, n, slots)  # type: ignore[no-any-return]


class _Loop(Function):
    """Where this would run eagerly it runs no step, and so has nothing to warn of."""

    def __init__(self, step: Callable[..., Any]) -> None:
        def steps(state: Any, n: int, slots: int) -> tuple[int, Any]:
            return _traced(step, state, n, slots) if recording.frame().trace else (0, state)

        super().__init__(steps)

    def _warn(self, reason: str) -> None:
        pass


class _Step(Site):
    """It stands at the first line of the step, since the loop has no line in the user's code."""

    __slots__ = ("_key", "most_states")

    def __init__(self, body: Any, step: Any, most_states: int) -> None:
        code = getattr(getattr(step, "__wrapped__", step), "__code__", body.__code__)
        super().__init__(body, code.co_firstlineno, 0)
        self._key = code.co_filename, self.line, -1
        self.most_states = most_states

    @property
    def key(self) -> tuple[str, int, int]:
        return self._key


def _traced(step: Callable[..., Any], state: Any, n: int, slots: int) -> tuple[int, Any]:
    _tape_jump = 0

    def body(i: Any) -> None:
        nonlocal state, _tape_jump
        state = callee(step)(i, state)

    site, trace = _Step(body, step, slots), recording.frame().trace
    done, reason = rolling.roll_items(sequences.indexed(range(n)), body, site)  # type: ignore[arg-type]
    if reason:
        trace.rolling.note_unrolled(site, reason)  # type: ignore[union-attr]
    return done if reason else n, state
