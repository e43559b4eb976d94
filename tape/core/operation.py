"""`TapeOperation`: the one wrapper through which every op runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends import HOST, HOST_TYPES, Array, Kernel, backend_of
from tape.backends.host.terms import Term
from tape.backends.protocol import OPS, Traits
from tape.core import placement, recording, storage
from tape.core.batched import Batched, Level
from tape.core.op import Kind, Op
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, is_inexact, wrap

PRIMITIVES: dict[str, TapeOperation] = {}

_CONSTANT = Kind.CONSTANT
_READY = (HOST_TYPES - {np.ndarray}) | {float, int, complex, bool, type(None), Term}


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
        result = self.run(backend, inputs, arrays, attrs)
        if isinstance(result, tuple):
            outputs = tuple(map(wrap, result))
            offer(op, inputs, attrs, outputs)
            return outputs
        output = wrap(result)
        if op.view and isinstance(inputs[0], Tensor):
            storage.link(output, inputs[0], attrs.get("key", storage.NO_KEY))
        offer(op, inputs, attrs, (output,))
        return output

    def run(
        self, backend: Any, inputs: Sequence[Any], arrays: Sequence[Array], attrs: Mapping[str, Any]
    ) -> Any:
        if backend is HOST:
            return self.host_kernel(*arrays, **attrs)
        if type(backend) is Level:
            return backend.run(self, inputs, attrs)
        return backend.kernel(self.op.name, self.op.reference)(*arrays, **attrs)


def unwrap(inputs: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Array], Any]:
    """The inputs with lists made arrays, their data, and the device of the Tensors among them."""
    arrays = []
    backend: Any = None
    for x in inputs:
        if isinstance(x, Tensor):
            if x._storage is not None:
                x._storage.sync(x)
            data = x._data
            home = HOST if type(data) in HOST_TYPES else backend_of(data)
            if backend is None or backend is home:
                backend = home
            elif hasattr(backend, "since") or hasattr(home, "since"):
                backend = max(backend, home, key=_depth)  # the innermost `vmap` or trace
            else:
                placement.reconcile(inputs)
                return unwrap(inputs)
            arrays.append(data)
        elif (
            type(x) in _READY
            or (type(x) is np.ndarray and not x.dtype.hasobject)
            or isinstance(x, np.generic)
        ):
            arrays.append(x)
        else:
            return unwrap(tuple(y if type(y) in _READY else hooks.asarray(y) for y in inputs))
    if backend is not HOST and backend is not None:
        inputs = placement.with_plain_moved(inputs, arrays)
    return inputs, arrays, backend


def _depth(backend: Any) -> int:
    return getattr(backend, "depth", 0)


def offer(
    op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
) -> None:
    """Show a call to each active recorder that tracks one of its inputs, outermost first."""
    if op.kind is _CONSTANT:
        return
    frame = recording.frame()
    if tagged := [x for x in inputs if isinstance(x, Tensor) and x._tags]:
        for x in tagged:
            if frame.sealed or frame.loans or x._tags[-1].recorder() not in frame.recorders:
                recording.check_unrecorded(x)
        recorders = [r for r in frame.recorders if sum(map(r.tracks, tagged))]
        if outputs and type(outputs[0]._data) is Batched:  # the others have seen the physical ops
            since = outputs[0]._data.backend.since
            recorders = [r for r in recorders if r.opened_at > since]
        show(recorders, op, inputs, attrs, outputs)
    if frame.inspector is not None:
        frame.inspector.ran(op, inputs, attrs, outputs)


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
        data = outputs[0]._data
        device = None if type(data) in HOST_TYPES else recording.device_of(data)
        for recorder in recorders:
            if device is not None and recorder.device is None:
                recorder.device = device
            recorder.record(op, inputs, attrs, outputs)


def register(operation: TapeOperation) -> TapeOperation:
    name = operation.op.name
    if PRIMITIVES.setdefault(name, operation) is not operation:
        raise ValueError(f"There is already a primitive named {name}.")
    setattr(ops, name, operation)
    op = operation.op
    is_ufunc = isinstance(op.reference, np.ufunc) and not op.reference.signature
    OPS[name] = Traits(op.reference, op.view, is_ufunc or op.kind is Kind.ELEMENTWISE)
    return operation


def primitive(
    kind: Kind, *, view: bool = False, stacked: bool = False
) -> Callable[[Kernel], TapeOperation]:
    """Define an op by its NumPy code: inputs by position, attributes as keyword-only parameters."""
    return lambda function: register(TapeOperation(Op.from_function(function, kind, view, stacked)))
