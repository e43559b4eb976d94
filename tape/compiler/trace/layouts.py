"""Where a view lies and how a result is laid out, which needs no values; and arrays to match."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tape.backends import HOST, Array, DType, Shape
from tape.compiler.ir.graph import WRITES
from tape.core.modes.symbols import Form, Layout, Place, layout, layout_of
from tape.core.mutation.snapshots import same_bits
from tape.core.mutation.window import axis_order
from tape.core.operation import PRIMITIVES


@lru_cache(maxsize=4096)
def dense(
    dtype: DType, shape: Shape, order: Shape | None = None, form: Form = Form.ARRAY
) -> Layout:
    """With no gaps, and with its axes in this order, slowest first."""
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * max(shape[axis], 1)
    return layout(dtype, shape, tuple(strides), True, form)


def dense_like(value: Array) -> Layout:
    """The layout of `value`, or of a copy if it has gaps."""
    if isinstance(value, np.generic):
        return layout_of(value)
    return dense(value.dtype, value.shape, dense_order(value), form_of(value))


def form_of(array: Array) -> Form:
    return Form.SCALAR if getattr(array, "is_scalar", False) else Form.ARRAY


def dense_order(array: Array) -> Shape | None:
    """The order in which a copy of `array` has its axes. None stands for C's."""
    if array.flags.c_contiguous:
        return None
    return axis_order(array if array.flags.f_contiguous else np.empty_like(array, np.uint8))


def output_layout(place: Place) -> Layout:
    """That of the new array which is returned for this place."""
    seen = place[2]
    return dense(seen.dtype, seen.shape, dense_order(seen.phantom))


def view_of(memory: Array, offset: int, wanted: Layout) -> Array:
    if not wanted.size:
        return np.empty(wanted.shape, wanted.dtype)
    return np.ndarray(wanted.shape, wanted.dtype, memory, offset, wanted.strides)


def laid_out(value: Array, wanted: Layout) -> Array:
    array = np.asarray(value)
    if array.strides == wanted.strides or (array.flags["C"] and wanted.phantom.flags["C"]):
        return array
    copy = view_of(HOST.empty((wanted.size,), wanted.dtype), 0, wanted)
    copy[...] = array
    return copy


def without_repeats(array: Array) -> Array:
    """`array`, with a length of 1 for the axes along which it is a broadcast, or for all."""
    if array.size <= 1:
        return array
    array = array[tuple([slice(None if step else 1) for step in array.strides])]
    first = array[(slice(1),) * array.ndim]
    middle = array[tuple([slice(n // 2, n // 2 + 1) for n in array.shape])]
    if same_bits(first, middle) and same_bits(array, np.broadcast_to(first, array.shape)):
        return first
    return array


def index(place: Place, key: Any) -> tuple[Place, bool]:
    """`place[key]` for a basic key, and whether NumPy gives a scalar for that."""
    number, offset, whole = place
    items = key if type(key) is tuple else (key,)
    if len(items) == 1 and type(i := items[0]) is int and whole.shape:
        if -(n := whole.shape[0]) <= i < n:
            return (number, offset + i % n * whole.strides[0], _row(whole)), len(whole.shape) == 1
    scalar = type(whole.phantom[key]) is not np.ndarray  # this raises what NumPy raises
    axes = list(zip(whole.shape, whole.strides, strict=True))[::-1]
    kept: list[tuple[int, int]] = []
    for item in items:
        if item is None:
            kept.append((1, 0))
        elif item is ...:
            skipped = len(whole.shape) - len(items) + 1 + items.count(None)
            kept += [axes.pop() for _ in range(skipped)]
        elif type(item) is slice:
            n, stride = axes.pop()
            run = range(n)[item]
            offset += run.start * stride if run else 0
            kept.append((len(run), run.step * stride if run else stride))
        else:
            n, stride = axes.pop()
            offset += item % n * stride
    kept += axes[::-1]
    shape, strides = zip(*kept, strict=True) if kept else ((), ())
    part = layout(whole.dtype, shape, strides, whole.writeable, Form.ARRAY)
    return (number, offset, part), scalar


@lru_cache(maxsize=4096)
def _row(whole: Layout) -> Layout:
    return layout(whole.dtype, whole.shape[1:], whole.strides[1:], whole.writeable, Form.ARRAY)


@lru_cache(maxsize=4096)
def view(name: str, whole: Layout, attrs: tuple[tuple[str, Any], ...]) -> tuple[int, Layout] | None:
    """The offset and layout of what a view op gives, or None if it has to copy."""
    phantom, reference = whole.phantom, PRIMITIVES[name].op.reference
    part = reference(phantom, **dict(attrs))
    if part.size and not np.may_share_memory(part, phantom):
        return None
    scalar = whole.form and isinstance(reference(phantom[()], **dict(attrs)), np.generic)
    offset = HOST.address(part) - HOST.address(phantom) if part.size else 0
    form = Form.SCALAR if scalar else Form.ARRAY
    return offset, layout(part.dtype, part.shape, part.strides, part.flags.writeable, form)


def run_on_zeros(name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Run an op on zeros, in the place of each Layout. A write goes to a single scratch element."""
    operation = PRIMITIVES[name]
    arrays = [x.present(x.phantom) if type(x) is Layout else x for x in operands]
    if name in WRITES:
        shape = operands[0].shape
        arrays[0] = np.ndarray(shape, arrays[0].dtype, np.zeros(32), 0, (0,) * len(shape))
    with np.errstate(all="ignore"):
        return operation.op.reference(*arrays, **attrs)
