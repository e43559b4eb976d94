"""Values kept for backward: safe from later writes, and able to become Tensors again."""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.backends.proxy import Proxy
from tape.core import recording
from tape.core.table import hooks
from tape.core.tensor import Tensor, wrap
from tape.errors import TapeError, describe


class Saved:
    """A value that was saved as more than a plain array."""

    __slots__ = ()

    def array(self, private: bool) -> Any:
        """The value as it was. If `private`, in memory that no later write will change."""
        raise NotImplementedError


class SavedTuple(Saved, tuple[Any, ...]):
    """Saved values that a rule takes as one tuple."""

    __slots__ = ()

    def array(self, private: bool) -> Any:
        return SavedTuple([as_array(item, private) for item in self])


class SavedTensor(Saved):
    """A value with its identity, for recorders that may be shown the backward pass.

    The outer recorders must remember the value for as long as a rule may use it. So `pin`, a Tensor
    with the value's id and no data, holds a usage count in each. It holds none in the tape that
    saved the value, or `exp` would keep its own output alive for ever.
    """

    __slots__ = ("id", "pin", "tags", "value")

    def __init__(self, value: Any, x: Tensor, owner: recording.Recorder | None) -> None:
        recorders = recording.frame().recorders
        outside = [r for r in recorders if owner is None or r.opened_at < owner.opened_at]
        self.value, self.id = value, x._id
        self.tags = [r.tag for r in recorders if r.tag in x._tags or r.tracks(x)]
        self.pin = wrap(None)
        self.pin._id = x._id
        self.pin._tags = tuple([r.tag for r in outside if r.tracks(x) and r.retain(x._id)])

    def array(self, private: bool) -> Any:
        return as_array(self.value, private)

    def revive(self) -> Tensor:
        """A Tensor with the old id, so that the recorders take it for the same value."""
        x = wrap(as_array(self.value, private=True))
        x._id = self.id
        for recorder in recording.frame().recorders:
            if recorder.tag in self.tags:
                if not recorder.retain(self.id):
                    raise TapeError(
                        f"A higher derivative needs a value ({describe(x)}) that the inner of two "
                        "recorders has forgotten. Open the one that differentiates the gradient "
                        "first, outside the tape that computes it."
                    )
                x._tags += (recorder.tag,)
        return x


def save(x: Any, owner: recording.Recorder, with_id: bool) -> Any:
    """What a tape keeps of an op's input or output."""
    if not isinstance(x, Tensor):
        return hooks.snapshot(x) if type(x) is np.ndarray else x
    value = x._array if x._storage is None or not x._storage.exclusive else hooks.guard(x)
    return SavedTensor(value, x, owner) if with_id and x._tags else value


def as_array(value: Any, private: bool = False) -> Any:
    """A saved value as a rule takes it when nothing is recording."""
    return value.array(private) if issubclass(type(value), Saved) else value


def as_tensor(value: Any) -> Any:
    """A saved value as a rule takes it when its ops are to go through `TapeOperation`."""
    kind = type(value)
    if kind is SavedTensor:
        return value.revive()
    if kind is SavedTuple:
        return SavedTuple([as_tensor(item) for item in value])
    value = as_array(value, private=recording.is_active())
    return wrap(value) if type(value) is np.ndarray or isinstance(value, Proxy) else value
