"""`TapeOperation`: the wrapper that runs every op, unless a shortcut in `fast/` takes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends import HOST, HOST_TYPES, Array, Kernel, backend_of
from tape.backends.host.terms import Term
from tape.backends.protocol import OPS, Traits
from tape.core import recording
from tape.core.op import Kind, Op
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, device_of, is_inexact, wrap

PRIMITIVES: dict[str, TapeOperation] = {}

NO_KEY: Any = object()  # stands for the key of a view that was not made by indexing

_CONSTANT = Kind.CONSTANT
_READY = (HOST_TYPES - {np.ndarray}) | {float, int, complex, bool, type(None), Term}


class Rewriter:
    """A back end that has no kernels, and runs each op as other ops. `vmap` is one."""

    since: int
    """The recorders that were opened before this id see those other ops, and not this one."""

    def run(self, operation: TapeOperation, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        raise NotImplementedError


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
            hooks.prepare_view(inputs[0])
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
            hooks.link_view(output, inputs[0], attrs.get("key", NO_KEY))
        offer(op, inputs, attrs, (output,))
        return output

    def run(
        self, backend: Any, inputs: Sequence[Any], arrays: Sequence[Array], attrs: Mapping[str, Any]
    ) -> Any:
        if backend is HOST:
            return self.host_kernel(*arrays, **attrs)
        if isinstance(backend, Rewriter):
            return backend.run(self, inputs, attrs)
        return backend.kernel(self.op.name, self.op.reference)(*arrays, **attrs)


def unwrap(inputs: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Array], Any]:
    """The inputs with lists made arrays, their data, and the back end of the Tensors among them."""
    arrays = []
    backend: Any = None
    for x in inputs:
        if isinstance(x, Tensor):
            if x._storage is not None:
                x._storage.sync(x)
            data = x._array
            home = HOST if type(data) in HOST_TYPES else backend_of(data)
            if backend is None or backend is home:
                backend = home
            elif hasattr(backend, "since") or hasattr(home, "since"):
                backend = max(backend, home, key=_depth)  # the innermost `vmap` or trace
            else:
                hooks.reconcile_devices(inputs)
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
        inputs = hooks.with_plain_moved(inputs, arrays)
    return inputs, arrays, backend


def _depth(backend: Any) -> int:
    return getattr(backend, "depth", 0)


def offer(
    op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
) -> None:
    """Show a call to each active recorder that tracks one of its inputs, outermost first."""
    if op.kind is _CONSTANT:
        for x in inputs:
            if isinstance(x, Tensor) and x._tags:
                hooks.note_decision(op.name, inputs, outputs)
                break
        return
    frame = recording.frame()
    if tagged := [x for x in inputs if isinstance(x, Tensor) and x._tags]:
        for x in tagged:
            if (
                frame.sealed
                or frame.generator_pauses
                or x._tags[-1].recorder() not in frame.recorders
            ):
                hooks.check_unrecorded(x)
        recorders = [r for r in frame.recorders if sum(map(r.tracks, tagged))]
        data: Any = outputs[0]._array if outputs else None
        if type(data) is not np.ndarray and hasattr(data, "batch"):  # see `Rewriter.since`
            recorders = [r for r in recorders if r.opened_at > data.backend.since]
        show(recorders, op, inputs, attrs, outputs)
        if not recorders and recording.OPEN and not frame.quiet:
            hooks.mark_shared([tag for x in tagged for tag in x._tags], outputs)
        for recorder in recorders:
            if recorder.cusps is not None:
                recorder.cusps.follow(op, inputs, attrs, outputs)
        if op.name in hooks.after:
            hooks.after[op.name](outputs[0], inputs)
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
        if is_inexact(output._array.dtype):
            output._tags += tags
            differentiable = True
    if differentiable:
        data = outputs[0]._array
        device = None if type(data) in HOST_TYPES else device_of(data)
        for recorder in recorders:
            if device is not None and recorder.device is None:
                recorder.device = device
            recorder.record(op, inputs, attrs, outputs)
    elif recorders:  # such as a conversion to integers
        hooks.note_decision(op.name, inputs, outputs)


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
