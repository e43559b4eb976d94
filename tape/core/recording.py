"""Who is recording, here and now. Each thread and each asyncio task has its own answer."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import threading
import weakref
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, _GeneratorContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from tape.backends import DeviceArray
from tape.core.symbols import Symbol
from tape.errors import GradientLostError, describe

if TYPE_CHECKING:
    from tape.backends.device.adapter import Device
    from tape.core.inspection import Inspector
    from tape.core.op import Op
    from tape.core.symbols import Tracer
    from tape.core.tensor import Tensor

_P = ParamSpec("_P")
_R = TypeVar("_R")

next_id = itertools.count(1).__next__
"""Ids only grow: an op's inputs have smaller ones than its outputs, and they serve as a clock."""


class Tag:
    """What a Tensor knows of a recorder: enough to report its own death, not to keep it alive."""

    __slots__ = ("__weakref__", "dead", "recorder")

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

    device: Device | None = None
    """The first device other than the host on which it has seen a value."""

    guessed_device = False
    """Whether a new array was made before that. See Note [Early constants]."""

    def __init__(self) -> None:
        self.tag = Tag(self)
        self.tags = (self.tag,)  # shared by all the Tensors that only this recorder tracks
        self.leaves: set[int] = set()  # the ids that it was told to watch
        self.is_open = False
        self.opened_at = 0  # of two open recorders, the later one is inside
        self.thread = 0  # where it was last opened
        self.pauses = 0
        self.outer: Frame | None = None  # the frame in which it was opened, while it is open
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
    device: Device | None = None
    """The device of the `vmap` or the backward pass that is under way, unless it is the host."""
    frozen_before: int = 0
    """Memory that is older than this id may not be written, as the code may be run again."""
    inspector: Inspector | None = None
    """What is shown each op as it runs."""
    loans: tuple[tuple[FrameType, Recorder], ...] = ()
    """The generators that have paused a recorder, which they could leave so by yielding."""
    watchful: bool = field(init=False, default=False)
    """Whether there is an inspector, so that no op may be compiled away or take a shortcut."""
    solo: Any = field(init=False, default=None)
    """The GradientTape that is recording alone, if there is one."""
    is_active: bool = field(init=False, default=False)
    _earlier: dict[int, Frame] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.is_active = bool(self.recorders or self.batching or self.trace or self.device)
        self.watchful = self.inspector is not None
        guarded = self.sealed or self.batching or self.watchful or self.loans
        if len(self.recorders) == 1 and not guarded and self.recorders[0].takes_shortcuts:
            self.solo = self.recorders[0]

    def led_by(
        self, recorders: tuple[Recorder, ...], quiet: bool = False, device: Device | None = None
    ) -> Frame:
        """`replace`, in a third of the time, for the changes that every gradient makes."""
        quiet, device = quiet or self.quiet, device or self.device
        middle = self.sealed, self.exits, self.batching, self.trace
        return Frame(
            recorders, quiet, *middle, device, self.frozen_before, self.inspector, self.loans
        )

    def before(self, time: int) -> Frame:
        """The frame with only the recorders that were open before this id."""
        if (known := self._earlier.get(time)) is None:
            if len(self._earlier) > 16:
                self._earlier.clear()
            outer = tuple([r for r in self.recorders if r.opened_at < time])
            known = self._earlier[time] = replace(self, recorders=outer, quiet=True, exits=None)
        return known


_FRAME: ContextVar[Frame] = ContextVar("tape.frame", default=Frame())  # noqa: B039 (never changed)
frame, switch = _FRAME.get, _FRAME.set
_AS_IT_IS = nullcontext()

# Note [Interrupts]
# KeyboardInterrupt can arrive between any two calls, even on the way into or out of a `with`, and
# leave an inner frame in place. So a backward pass runs in a copy of the context, a recorder that
# is interrupted puts back the frame in which it began, and a Tape closes if dropped while open.


def begin(recorder: Recorder) -> None:
    recorder.outer, recorder.is_open = frame(), True
    recorder.opened_at = next_id()
    recorder.thread = threading.get_ident()
    recorder.switched()
    _FRAME.set(frame().led_by((*frame().recorders, recorder)))


def end(recorder: Recorder, error: BaseException | None = None) -> None:
    interrupted = isinstance(error, KeyboardInterrupt) and recorder.outer
    _FRAME.set(interrupted or without(recorder))
    recorder.is_open, recorder.outer = False, None
    recorder.switched()


def abandon(recorder: Recorder) -> None:
    """Close a recorder if an interrupt kept it from closing. See Note [Interrupts]."""
    if recorder.is_open:
        end(recorder)


def confined(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`function`, unable to change its caller's frame. See Note [Interrupts]."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return copy_context().run(function, *args, **kwargs)

    return call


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


def device_of(data: Any) -> Device | None:
    """The device of a Tensor's data, even under `vmap`; None for the host."""
    while type(data) is not DeviceArray:
        if not hasattr(data, "batch"):
            return data.backend.device_of(data) if isinstance(data, Symbol) else None
        data = data.batch._data
    return data.backend


def device_for_new_arrays() -> Device | None:
    """The device of what is being recorded."""
    now = frame()
    for recorder in now.recorders[::-1]:
        if recorder.device is not None:
            return recorder.device
    if now.device is None and now.recorders:
        now.recorders[-1].guessed_device = True
    return now.device


def unrecorded(sealed: tuple[Recorder, ...] = ()) -> Frame:
    return replace(frame(), recorders=(), quiet=True, sealed=sealed, exits=None)


def without(recorder: Recorder | None, quiet: bool = False, device: Device | None = None) -> Frame:
    now = frame()
    return now.led_by(tuple([r for r in now.recorders if r is not recorder]), quiet, device)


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

    def __exit__(self, kind: object, *error: object) -> None:
        if kind is not GeneratorExit or frame() is self.new:  # else its time is long past
            _FRAME.reset(self.token)


@contextmanager
def paused(only: Recorder | None) -> Iterator[None]:
    """A block that one recorder, or with None every recorder, does not see."""
    outer = frame()
    recorders = outer.recorders if only is None else (only,)
    inner = unrecorded() if only is None else without(only, quiet=True)
    if generator := recorders and _generator_entering():
        inner = replace(inner, loans=(*outer.loans, *[(generator, r) for r in recorders]))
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
            loans = tuple(
                [loan for loan in now.loans if loan not in inner.loans[len(outer.loans) :]]
            )
            outer = replace(now, recorders=ordered, quiet=outer.quiet, loans=loans)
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


def no_recording() -> _GeneratorContextManager[None]:
    """Pause every open tape. What is computed or written meanwhile is a constant."""
    return paused(None)


def add_tag(x: Tensor, tag: Tag) -> None:
    """Tag `x`, which other threads may be tagging too, and shed the tags of finished recorders."""
    while True:  # with no lock, which an interrupt could leave held
        seen = x._tags
        tags = (*[old for old in seen if old.recorder() is not None], tag)
        if x._tags is seen:  # Python switches threads only at calls and loops
            x._tags = tags
            break
    if (device := device_of(x._data)) and (recorder := tag.recorder()):
        recorder.device = recorder.device or device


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
    if now.loans:
        check_loans(x)
    if now.quiet:
        return
    for tag in x._tags:
        recorder = tag.recorder()
        if recorder is None or not recorder.is_open or recorder.pauses:
            continue
        if recorder in now.recorders or _is_shared(x, now.recorders):
            return
        raise GradientLostError(
            f"A Tensor ({describe(x)}) that an open tape tracks was used in another thread or "
            "task, where that tape cannot record. Do this work where the tape was opened, or "
            "put it under tape.no_recording() if it needs no gradient."
        )


def _is_shared(x: Tensor, recorders: Sequence[Recorder]) -> bool:
    """Threads that record may all read one Variable, or one Tensor that each of them watches."""
    home = getattr(x._storage, "storage", x._storage)
    is_variable = getattr(home, "keeps_identity", False)
    return any(is_variable or recorder.tracks(x) for recorder in recorders)


def check_loans(x: Tensor) -> None:
    """Refuse a use of `x` that goes unrecorded only because a generator yielded in a pause."""
    for generator, recorder in frame().loans:
        if generator.f_back is None and recorder.is_open:
            if recorder.tracks(x) or recorder.wants(x):
                raise GradientLostError(
                    f"The generator {generator.f_code.co_name} yielded inside no_recording() or "
                    f"stop_recording(), so the tape is still paused for its caller, which used a "
                    f"tracked value ({describe(x)}). End that block before each `yield`."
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
