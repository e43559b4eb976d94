"""Uses of a tracked value that its recorder will not see, and that would pass for constants."""

from __future__ import annotations

from collections.abc import Sequence

from tape.core.checks import sharing
from tape.core.modes.pauses import check_generator_pauses
from tape.core.recording import OPEN, Recorder, frame
from tape.core.table import hooks
from tape.core.tensor import Tensor
from tape.errors import GradientLostError, describe


def check_unrecorded(x: Tensor) -> None:
    """Refuse a use of `x` that a recorder which tracks it ought to see, and will not."""
    now = frame()
    for outside in now.sealed:
        if outside.tracks(x):
            refuse_closure(x, outside)
    if now.generator_pauses:
        check_generator_pauses(x)
    if now.quiet:
        return
    if len(OPEN) > len(now.recorders):
        sharing.note_unrecorded(x, now.recorders)
    if now.recorders:
        sharing.check_foreign_result(x, now.recorders)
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


hooks.check_unrecorded = check_unrecorded
