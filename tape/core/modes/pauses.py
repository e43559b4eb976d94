"""Blocks that recorders do not see.

A generator can yield inside such a block, which leaves the recorders paused for its caller too. So
a pause notes the generator that began it, and the caller's use of a tracked value then raises.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import _GeneratorContextManager, contextmanager
from dataclasses import replace
from types import FrameType

from tape.core.recording import Recorder, frame, switch, unrecorded, without
from tape.core.tensor import Tensor
from tape.errors import GradientLostError, describe


def no_recording() -> _GeneratorContextManager[None]:
    """Pause every open tape. What is computed or written meanwhile is a constant."""
    return paused(None)


@contextmanager
def paused(only: Recorder | None) -> Iterator[None]:
    """A block that one recorder, or with None every recorder, does not see."""
    outer = frame()
    recorders = outer.recorders if only is None else (only,)
    inner = unrecorded() if only is None else without(only, quiet=True)
    added = []
    if generator := recorders and _generator_entering():
        added = [(generator, recorder) for recorder in recorders]
        inner = replace(inner, generator_pauses=(*outer.generator_pauses, *added))
    for recorder in recorders:
        recorder.pauses += 1
        recorder.switched()
    try:
        switch(inner)
        yield
    finally:
        now = frame()
        for recorder in recorders:
            recorder.pauses -= 1
            recorder.switched()
        moved_on = now.recorders != inner.recorders or not all(r.is_open for r in recorders)
        if now is not inner and (generator or moved_on):
            # A generator's caller has opened or closed recorders since the pause began.
            resumed = {*now.recorders, *[r for r in recorders if r.is_open and not r.pauses]}
            ordered = tuple(sorted(resumed, key=lambda recorder: recorder.opened_at))
            others = tuple([pause for pause in now.generator_pauses if pause not in added])
            outer = replace(now, recorders=ordered, quiet=outer.quiet, generator_pauses=others)
        switch(outer)


def _generator_entering() -> FrameType | None:
    """The generator whose `with` is entering a pause, unless it is a context manager itself."""

    def in_contextlib(code: FrameType | None) -> bool:
        return code is not None and code.f_globals.get("__name__") == "contextlib"

    caller = sys._getframe(2)
    while in_contextlib(caller) and caller.f_back:
        caller = caller.f_back
    yields = caller.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
    return caller if yields and not in_contextlib(caller.f_back) else None


def check_generator_pauses(x: Tensor) -> None:
    """Refuse a use of `x` that goes unrecorded only because a generator yielded in a pause."""
    for generator, recorder in frame().generator_pauses:
        if generator.f_back is None and recorder.is_open:
            if recorder.tracks(x) or recorder.would_watch(x):
                raise GradientLostError(
                    f"The generator {generator.f_code.co_name} yielded inside no_recording() or "
                    f"stop_recording(), so the tape is still paused for its caller, which used a "
                    f"tracked value ({describe(x)}). End that block before each `yield`."
                )
