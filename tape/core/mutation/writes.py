"""Writes. The buffer changes in place, while recorders see a pure op from one id to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import Array, Kernel, backend_of
from tape.core import recording
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.modes.batched import Level
from tape.core.modes.symbols import Symbol
from tape.core.mutation import storage
from tape.core.mutation.storage import Storage, View
from tape.core.mutation.window import Window, axis_order, fill
from tape.core.op import Kind, Op
from tape.core.operation import NO_KEY, TapeOperation, offer, register, show, unwrap
from tape.core.table import ops
from tape.core.tensor import Tensor, exchange_identity, wrap
from tape.errors import TapeError, describe


class WriteOperation(TapeOperation):
    """An op `(x, value, *indices, window, key)` that changes `window.of(x)[key]` in place."""

    __slots__ = ()

    def __call__(
        self, x: Any, value: Any, *indices: Any, key: Any, window: Window | None = None
    ) -> None:
        if not isinstance(x, Tensor):
            self.host_kernel(x, *unwrap((value, *indices))[1], window=window, key=key)
            return
        if isinstance(x._array, np.generic) or getattr(x._array, "is_scalar", False):
            raise TypeError(f"a {x.dtype} scalar does not support item assignment")
        home: Any = x._storage or storage.of(x)
        if isinstance(home, View):
            x = x if window is None else ops.strided(x, window=window)
            self._through_view(x, value, indices, key)
            return
        inputs, arrays, backend = unwrap((x, value, *indices))
        check(x, inputs[1])
        if (
            (trace := recording.frame().trace)
            and backend is trace
            and not isinstance(x._array, Symbol)
        ):
            x._array, x._spec = trace.adopt(x._array), None
            home.renew(exclusive=True)
        if type(backend) is Level:
            _enter_batch(x, home, backend)
        elif self is ops.update and not indices and _covers(x._array, window, key):
            # Nothing of the old value is left, so its history need not be kept for the new one.
            fresh = wrap(_empty_like(x._array))
            self._apply(fresh, (fresh, inputs[1]), arrays, backend, window, key, home)
            replace(x, fresh, exclusive=True)
            return
        home.prepare_write(x, window, fill(key, arrays[2:]))
        self._apply(x, inputs, arrays, backend, window, key, home)

    def _apply(
        self,
        x: Tensor,
        inputs: tuple[Any, ...],
        arrays: list[Array],
        backend: Any,
        window: Window | None,
        key: Any,
        home: Storage,
    ) -> None:
        attrs = {"window": window, "key": key}
        self.run(backend, inputs, [x._array, *arrays[1:]], attrs)
        home.version += 1
        if not home.keeps_identity:
            record_write(self.op, x, inputs, attrs)

    def _through_view(self, x: Tensor, value: Any, indices: tuple[Any, ...], key: Any) -> None:
        view = x._storage
        assert isinstance(view, View)
        if not x._array.flags.writeable:
            raise ValueError("assignment destination is read-only")
        if key is Ellipsis and view.key is not NO_KEY:
            self(view.base, value, key=view.key)
            return
        window, part = view.place(x)
        items = key if isinstance(key, tuple) else (key,)
        if part is not None and not indices and ... not in items:  # edit no more than is written
            self(ops.getitem(x, key=(*items, ...)), value, key=...)
        elif part is not None:
            view.storage.check_write(view.base, value)
            edited = _with_part(
                view.base, window, part, lambda half: self(half, value, *indices, key=key)
            )
            with storage.following(view.base):
                ops.update(view.base, edited, window=window, key=...)
        else:
            self(view.base, value, *indices, window=window, key=key)


def check(x: Tensor, value: Any) -> None:
    """Raise, before anything has changed, if `value` may not be written to the base `x`."""
    home, frame = storage.of(x), recording.frame()
    assert isinstance(home, Storage)
    home.check_write(x, value)
    if frame.trace is not None and home.born < frame.trace.since:
        frame.trace.give_up(
            f"it writes to a Tensor ({describe(x)}) that is neither an argument nor a Variable"
        )
    if home.born < frame.frozen_before:
        raise TapeError(
            f"A function under recompute or iterate wrote to an array ({describe(x)}) that was "
            "made outside it, and would do so again each time that it is run. Write to a copy and "
            "return that, as a result or as a part of the state."
        )
    if not home.keeps_identity:
        ours = frame.sole_tape and frame.sole_tape.tags
        for operand in (x, value):
            if isinstance(operand, Tensor) and operand._tags and operand._tags is not ours:
                check_unrecorded(operand)
    if home.is_exported and any(
        isinstance(y, Tensor) and recording.is_tracked(y) for y in (x, value)
    ):
        if not home.keeps_identity:
            home.end_export(x)


def _enter_batch(x: Tensor, home: Storage, level: Level) -> None:
    """Give each example its own `x`, if they still share one."""
    if level.holds(x):
        return
    if home.born < level.depth:
        raise TapeError(
            f"Under vmap, a value that differs between examples was written to an array "
            f"({describe(x)}) that was made outside. Make the array inside the function."
        )
    with storage.following(x):
        x._array, x._spec = level.spread(x), None
    home.renew(exclusive=True)
    # The recorders outside follow the physical Tensor from here on.
    old = wrap(None)
    old._id = x._id
    old._tags = tuple([t for t in x._tags if (r := t.recorder()) and r.opened_at < level.since])
    x._tags = tuple([tag for tag in x._tags if tag not in old._tags])


def _with_part(base: Tensor, window: Window, part: str, edit: Callable[[Tensor], None]) -> Tensor:
    """The complex elements in a window, after an edit of their real or imaginary parts."""
    if storage.of(base).keeps_identity:  # type: ignore[union-attr]
        base = wrap(storage.stable(base))
    with storage.following(base):  # only the edit itself may be missed by a paused recorder
        whole = ops.strided(base, window=window)
        halves = {name: ops.copy(getattr(ops, name)(whole), order="K") for name in ("real", "imag")}
    edit(halves[part])
    with storage.following(base):
        edited: Tensor = ops.complex(halves["real"], halves["imag"])
    return edited


def _covers(base: Array, window: Window | None, key: Any) -> bool:
    if type(key) is int and window is None:
        return False
    return bool((base if window is None else window.of(base))[key].size == base.size)


def _empty_like(array: Array) -> Array:
    order = axis_order(array)
    dense = backend_of(array).empty(tuple(array.shape[axis] for axis in order), array.dtype)
    if type(dense) is Symbol:
        dense.backend.beside(dense, array)
    return dense.transpose([order.index(axis) for axis in range(array.ndim)])


def record_write(op: Op, x: Tensor, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> None:
    """Give `x` the id of the result of a write."""
    result = wrap(x._array)
    offer(op, inputs, attrs, (result,))
    if x._tags != result._tags:
        # A recorder that is not looking still has to learn that these elements are now constants.
        missed = [tag.recorder() for tag in x._tags if tag not in result._tags]
        value = inputs[1]._array if isinstance(inputs[1], Tensor) else inputs[1]
        constant = x, value, *inputs[2:]
        show([r for r in missed if r is not None], ops.update.op, constant, attrs, (result,))
    exchange_identity(x, result)


def replace(x: Tensor, result: Tensor, exclusive: bool = False) -> None:
    """Overwrite all of the base `x` by taking over a temporary with the same layout."""
    home = storage.of(x)
    assert isinstance(home, Storage)
    if home.is_exported:
        ops.update.run(
            backend_of(x._array), (), [x._array, result._array], {"window": None, "key": ...}
        )
    else:
        x._array = result._array
    home.renew(exclusive)
    if not home.keeps_identity:
        exchange_identity(x, result)


def rebase_on(x: Tensor, recorder: recording.Recorder) -> None:
    """Record that the base of the view `x` got these elements from `x`, which is being watched.

    Otherwise they would lose their gradient as soon as a write made the view stale.
    """
    view = x._storage
    assert isinstance(view, View)
    if view.storage.keeps_identity or not x._array.flags.writeable:
        # No write can be recorded there, so the view leaves its base, as the value it has now.
        x._array, x._storage = backend_of(x._array).copy(x._array), None
        return
    window, part = view.place(x)
    now = recording.frame()
    seen = now if recorder in now.recorders else now.with_recorders((*now.recorders, recorder))
    with recording.inside(seen):
        value = x
        if part is not None:
            value = _with_part(view.base, window, part, lambda half: ops.update(half, x, key=...))
        record_write(ops.update.op, view.base, (view.base, value), {"window": window, "key": ...})
    view.storage.version += 1


def write_primitive(function: Kernel) -> TapeOperation:
    return register(WriteOperation(Op.from_function(function, Kind.WRITE)))
