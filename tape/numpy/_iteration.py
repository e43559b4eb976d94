"""Iterating over Tensors, and collecting the results of code that may close over them."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tape.core import recording
from tape.interop.mirror import adapt, promote
from tape.ops.arrays import asarray
from tape.ops.dispatch import REFUSALS, Function, call_unsupported, holds_tensor
from tape.ops.protocols import callbacks

__all__ = ["apply_along_axis", "broadcast", "fromiter", "ndenumerate", "nditer", "piecewise"]


def may_meet_tensors(*arguments: Any) -> bool:
    """Whether code that is run on these may return a tracked or batched Tensor."""
    return recording.is_active() or holds_tensor(arguments)


def _collecting(theirs: Function, ours: Function) -> Function:
    @functools.wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        if may_meet_tensors(args, kwargs):
            return promote(ours(*args, **kwargs), args, kwargs)
        return theirs(*args, **kwargs)

    return call


apply_along_axis = _collecting(np.apply_along_axis, callbacks.apply_along_axis)
piecewise = _collecting(np.piecewise, callbacks.piecewise)


@functools.wraps(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    if may_meet_tensors(iter):
        iter = callbacks.first_items(iter, count)
    return adapt(np.fromiter)(iter, dtype, count, like=like)


def ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    """As `numpy.ndenumerate`: each index, with the element there."""
    if not holds_tensor(arr):
        return np.ndenumerate(arr)
    x = asarray(arr)
    return ((index, x[index]) for index in np.ndindex(x.shape))


class _Broadcast:
    """What `numpy.broadcast` gives, for Tensors."""

    def __init__(self, *args: Any) -> None:
        self._arrays = np.broadcast_arrays(*map(asarray, args))
        self.shape, self.numiter = self._arrays[0].shape, len(args)
        self.size, self.ndim = math.prod(self.shape), len(self.shape)
        self.nd = self.ndim
        self.reset()

    def reset(self) -> None:
        self.iters = tuple(x.flat for x in self._arrays)

    @property
    def index(self) -> int:
        return int(self.iters[0].index)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return self

    def __next__(self) -> tuple[Any, ...]:
        return tuple([next(elements) for elements in self.iters])


def broadcast(*args: Any) -> Any:
    """As `numpy.broadcast`."""
    return _Broadcast(*args) if holds_tensor(args) else np.broadcast(*args)


REFUSALS[np.nditer] = "It hands out raw memory. Loop over np.ndindex(x.shape), or over x.flat."


def nditer(op: Any, *args: Any, **kwargs: Any) -> Any:
    """As `numpy.nditer`. It reads Tensors that are not tracked, and writes to none."""
    if holds_tensor(op):
        return call_unsupported(np.nditer, (op, *args), kwargs)
    return np.nditer(op, *args, **kwargs)
