"""Who is recording, here and now. Each thread and each asyncio task has its own answer."""

from __future__ import annotations

import itertools
import threading
import weakref
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tape.errors import GradientLostError, describe

if TYPE_CHECKING:
    from tape.core.op import Op
    from tape.core.symbols import Tracer
    from tape.core.tensor import Tensor

next_id = itertools.count(1).__next__
"""Ids only grow: an op's inputs have smaller ones than its outputs, and they serve as a clock."""


class Tag:
    """What a Tensor knows of a recorder: enough to report its own death, not to keep it alive."""

    __slots__ = ("dead", "recorder")

    def __init__(self, recorder: Recorder) -> None:
        self.dead: list[int] = []
        self.recorder: Callable[[], Recorder | None] = weakref.ref(recorder)

    def retire(self) -> None:
        self.recorder = lambda: None


class Recorder:
    """Something that is shown each op on the values that it tracks."""

    takes_shortcuts = False
    """Whether it is a GradientTape that `shortcuts` may write to when it records alone."""

    follows_structure = False
    """Whether what is recorded must be the same whatever the values are."""

    def __init__(self) -> None:
        self.tag = Tag(self)
        self.tags = (self.tag,)  # shared by all the Tensors that only this recorder tracks
        self.leaves: set[int] = set()  # the ids that it was told to watch
        self.is_open = False
        self.opened_at = 0  # of two open recorders, the later one is inside
        self.thread = 0  # where it was last opened
        self.pauses = 0
        self._times, self._states = [0], ["closed"]  # from this id on, it was in this state

    def record(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        """Take note of an op that has just run. Its outputs already carry this recorder's tag."""
        raise NotImplementedError

    def retain(self, value_id: int) -> bool:
        """Count one more Tensor for a value. False if the value has been forgotten."""
        raise NotImplementedError

    def wants(self, variable: Tensor) -> bool:
        """Whether it watches this Variable on sight."""
        return False

    def sight(self, variable: Tensor) -> None:
        """Watch a Variable that it `wants`."""

    def tracks(self, x: Tensor) -> bool:
        return self.tag in x._tags

    def switched(self) -> None:
        """Note that it has been opened, closed, paused or resumed."""
        self._times.append(next_id())
        self._states.append("closed" if not self.is_open else "paused" if self.pauses else "open")

    def state_at(self, value_id: int) -> str:
        """Whether it was "open", "paused" or "closed" when a value was made."""
        return self._states[bisect(self._times, value_id) - 1]


@dataclass(slots=True)
class Frame:
    """The state of recording in one stretch of one thread."""

    recorders: tuple[Recorder, ...] = ()
    """Those that are open and unpaused, outermost first."""
    quiet: bool = False
    """Recording was turned off on purpose, so a tracked value may be used as a constant."""
    sealed: tuple[Recorder, ...] = ()
    """Recorders outside the custom rule that is running. What they track is out of bounds."""
    exits: list[int] | None = None
    """If given, tracked values may leave, and their ids are noted here."""
    batching: bool = False
    """Whether this is inside a `vmap`."""
    trace: Tracer | None = None
    """The `function` that is being traced. See Note [Tracing]."""
    frozen_before: int = 0
    """Memory that is older than this id may not be written, as the code may be run again."""
    watchful: bool = False
    """Whether each op is being inspected as it runs, so that none may be compiled away."""
    solo: Any = field(init=False, default=None)
    """The GradientTape that is recording alone, if there is one."""
    is_active: bool = field(init=False, default=False)
    _earlier: dict[int, Frame] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.is_active = bool(self.recorders) or self.batching or self.trace is not None
        alone = len(self.recorders) == 1 and not (self.sealed or self.batching)
        if alone and self.recorders[0].takes_shortcuts:
            self.solo = self.recorders[0]

    def before(self, time: int) -> Frame:
        """The frame with only the recorders that were open before this id."""
        if (known := self._earlier.get(time)) is None:
            if len(self._earlier) > 16:
                self._earlier.clear()
            outer = tuple([r for r in self.recorders if r.opened_at < time])
            known = self._earlier[time] = replace(self, recorders=outer, quiet=True, exits=None)
        return known


_FRAME: ContextVar[Frame] = ContextVar("tape.frame", default=Frame())  # noqa: B039 (never changed)
frame = _FRAME.get
_AS_IT_IS = nullcontext()
_TAGGING = threading.RLock()


def begin(recorder: Recorder) -> None:
    recorder.is_open, recorder.opened_at = True, next_id()
    recorder.thread = threading.get_ident()
    recorder.switched()
    _FRAME.set(replace(frame(), recorders=(*frame().recorders, recorder)))


def end(recorder: Recorder) -> None:
    recorder.is_open = False
    recorder.switched()
    _FRAME.set(without(recorder))


@contextmanager
def opened(recorder: Recorder) -> Iterator[None]:
    begin(recorder)
    try:
        yield
    finally:
        end(recorder)


def is_active() -> bool:
    """Whether anything is being recorded, batched or traced, so new arrays must be Tensors."""
    return frame().is_active


def unrecorded(sealed: tuple[Recorder, ...] = ()) -> Frame:
    return replace(frame(), recorders=(), quiet=True, sealed=sealed, exits=None)


def without(recorder: Recorder) -> Frame:
    now = frame()
    return replace(now, recorders=tuple(r for r in now.recorders if r is not recorder))


def including(recorder: Recorder) -> Frame:
    now = frame()
    return now if recorder in now.recorders else replace(now, recorders=(*now.recorders, recorder))


def following(x: Tensor) -> AbstractContextManager[None]:
    """A block that this thread's recorders of `x` all see, even if they are paused or closed."""
    now = frame()
    if now.solo and x._tags is now.solo.tags:
        return _AS_IT_IS
    tags = x._tags
    while hasattr(x._data, "batch"):
        x = x._data.batch
        tags += x._tags
    known, here = now.recorders + now.sealed, threading.get_ident()
    missed = {r for t in tags if (r := t.recorder()) and r.thread == here and r not in known}
    if not missed:
        return _AS_IT_IS
    recorders = sorted([*now.recorders, *missed], key=lambda recorder: recorder.opened_at)
    return inside(replace(now, recorders=tuple(recorders)))


class inside:  # noqa: N801 (a generator would take four times as long to enter)
    """A block under another frame."""

    __slots__ = ("new", "token")

    def __init__(self, new: Frame) -> None:
        self.new = new

    def __enter__(self) -> None:
        self.token = _FRAME.set(self.new)

    def __exit__(self, *error: object) -> None:
        _FRAME.reset(self.token)


@contextmanager
def paused(recorder: Recorder) -> Iterator[None]:
    recorder.pauses += 1
    recorder.switched()
    try:
        with inside(without(recorder)):
            yield
    finally:
        recorder.pauses -= 1
        recorder.switched()


@contextmanager
def no_recording() -> Iterator[None]:
    """Pause every open tape. What is computed or written meanwhile is a constant."""
    with ExitStack() as stack:
        for recorder in frame().recorders:
            stack.enter_context(paused(recorder))
        stack.enter_context(inside(unrecorded()))
        yield


def add_tag(x: Tensor, tag: Tag) -> None:
    """Tag `x`, which other threads may be tagging too, and shed the tags of finished recorders."""
    with _TAGGING:
        x._tags = (*(old for old in x._tags if old.recorder() is not None), tag)


def is_tracked(x: Tensor) -> bool:
    """Whether `x` depends on a source of a recorder that is open and unpaused here."""
    if any(r.is_open and r.tracks(x) for r in frame().recorders):
        return True
    return hasattr(x._data, "batch") and is_tracked(x._data.batch)


def note_exit(x: Tensor) -> bool:
    """Whether exits are being noted instead of refused. If so, note this one."""
    exits = frame().exits
    if exits is not None and is_tracked(x):
        exits.append(x._id)
    return exits is not None


def check_unrecorded(x: Tensor) -> None:
    """Refuse a use of `x` that a recorder which tracks it ought to see, and will not."""
    now = frame()
    for outside in now.sealed:
        if outside.tracks(x):
            refuse_closure(x, outside)
    if now.recorders or now.quiet:
        return
    for tag in x._tags:
        recorder = tag.recorder()
        if recorder is not None and recorder.is_open and not recorder.pauses:
            raise GradientLostError(
                f"A Tensor ({describe(x)}) that an open tape tracks was used in another thread or "
                "task, where that tape cannot record. Do this work where the tape was opened, or "
                "put it under tape.no_recording() if it needs no gradient."
            )


def refuse_closure(x: Tensor, recorder: Recorder) -> None:
    """Refuse a value that a sealed recorder tracks."""
    trace = frame().trace
    if trace is not None and recorder.opened_at < trace.since:
        if getattr(x._storage, "keeps_identity", False):
            return  # a Variable is an input of the trace
        raise GradientLostError(
            f"A tape.function used a tracked value ({describe(x)}) that is not one of its "
            "arguments, and would keep it as a constant. Pass the value as an argument, or wrap "
            "it in tape.stop_gradient."
        )
    raise GradientLostError(
        f"A custom_gradient function used a tracked value ({describe(x)}) that is not one of its "
        "positional arguments, so its pullback cannot return a gradient for it. Pass the value as "
        "a positional argument, or wrap it in tape.stop_gradient."
    )
