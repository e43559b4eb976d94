"""`Variable`: a Tensor that tapes watch on sight, and that keeps its identity when written."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from tape.backends import DeviceArray, is_numeric, kind_of
from tape.core import recording
from tape.core.checks.exits import leave
from tape.core.checks.unrecorded import check_unrecorded, refuse_closure
from tape.core.modes.pauses import check_generator_pauses
from tape.core.mutation.storage import Storage
from tape.core.tensor import Tag, Tensor, current, is_inexact, next_id, peek
from tape.errors import GradientLostError, TapeError, describe
from tape.ops.arrays import asarray
from tape.ops.creation import stop_gradient

MAKES_VARIABLES = "it makes a Variable"


class VariableStorage(Storage):
    __slots__ = ()

    keeps_identity = True

    def sync(self, x: Tensor) -> None:
        frame = recording.frame()
        for recorder in frame.recorders:
            if recorder.tag not in x._tags and recorder.would_watch(x):
                recorder.watch_variable(x)
        for recorder in frame.sealed:
            if recorder.would_watch(x):
                refuse_closure(x, recorder)
        if not x._tags and len(recording.OPEN) > len(frame.recorders) and not frame.quiet:
            recording.add_tag(x, Tag(None))  # see Note [Other threads]
        if frame.generator_pauses:
            check_generator_pauses(x)
        if frame.trace is not None and self.born < frame.trace.since:
            frame.trace.give_up("it uses a view of a Variable that was taken outside it")

    def check_write(self, x: Tensor, value: Any) -> None:
        _refuse_tracked(value, "written to")


def _refuse_tracked(value: Any, how: str) -> None:
    if isinstance(value, Tensor):
        current(value)
        check_unrecorded(value)
        if recording.is_tracked(value):
            raise GradientLostError(
                f"A tracked Tensor ({describe(value)}) was {how} a Variable, which cannot carry "
                "its gradient. Do it after the tape's block or under tape.no_recording(), or pass "
                "tape.stop_gradient(value)."
            )


def _shadowed(name: str) -> Any:
    """A slot of Tensor that has another value under a trace, which other threads do not see."""
    read, write, frame = vars(Tensor)[name].__get__, vars(Tensor)[name].__set__, recording.frame

    def get(x: Tensor) -> Any:
        trace = frame().trace
        return read(x) if trace is None else read(trace.shadow(x))

    def put(x: Tensor, value: Any) -> None:
        trace = frame().trace
        write(x if trace is None else trace.shadow(x), value)

    return property(get, put)


class Variable(Tensor):
    """A model's parameter. A Tape watches it when it is read, and sums the gradient over all reads.

    It is a Tensor. Any write to it is an assignment, which keeps its shape and dtype and refuses a
    tracked value. Transforms such as `grad` treat one that they are not given as a constant.

    Args:
        value: The first value, which is copied. Python ints are taken as floats if trainable.
        trainable: If false, a Tape tracks it only when told to `watch` it.
        name: For error messages and drawings.
    """

    __slots__ = ("_trainable", "name")

    name: str | None
    _trainable: bool
    _array, _spec, _storage = map(_shadowed, ("_array", "_spec", "_storage"))

    def __new__(cls, value: Any, trainable: bool = True, name: str | None = None) -> Self:
        if trace := recording.frame().trace:
            trace.give_up(MAKES_VARIABLES)
        array = asarray(value)
        _refuse_tracked(array, "made")
        data: Any = current(array) if isinstance(array, Tensor) else None
        if type(data) is DeviceArray:
            data = data[...].copy("K")
        else:
            data = np.array(array if data is None else peek(array))
        if not is_numeric(data.dtype):
            raise TapeError(f"A Variable holds numbers, not {describe(data)}.")
        if trainable and data.dtype.kind == "i" and not hasattr(value, "dtype"):
            data = data.astype(float)
        self = object.__new__(cls)
        self._array, self._id, self._tags, self._storage = data, next_id(), (), VariableStorage(0)
        self._spec = None
        self.trainable, self.name = trainable, name
        return self

    @property
    def trainable(self) -> bool:
        """Whether a Tape watches it on sight. One of integers or booleans never is."""
        if trace := recording.frame().trace:
            trace.flags.setdefault(self._id, (self, self._trainable))
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        if trace := recording.frame().trace:
            trace.give_up("it changes whether a Variable is trainable")
        self._trainable = value and is_inexact(self.dtype)

    def assign(self, value: Any) -> Self:
        """Replace the value by one of the same shape and dtype."""
        self[...] = self._checked(value, "assign")
        return self

    def assign_add(self, delta: Any) -> Self:
        """Add a value of the same shape and dtype."""
        return self.__iadd__(self._checked(delta, "assign_add"))  # type: ignore[no-any-return]

    def assign_sub(self, delta: Any) -> Self:
        """Subtract a value of the same shape and dtype."""
        return self.__isub__(self._checked(delta, "assign_sub"))  # type: ignore[no-any-return]

    def _checked(self, value: Any, method: str) -> Any:
        array = asarray(value)
        kinds = "buifc"
        if not hasattr(value, "dtype") and not isinstance(array, Tensor):
            # Python's numbers have no precision of their own, so they take the Variable's.
            kind = array.dtype.kind.replace("i", "u")
            if 0 <= kinds.find(kind) <= kinds.find(kind_of(self.dtype)):
                array = np.array(value, self.dtype)
        if array.shape != self.shape or array.dtype != self.dtype:
            name = "" if self.name is None else f" {self.name!r}"
            raise TapeError(
                f"{method}: the Variable{name} is {describe(self)}, but the value is "
                f"{describe(array)}. Convert the value with astype or broadcast_to."
            )
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        value = leave(self, "pickled", "Pickle it after the tape's block.")
        if type(self._array) is DeviceArray:
            value = stop_gradient(self)  # which is pickled with its device
        return type(self), (value, self.trainable, self.name)

    def __copy__(self) -> Self:
        value = stop_gradient(self) if type(self._array) is DeviceArray else self.numpy()
        return type(self)(value, self.trainable, self.name)
