"""A batch of values that passes for one: the data of a Tensor under `vmap`.

Note [Batching]
A *logical* Tensor has the shape of one example, and holds a `Batched` in place of an array. That
holds the *physical* Tensor, with the batch as its first axis. An op on logical Tensors is rewritten
as ops on physical ones. Recorders that were opened inside the `vmap` are shown the logical op, and
those outside it the physical ones, so neither needs to know of batching.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from tape.backends import Array, DeviceArray, Shape
from tape.backends.proxy import VALUE_BLIND, Proxy
from tape.core import recording
from tape.core.modes.symbols import Symbol
from tape.core.mutation.window import axis_order
from tape.core.operation import Rewriter, TapeOperation
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, device_of, next_id, wrap
from tape.errors import TapeError, describe


class NotBatchableError(TapeError):
    """Code that works on one example at a time was given a batch."""


class Batched(Proxy):
    """Its layout is that of one example."""

    __slots__ = ("backend", "batch", "is_scalar")

    base = None

    def __init__(self, batch: Tensor, level: Level, is_scalar: bool = True) -> None:
        self.batch, self.backend = batch, level
        data = batch._array
        self.shape, self.dtype, self.ndim = data.shape[1:], data.dtype, data.ndim - 1
        self.size = math.prod(self.shape)
        self.is_scalar = is_scalar and not self.shape

    def on_device(self) -> Any:
        return device_of(self.batch._array)

    def example(self) -> Array:
        data = sample(self.batch._array)
        return data[0, ...] if len(data) else np.empty(self.shape, self.dtype)

    @property
    def flags(self) -> Any:
        return self.example().flags

    @property
    def strides(self) -> Shape:
        return self.example().strides  # type: ignore[no-any-return]

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func not in VALUE_BLIND:
            self.backend.to_host(self)
        return func(*map(sample, args), **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.backend.to_host(self)


def _gives_scalar(name: str, is_view: bool, x: Any, attrs: Mapping[str, Any]) -> bool:
    """Whether NumPy gives a scalar, and not a 0-d array, if an op's result has no axes."""
    if name == "getitem":
        key = attrs["key"]
        return ... not in (key if isinstance(key, tuple) else (key,))
    if is_view or name in ("copy", "astype"):
        return bool(x._array.is_scalar)
    return name not in ("where", "keep")


def sample(data: Array) -> Array:
    """`data`, or one example of it, for questions of layout."""
    return data.example() if type(data) is Batched else data


def all_examples(data: Array) -> Array:
    """`data`, or the array that holds all its examples at all levels, for a check to look at."""
    data = unbatched(data)
    if type(data) is DeviceArray:
        return data.backend.to_host(data)
    return data.backend.glance(data) if isinstance(data, Symbol) else data


def unbatched(data: Array) -> Array:
    while type(data) is Batched:
        physical = data.batch
        if physical._storage is not None:
            physical._storage.sync(physical)
        data = physical._array
    return data


def detached(data: Array) -> Array:
    """`data` with no tie to any recorder. It must be safe from writes."""
    if type(data) is not Batched:
        return data.backend.detach(data) if isinstance(data, Symbol) else data
    physical = hooks.alias(data.batch)
    return Batched(wrap(detached(physical._array)), data.backend, data.is_scalar)


class Level(Rewriter):
    """One `vmap`. It is the back end of the values that it batches."""

    name = "cpu"

    def __init__(self, size: int) -> None:
        self.size = size
        self.device: Any = None
        self.depth = self.since = next_id()  # of two levels, the later one is inside

    @contextmanager
    def entered(self) -> Iterator[None]:
        before, self.since = self.since, next_id()
        frame = recording.frame()
        try:
            with recording.inside(
                replace(frame, batching=True, device=self.device or frame.device)
            ):
                yield
        finally:
            self.since = before

    def outside(self) -> recording.Frame:
        """The frame for physical ops."""
        frame = recording.frame()
        if frame.recorders and frame.recorders[-1].opened_at > self.since:
            return frame.before(self.since)
        return frame

    def pack(self, batch: Tensor) -> Tensor:
        """The logical Tensor for a physical one, which nobody may write from now on."""
        self.device = self.device or device_of(batch._array)
        return wrap(Batched(batch, self))

    def holds(self, x: Any) -> bool:
        return isinstance(x, Tensor) and type(x._array) is Batched and x._array.backend is self

    def unpack(self, x: Tensor) -> Tensor:
        """The physical Tensor for `x`, with `x` repeated if it is the same for all examples."""
        if x._storage is not None:
            x._storage.sync(x)
        if self.holds(x):
            return x._array.batch  # type: ignore[no-any-return]
        return ops.broadcast_to(x, shape=(self.size, *x.shape))  # type: ignore[no-any-return]

    def run(self, operation: TapeOperation, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        """The data of an op's result, or a tuple of such."""
        mapped = [self.holds(x) for x in inputs]
        physical = [x._array.batch if m else x for x, m in zip(inputs, mapped, strict=True)]
        with recording.inside(self.outside()):
            result = hooks.batch(operation, physical, mapped, attrs, self.size)
            is_scalar = _gives_scalar(operation.op.name, operation.op.view, inputs[0], attrs)
            if is_scalar and operation.op.view and result.ndim == 1:
                result = hooks.alias(result)  # unlike a view, a scalar does not follow writes
        if isinstance(result, tuple):
            return tuple([Batched(batch, self) for batch in result])
        return result if result is None else Batched(result, self, is_scalar)

    def spread(self, x: Tensor) -> Batched:
        """A copy of `x` for each example, so that they can be written to."""
        with recording.inside(self.outside()):
            return self._laid_out(self.unpack(x), axis_order(sample(x._array)))

    def _laid_out(self, batch: Tensor, order: Shape) -> Batched:
        order = (0, *[axis + 1 for axis in order])
        return Batched(ops.lay_out(batch, order=order), self, is_scalar=False)

    # The Backend protocol.

    def owns(self, array: Array) -> bool:
        return type(array) is Batched and array.backend is self

    def copy(self, array: Batched, order: str = "K") -> Batched:
        copy = self._laid_out(array.batch, axis_order(np.empty_like(array.example(), order=order)))  # type: ignore[call-overload]
        copy.is_scalar = array.is_scalar
        return copy

    def to_host(self, array: Batched) -> NoReturn:
        raise NotBatchableError(
            f"A value under vmap ({describe(array)}) differs between examples, so it cannot become "
            "a Python number, a condition, a size or a plain array. Use np.where for a branch, "
            "`import tape.numpy as np` to build arrays, and tape.tensor(a) to index a plain one."
        )
