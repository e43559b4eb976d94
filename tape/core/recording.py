"""Who is recording, here and now. Each thread and each asyncio task has its own answer."""

from __future__ import annotations

import functools
import threading
import weakref
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from tape.backends.tracing import Tracer
from tape.core.op import Op
from tape.core.table import hooks
from tape.core.tensor import Tag, Tensor, device_of, next_id

_P = ParamSpec("_P")
_R = TypeVar("_R")

OPEN: set[weakref.ref[Recorder]] = set()
"""The open recorders of all threads. If a frame has as many, no other thread is recording."""

LISTENERS: list[Callable[[Any, bool], None]] = []
"""Each is told of every recorder, `vmap` and trace as it begins (True) and as it ends (False)."""


class Recorder:
    """Something that is shown each op on the values that it tracks."""

    takes_shortcuts = False
    """Whether it is a GradientTape that `shortcuts` may write to when it records alone."""

    follows_structure = False
    """Whether what is recorded must be the same whatever the values are."""

    device: Any = None
    """The first device other than the host on which it has seen a value."""

    guessed_device = False
    """Whether a new array was made while `device` was still unknown. See Note [Early constants]."""

    cusps: Any = None
    """The `Cusps` that note where `abs`, `norm` and the like gave 0. See Note [Cusps]."""

    has_searched = False
    """Whether it has seen a bisection. See Note [Bisection]."""

    def __init__(self) -> None:
        self.runs: dict[int, Any] = {}  # its latest comparisons at each place: Note [Bisection]
        self.tag = Tag(self)
        self.tags = (self.tag,)  # shared by all the Tensors that only this recorder tracks
        self.leaves: set[int] = set()  # the ids that it was told to watch
        self.missed: set[int] = set()  # the ids of Variables that other threads used meanwhile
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

    def decided(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Take note of an op that has no derivative, such as a comparison, on tagged inputs."""

    def retain(self, value_id: int) -> bool:
        """Count one more Tensor for a value. False if the value has been forgotten."""
        raise NotImplementedError

    def would_watch(self, variable: Tensor) -> bool:
        """Whether it watches this Variable on sight."""
        return False

    def watch_variable(self, variable: Tensor) -> None:
        """Watch a Variable that it `would_watch`."""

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
    """If given, tracked values may become floats or plain arrays, and their ids are noted here."""
    batching: bool = False
    """Whether this is inside a `vmap`."""
    trace: Tracer | None = None
    """The `function` that is being traced. See Note [Tracing]."""
    device: Any = None
    """The device of the `vmap` or the backward pass that is under way, unless it is the host."""
    frozen_before: int = 0
    """Memory that is older than this id may not be written, as the code may be run again."""
    inspector: Any = None
    """The `Inspector` that is shown each op as it runs."""
    generator_pauses: tuple[tuple[FrameType, Recorder], ...] = ()
    """The generators that have paused a recorder, which they could leave so by yielding."""
    is_inspected: bool = field(init=False, default=False)
    """Whether there is an inspector, so that no op may be compiled away or take a shortcut."""
    sole_tape: Any = field(init=False, default=None)
    """The GradientTape that is recording alone, if there is one."""
    runs_rules: bool = field(init=False, default=False)
    """Whether a backward pass made this frame. One derived from it does not inherit that."""
    is_active: bool = field(init=False, default=False)
    _earlier: dict[int, Frame] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.is_active = bool(self.recorders or self.batching or self.trace or self.device)
        self.is_inspected = self.inspector is not None
        guarded = self.sealed or self.batching or self.is_inspected or self.generator_pauses
        if len(self.recorders) == 1 and not guarded and self.recorders[0].takes_shortcuts:
            self.sole_tape = self.recorders[0]

    def with_recorders(
        self, recorders: tuple[Recorder, ...], quiet: bool = False, device: Any = None
    ) -> Frame:
        """`replace`, in a third of the time, for the changes that every gradient makes."""
        quiet, device = quiet or self.quiet, device or self.device
        middle = self.sealed, self.exits, self.batching, self.trace
        return Frame(
            recorders,
            quiet,
            *middle,
            device,
            self.frozen_before,
            self.inspector,
            self.generator_pauses,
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

# Note [Interrupts]
# KeyboardInterrupt can arrive between any two calls, even on the way into or out of a `with`, and
# leave an inner frame in place. So a backward pass runs in a copy of the context, a recorder that
# is interrupted puts back the frame in which it began, and a Tape closes if dropped while open.


def begin(recorder: Recorder) -> None:
    hooks.hear_interrupts()
    for listener in LISTENERS:
        listener(recorder, True)
    recorder.outer, recorder.is_open = frame(), True
    recorder.opened_at = next_id()
    recorder.thread = threading.get_ident()
    recorder.switched()
    OPEN.add(weakref.ref(recorder, OPEN.discard))
    _FRAME.set(frame().with_recorders((*frame().recorders, recorder)))


def end(recorder: Recorder, error: BaseException | None = None) -> None:
    interrupted = isinstance(error, KeyboardInterrupt) and recorder.outer
    _FRAME.set(interrupted or without(recorder))
    recorder.is_open, recorder.outer, recorder.cusps = False, None, None
    recorder.runs.clear()
    OPEN.discard(weakref.ref(recorder))
    recorder.switched()
    for listener in LISTENERS:
        listener(recorder, False)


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


@contextmanager
def announced(transform: Any) -> Iterator[None]:
    """The block of a `vmap` or a trace, which are no recorders."""
    try:
        for listener in LISTENERS:
            listener(transform, True)
        yield
    finally:
        for listener in LISTENERS:
            listener(transform, False)


def is_active() -> bool:
    """Whether anything is being recorded, batched or traced, so new arrays must be Tensors."""
    return frame().is_active


def traceable(f: Callable[_P, _R]) -> Callable[_P, _R]:
    """A user's function as a transform should call it: rewritten, if it is being traced."""
    trace = frame().trace
    return f if trace is None else trace.rewritten(f)


def unrecorded(sealed: tuple[Recorder, ...] = ()) -> Frame:
    return replace(frame(), recorders=(), quiet=True, sealed=sealed, exits=None)


def without(recorder: Recorder | None, quiet: bool = False, device: Any = None) -> Frame:
    now = frame()
    return now.with_recorders(tuple([r for r in now.recorders if r is not recorder]), quiet, device)


class inside:  # noqa: N801 (a generator would take four times as long to enter)
    """A block under another frame."""

    __slots__ = ("new", "token")

    def __init__(self, new: Frame) -> None:
        self.new = new

    def __enter__(self) -> None:
        before = frame()
        try:
            self.token = _FRAME.set(self.new)
        except BaseException:  # an interrupt, after which `__exit__` would not be called
            _FRAME.set(before)
            raise

    def __exit__(self, kind: object, *error: object) -> None:
        # An abandoned generator is closed late, when the old frame must not come back.
        if kind is not GeneratorExit or frame() is self.new:
            _FRAME.reset(self.token)


def add_tag(x: Tensor, tag: Tag) -> None:
    """Tag `x`, which other threads may be tagging too, and shed the tags of finished recorders."""
    while True:  # with no lock, which an interrupt could leave held
        seen = x._tags
        tags = (*[old for old in seen if old.recorder() is not None], tag)
        if x._tags is seen:  # Python switches threads only at calls and loops
            x._tags = tags
            break
    if (device := device_of(x._array)) and (recorder := tag.recorder()):
        recorder.device = recorder.device or device
    if len(OPEN) > len((now := frame()).recorders) and not now.quiet:
        hooks.note_watched(x, tag, now.recorders)


def is_tracked(x: Tensor) -> bool:
    """Whether `x` depends on a source of a recorder that is open and unpaused here."""
    if any(r.is_open and r.tracks(x) for r in frame().recorders):
        return True
    return hasattr(x._array, "batch") and is_tracked(x._array.batch)
