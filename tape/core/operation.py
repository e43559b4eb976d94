"""`TapeOperation`: the one wrapper through which every op runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends import HOST, HOST_TYPES, Array, Backend, Kernel, backend_of
from tape.core import recording, storage
from tape.core.op import Kind, Op
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, is_inexact, wrap
from tape.errors import TapeError

PRIMITIVES: dict[str, TapeOperation] = {}

_CONSTANT = Kind.CONSTANT
_READY = (HOST_TYPES - {np.ndarray}) | {float, int, complex, bool, type(None)}


class TapeOperation:
    """Runs an op's kernel, then offers the call to each recorder.

    With no Tensor among its inputs it is just the kernel, so rules can call it on raw arrays.
    """

    __slots__ = ("host_kernel", "op")

    def __init__(self, op: Op) -> None:
        self.op = op
        self.host_kernel = HOST.kernel(op.name, op.reference)

    def __repr__(self) -> str:
        return f"<op {self.op.name}>"

    def __call__(self, /, *inputs: Any, **attrs: Any) -> Any:
        op = self.op
        if op.view and isinstance(inputs[0], Tensor):
            storage.of(inputs[0])
        inputs, arrays, backend = unwrap(inputs)
        if backend is None:
            return self.host_kernel(*arrays, **attrs)
        result = self.kernel(backend)(*arrays, **attrs)
        if isinstance(result, tuple):
            outputs = tuple(map(wrap, result))
            offer(op, inputs, attrs, outputs)
            return outputs
        output = wrap(result)
        offer(op, inputs, attrs, (output,))
        if op.view and isinstance(inputs[0], Tensor):
            storage.link(output, inputs[0], attrs.get("key", storage.NO_KEY))
        return output

    def kernel(self, backend: Backend) -> Kernel:
        if backend is HOST:
            return self.host_kernel
        return backend.kernel(self.op.name, self.op.reference)


def unwrap(inputs: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Array], Backend | None]:
    """The inputs with lists made arrays, their data, and the device of the Tensors among them."""
    arrays = []
    backend: Backend | None = None
    for x in inputs:
        if isinstance(x, Tensor):
            if x._storage is not None:
                x._storage.sync(x)
            data = x._data
            home = HOST if type(data) in HOST_TYPES else backend_of(data)
            if backend is not home and backend is not None:
                raise TapeError(
                    f"An op was given Tensors on {backend.name!r} and on {home.name!r}. "
                    "Move them to one device with x.to(device)."
                )
            backend = home
            arrays.append(data)
        elif type(x) in _READY or (type(x) is np.ndarray and not x.dtype.hasobject):
            arrays.append(x)
        else:
            return unwrap(tuple(y if type(y) in _READY else hooks.asarray(y) for y in inputs))
    if backend is not HOST and backend is not None:
        arrays = [backend.from_host(a) if type(a) is np.ndarray else a for a in arrays]
    return inputs, arrays, backend


def offer(
    op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
) -> None:
    """Show a call to each active recorder that tracks one of its inputs, outermost first."""
    if op.kind is _CONSTANT:
        return
    frame = recording.frame()
    tags: tuple[recording.Tag, ...] = ()
    for x in inputs:
        if isinstance(x, Tensor) and x._tags:
            tags += x._tags
            if frame.sealed or not frame.recorders:
                recording.check_unrecorded(x)
    if tags:
        show([r for r in frame.recorders if r.tag in tags], op, inputs, attrs, outputs)


def show(
    recorders: Sequence[recording.Recorder],
    op: Op,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any],
    outputs: Sequence[Tensor],
) -> None:
    tags = recorders[0].tags if len(recorders) == 1 else tuple([r.tag for r in recorders])
    differentiable = False
    for output in outputs:
        if is_inexact(output._data.dtype):
            output._tags += tags
            differentiable = True
    if differentiable:
        for recorder in recorders:
            recorder.record(op, inputs, attrs, outputs)


def register(operation: TapeOperation) -> TapeOperation:
    name = operation.op.name
    if PRIMITIVES.setdefault(name, operation) is not operation:
        raise ValueError(f"There is already a primitive named {name}.")
    setattr(ops, name, operation)
    return operation


def primitive(
    kind: Kind, *, view: bool = False, stacked: bool = False
) -> Callable[[Kernel], TapeOperation]:
    """Define an op by its NumPy code: inputs by position, attributes as keyword-only parameters."""
    return lambda function: register(TapeOperation(Op.from_function(function, kind, view, stacked)))
