"""What the `with` blocks of all recorders have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from tape._variable import Variable
from tape.core import recording
from tape.core.checks import sharing
from tape.core.mutation import storage
from tape.core.tensor import Tensor
from tape.errors import NotWatchedError, TapeError, describe


class Block:
    """The public face of a recorder, which ends with the block or when it is dropped."""

    _recorder: recording.Recorder

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        recording.end(self._recorder, error)
        _surface_our_error(error, traceback)

    def __del__(self) -> None:
        if recorder := vars(self).get("_recorder"):
            recording.abandon(recorder)


def _surface_our_error(error: BaseException | None, traceback: TracebackType | None) -> None:
    """`plain[i] = x` fails with NumPy's "setting an array element with a sequence", over ours.

    It also covers what is no Exception, such as a trace's signal that it has given up.
    """
    if type(error) is ValueError and (cause := error.__cause__) and "sequence" in str(error):
        if isinstance(cause, TapeError) or not isinstance(cause, Exception):
            if isinstance(cause, TapeError) and traceback:
                _explain(cause, traceback)
            raise cause.with_traceback(traceback) from None
    if isinstance(error, Exception) and traceback:
        _explain(error, traceback)


def _explain(error: Exception, traceback: TracebackType) -> None:
    from tape.interop.blame import explain

    explain(error, traceback)


@contextmanager
def surfacing_our_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _surface_our_error(error, error.__traceback__)
        raise


def check_recorded(recorder: recording.Recorder, y: Tensor, what: str, by: str) -> None:
    """Raise if `y` was made or written where the recorder could not see what it depends on."""
    if isinstance(y, Variable):
        return
    sharing.check_foreign_result(y, [recorder])
    if recorder.tracks(y):
        value_id = storage.base_of(y)._id if recorder.tracks(storage.base_of(y)) else y._id
        recorded = value_id in recorder.leaves or recorder.state_at(value_id) != "closed"
    else:
        recorded = recorder.state_at(y._id) == "open"
    if not recorded:
        raise NotWatchedError(
            f"{what} ({describe(y)}) was computed or written while this {by} was not recording. "
            "Compute all of it inside the `with` block, and outside any pause."
        )
