"""Following the code that really runs, and asking what other threads do."""

from __future__ import annotations

import dataclasses
import itertools
import os
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from tape.core.checks.exits import glance
from tape.state.bytecode import behind_detour, printing_offsets
from tape.state.libraries import is_library_scope
from tape.state.snapshot import Snapshot

MOST_EVENTS = 300_000
"""Following slows Python several times over, so it stops after this many calls and returns."""

_FIELDS = dataclasses.fields.__code__
_ENTROPY = random.SystemRandom.getrandbits.__code__
_MACHINERY = (
    *"importlib _frozen_importlib linecache logging".split(),
    *"tape.backends. tape.compiler.trace.tracer".split(),
)
_IDLE = frozenset(
    "threading selectors asyncio queue ipykernel IPython zmq tornado traitlets decorator debugpy "
    "_pydevd_bundle _pydev_bundle pydevd tqdm execnet".split()
)
"""Packages whose own threads, such as those of a notebook's kernel, leave the user's data alone."""


ORIGINALS: weakref.WeakKeyDictionary[CodeType, CodeType] = weakref.WeakKeyDictionary()
"""For code that the compiler has rewritten, what the user wrote, which says more about its
names."""


def original_of(code: CodeType) -> CodeType:
    return ORIGINALS.get(code) or behind_detour(code)


@contextmanager
def unfollowed() -> Iterator[None]:
    """A block of `following` in which no code runs that the snapshot has not taken in."""
    if not hasattr(follower := sys.getprofile(), "is_follower"):
        yield
        return
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(follower)


@contextmanager
def following(snapshot: Snapshot, check: Callable[[], None]) -> Iterator[None]:
    """Add to a lazy snapshot each function that this thread runs, just before it starts.

    `check` is called after each addition, and may raise to keep the function from running. Where
    the code cannot be followed, the snapshot takes in every function that could run instead.
    """
    seen: dict[int, CodeType] = {}
    events, outside = 0, set(_stack(sys._getframe()))

    def on_event(frame: FrameType, event: str, argument: Any) -> None:
        nonlocal events
        events += 1
        if event != "call":
            is_file = argument is open or (argument is os.stat and _is_in_pathlib(frame))
            if is_file and event == "c_call" and not _is_incidental(frame, outside):
                snapshot.unknown.append("a file")
                check()
            return
        code = frame.f_code
        if code is _FIELDS:
            snapshot.add_fields(frame.f_locals["class_or_instance"])
        elif id(code) in seen and events < MOST_EVENTS:
            return
        elif code is not _ENTROPY and is_library_scope(frame.f_globals):
            seen[id(code)] = code
        elif not _is_incidental(frame, outside):
            seen[id(code)] = code
            if code is not _ENTROPY:
                snapshot.add_code(original_of(code), frame.f_globals)
            elif not snapshot.names.isdisjoint({"default_rng", "secrets"}):
                snapshot.uses_entropy = True
        if events >= MOST_EVENTS:
            sys.setprofile(None)
            snapshot.add_all_code()
        check()

    if sys.getprofile() is not None:  # A profiler is at work.
        snapshot.add_all_code()
        check()
        yield
        return
    check()
    vars(on_event)["is_follower"] = True
    sys.setprofile(on_event)
    try:
        yield
    finally:
        outside.clear()  # Frames would keep their locals alive, in a cycle.
        if sys.getprofile() is on_event:
            sys.setprofile(None)
        elif events < MOST_EVENTS:  # It was displaced, and may have missed something.
            snapshot.add_all_code()


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_in_pathlib(frame: FrameType) -> bool:
    """Or in a function that pathlib has called, as newer Pythons call `os.path.exists`."""
    nearest = itertools.islice(_stack(frame), 2)
    return any(str(f.f_globals.get("__name__")).startswith("pathlib") for f in nearest)


def _is_incidental(frame: FrameType, outside: set[FrameType]) -> bool:
    """Whether it runs for an import, a log, a finalizer or a kernel, and not for the result."""
    for inner in itertools.takewhile(lambda f: f not in outside, _stack(frame)):
        if inner.f_code.co_name == "__del__":
            return True
        if str(inner.f_globals.get("__name__")).startswith(_MACHINERY):
            return True
    return False


def other_threads_are_busy() -> bool:
    """Whether another thread may be reading or writing the user's objects."""
    return any(
        str(frame.f_globals.get("__name__")).partition(".")[0] not in _IDLE
        for thread, top in sys._current_frames().items()
        if thread != threading.get_ident()
        for frame in _stack(top)
    )


def within_reach_of_other_threads() -> set[int] | None:
    """The ids of what the user's code in other threads can reach, or None if that is too much."""
    snapshot = Snapshot(array=None)
    for thread, top in sys._current_frames().items():
        for frame in _stack(top) if thread != threading.get_ident() else ():
            if not is_library_scope(frame.f_globals):
                snapshot.add(list(frame.f_locals.values()))
                snapshot.add_code(frame.f_code, frame.f_globals)
    ids = {*snapshot.objects, *[id(slot.value) for slot in snapshot.slots]}
    return ids if snapshot.is_complete else None


def makes_text() -> bool:
    """Whether a Tensor's value is wanted for text that the program goes on to use."""
    stack = itertools.takewhile(lambda f: is_library_scope(f.f_globals), _stack(sys._getframe()))
    return any(frame.f_code is glance.__code__ for frame in stack) and not _is_printing()


def _is_printing() -> bool:
    """Whether the user's innermost statement is a call of `print` or of a logger."""
    for frame in _stack(sys._getframe()):
        code = frame.f_code
        is_part = code.co_name in ("<listcomp>", "<genexpr>", "__repr__", "__str__", "__format__")
        if not is_part and not is_library_scope(frame.f_globals):
            return frame.f_lasti in printing_offsets(code)
    return False
