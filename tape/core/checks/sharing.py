"""Values that one thread uses while a recorder of another thread is open on them.

Note [Other threads]
A recorder sees only its own thread. Using a value that it tracks in another thread raises at once,
with two exceptions, because threads that have nothing to do with each other must be able to work:

- A Tape wants every trainable Variable, including those of other threads' models. So a read of one
  that it has not met is only noted as `missed`, and raises if that gradient is asked for.
- Threads with recorders of their own may share sources. Such a recorder's tag then lists the others
  as `shared_with`, which raise if they are given one of its results, for them a false constant.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Sequence
from typing import NoReturn

from tape.core.recording import OPEN, Recorder
from tape.core.table import hooks
from tape.core.tensor import Tag, Tensor
from tape.errors import GradientLostError, describe


def _interested_elsewhere(x: Tensor, here: Sequence[Recorder]) -> list[Recorder]:
    """The recorders of other threads that track `x`, or would if they saw it."""
    is_variable, thread = getattr(x._storage, "keeps_identity", False), threading.get_ident()
    recorders = [recorder for ref in OPEN.copy() if (recorder := ref())]
    others = [r for r in recorders if r.thread != thread and not r.pauses and r not in here]
    return [r for r in others if r.tracks(x) or (is_variable and r.would_watch(x))]


def note_watched(x: Tensor, tag: Tag, here: Sequence[Recorder]) -> None:
    tag.shared_with.update([recorder.opened_at for recorder in _interested_elsewhere(x, here)])


def note_unrecorded(x: Tensor, here: Sequence[Recorder]) -> None:
    """`x` is being used, and other threads are recording."""
    base = getattr(x._storage, "base", x)
    if getattr(base._storage, "keeps_identity", False) and not any(r.tracks(x) for r in here):
        for recorder in _interested_elsewhere(base, here):
            recorder.missed.add(base._id)


def note_compiled_read(variable: Tensor, here: Sequence[Recorder]) -> None:
    """Compiled code reads a Variable. A thread that is tracing is only about to do the same."""
    if len(OPEN) > len(here):
        for recorder in _interested_elsewhere(variable, here):
            is_tracing = (outer := recorder.outer) is not None and outer.trace is not None
            if not is_tracing and not any(
                r.would_watch(variable) or r.tracks(variable) for r in here
            ):
                recorder.missed.add(variable._id)


def check_missed(recorder: Recorder, sources: Collection[int]) -> None:
    if not recorder.missed.isdisjoint(sources):
        raise GradientLostError(
            "A Variable whose derivative is asked for was used in another thread while this one "
            "was recording, and that use was not recorded. Do that work where the tape was "
            "opened, or put it under tape.no_recording() if it needs no gradient."
        )


def check_foreign_result(x: Tensor, recorders: Sequence[Recorder]) -> None:
    """Refuse a value that another thread computed from the sources of one of these recorders."""
    for tag in x._tags:
        if tag.shared_with and any(
            r.opened_at in tag.shared_with and not r.tracks(x) for r in recorders
        ):
            _refuse_foreign_result(x)


def _refuse_foreign_result(x: Tensor) -> NoReturn:
    raise GradientLostError(
        f"A Tensor ({describe(x)}) was computed in another thread from values that this thread's "
        "tape tracks, so it would pass for a constant. Do that work where the tape was opened, or "
        "put it under tape.no_recording() if it needs no gradient."
    )


def mark_shared(tags: Iterable[Tag], results: Iterable[Tensor | None]) -> None:
    """Mark results that no recorder tracks as shared, if what they came from was."""
    if shared := [tag for tag in tags if tag.shared_with]:
        mark = Tag(None)
        mark.shared_with.update(*[tag.shared_with for tag in shared])
        for result in results:
            if result is not None:
                result._tags = (mark, *result._tags)


hooks.note_watched, hooks.mark_shared = note_watched, mark_shared
