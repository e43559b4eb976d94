"""The primitives of `tape.distributed`, which loads them.

Note [Exchanges]
The rule of an exchange is an exchange too, so every rank must run it, in the same order, even one
that sent a constant or dropped what it received. Each open recorder is therefore made to track what
is sent, and each tape keeps what was received. Its backward pass takes the first as one more source
and the second as one more target, of weight zero, so nothing between them is pruned or skipped.
Rules are joint, because only those get their gradient with no sign or mask left for later.
"""

from typing import Any

import numpy as np

from tape.backends import Array, Kernel, is_half
from tape.backends.mpi import world
from tape.core import recording
from tape.core.gradient_tape import GradientTape
from tape.core.modes.batched import Batched
from tape.core.modes.forward import Accumulator
from tape.core.op import Kind, Op
from tape.core.operation import TapeOperation, register
from tape.core.tensor import Tensor, is_inexact
from tape.core.vspace import Dense
from tape.errors import TapeError
from tape.ops import batching
from tape.ops.arrays import alias, as_tensor


class Exchange(TapeOperation):
    """An op on one array, which other ranks run at the same time. `label` names it to them."""

    __slots__ = ()

    def __call__(self, x: Array, /, **attrs: Any) -> Any:
        frame = recording.frame()
        if world().size == 1:
            return super().__call__(x, **attrs)
        if frame.trace is not None:
            frame.trace.give_up("it communicates with other processes")
        if frame.recorders and (frame.frozen_before or _follows_structure(frame)):
            raise TapeError(
                f"{attrs['label']} was called under recompute, iterate or a sparse Jacobian, which "
                "would repeat it on some ranks and not on others. Call it outside them."
            )
        if not frame.recorders or not is_inexact(x.dtype):
            return super().__call__(x, **attrs)
        sent = alias(as_tensor(x))
        since = sent._array.backend.since if type(sent._array) is Batched else 0
        recorders = [r for r in frame.recorders if r.opened_at > since]  # the rest see the batch
        for recorder in recorders:
            _track(recorder, sent)
        received = super().__call__(sent, **attrs)
        for recorder in recorders:
            if isinstance(recorder, GradientTape):
                recorder.exchanges.append((sent._id, received))
        return alias(received)


def _follows_structure(frame: recording.Frame) -> bool:
    return any(recorder.follows_structure for recorder in frame.recorders)


def _track(recorder: recording.Recorder, x: Tensor) -> None:
    if isinstance(recorder, GradientTape):
        recorder.watch(x)
    elif isinstance(recorder, Accumulator) and x._id not in recorder.tangents:
        recorder.watch(x, Dense(np.zeros_like(x)))
    if isinstance(recorder, Accumulator) and (level := recorder.level):
        tangent = recorder.tangents[x._id]
        if not level.holds(tangent.values):  # another rank's may be a batch
            with recorder.own_arithmetic():
                batch = level.pack(alias(level.unpack(as_tensor(tangent.values))))
            recorder.watch(x, tangent.like(batch))


def _exchange(function: Kernel) -> TapeOperation:
    return register(Exchange(Op.from_function(function, Kind.GENERAL)))


@_exchange
def mpi_all_reduce(x: Array, *, label: str) -> Array:
    return world().all_reduce(x, label)


@_exchange
def mpi_all_gather(x: Array, *, label: str) -> Array:
    return world().all_gather(x, label)


@_exchange
def mpi_broadcast(x: Array, *, root: int, label: str) -> Array:
    return world().broadcast(x, root, label)


@_exchange
def mpi_sendrecv(x: Array, *, dest: int | None, source: int | None, label: str) -> Array:
    return world().sendrecv(x, dest, source, label)


def summed(x: Array, label: str) -> Array:
    """The sum over ranks. MPI cannot add booleans or half precision, so those are widened."""
    if x.dtype.kind == "b":
        return mpi_all_reduce(x.astype(np.int64), label=label)
    if is_half(x.dtype):
        return mpi_all_reduce(x.astype(np.float32), label=label).astype(x.dtype)
    return mpi_all_reduce(x, label=label)


@batching.batches("mpi_all_reduce", "mpi_broadcast", "mpi_sendrecv", "mpi_all_gather")
def _batch(call: batching.Call, label: str, **attrs: Any) -> Array:
    result = call.operation(*call.inputs, label=f"a batch of {label}", **attrs)
    return result.swapaxes(0, 1) if call.operation is mpi_all_gather else result
