"""Makes a second run of some code compile the same calls as the first run did.

Note [Routes]
A call of a `tape.function` takes one of two *routes*: compiled, or eager. The two round differently
and put different entries on a tape, and the choice depends on circumstances, such as a `vmap` being
open or the function having used up its traces. `recompute` and `iterate` run code again in the
backward pass, where circumstances differ, and need the same bits. So they log the route of each
call in the first run, and the calls of later runs follow that log.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from tape.core import recording
from tape.core.gradient_tape import GradientTape
from tape.core.tensor import next_id


class _Runs(NamedTuple):
    """The nested runs that are under way."""

    logs: tuple[list[bool], ...]
    """Those of the first runs, to which each call adds whether it was compiled."""
    to_follow: Iterator[bool]
    """What is left of the log, if they are part of a later run."""


_RUNS: ContextVar[_Runs | None] = ContextVar("tape.routes", default=None)
under_way = _RUNS.get


def next_route() -> bool | None:
    """Whether the call that is about to be made must be compiled. None if it is free to choose."""
    runs = _RUNS.get()
    return None if runs is None else next(runs.to_follow, None)


def note_route(compiled: bool) -> None:
    if runs := _RUNS.get():
        for log in runs.logs:
            log.append(compiled)


class Log:
    """The routes that the calls in one piece of code took when it first ran."""

    __slots__ = ("batching", "routes", "since")

    def __init__(self) -> None:
        self.routes: list[bool] = []
        self.since, self.batching = next_id(), recording.frame().batching

    def first_run(self, code: Callable[..., Any], *args: Any) -> Any:
        outer = _RUNS.get() or _Runs((), iter(()))
        return _run(_Runs((*outer.logs, self.routes), outer.to_follow), code, args)

    def later_run(self, code: Callable[..., Any], *args: Any) -> Any:
        runs = _Runs((), iter(self.routes))
        if not any(self.routes):
            return _run(runs, code, args)
        # What has been opened since would force calls to be eager. It can be left out, because it
        # concerns the gradients of a backward pass and not the values that are computed again.
        now = recording.frame()
        kept = [r for r in now.recorders if isinstance(r, GradientTape) or r.opened_at < self.since]
        batching = now.batching and self.batching
        frame = replace(now, recorders=tuple(kept), batching=batching, inspector=None)
        with recording.inside(frame):
            return _run(runs, code, args)


def _run(runs: _Runs, code: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    before = _RUNS.get()
    try:
        _RUNS.set(runs)
        return code(*args)
    finally:
        _RUNS.set(before)
