"""Where in the user's code something was traced, for messages."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from tape.state.libraries import is_library_scope


class Line(NamedTuple):
    filename: str
    number: int

    def __str__(self) -> str:
        return f"line {self.number} of {Path(self.filename).name}"


_STAND_IN: ContextVar[Line | None] = ContextVar("tape.line", default=None)


def user_lines(frames: Iterable[tuple[FrameType, int]]) -> Iterator[Line]:
    """The lines of those frames that are in no library."""
    for frame, number in frames:
        if not is_library_scope(frame.f_globals):
            yield Line(frame.f_code.co_filename, number)


def running_lines() -> list[Line]:
    """The user's lines that are running, innermost first."""
    return list(user_lines(traceback.walk_stack(sys._getframe())))


def current_line() -> Line | None:
    """The user's innermost line that is running."""
    return _STAND_IN.get() or next(user_lines(traceback.walk_stack(sys._getframe())), None)


@contextmanager
def standing_in(line: Line | None) -> Iterator[None]:
    """A block that works for a line which has been traced already."""
    token = _STAND_IN.set(line)
    try:
        yield
    finally:
        _STAND_IN.reset(token)
