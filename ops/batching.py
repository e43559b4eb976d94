"""How each op runs on a batch. Most rules follow from the op's kind; see Note [Batching].

A rule gets physical inputs, of which those that are `mapped` have the batch as their first axis,
and returns the physical result.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.backends import Array, Shape
from tape.core.modes.batched import sample
from tape.core.mutation.window import Slot, Window, axis_order
from tape.core.op import Kind
from tape.core.operation import TapeOperation
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, wrap
from tape.errors import TapeError
from tape.ops.math.reductions import reduce


class Call(NamedTuple):
    operation: TapeOperation
    inputs: Sequence[Any]
    mapped: Sequence[bool]
    size: int

    def rank(self, position: int) -> int:
        """The number of axes that one example of an input has."""
        return int(getattr(self.inputs[position], "ndim", 0)) - self.mapped[position]


Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def batches(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def batch(
    operation: TapeOperation,
    inputs: Sequence[Any],
    mapped: Sequence[bool],
    attrs: Mapping[str, Any],
    size: int,
) -> Any:
    op = operation.op
    is_ufunc = isinstance(op.reference, np.ufunc) and not op.reference.signature
    if op.name in RULES:
        rule = RULES[op.name]
    elif "axis" in op.attrs:
        rule = shift_axis
    else:
        rule = align if op.kind is Kind.ELEMENTWISE or op.stacked or is_ufunc else loop
    return rule(Call(operation, inputs, mapped, size), **attrs)


hooks.batch = batch


def _with_rank(x: Array, rank: int) -> Array:
    """A batch with axes of length 1 after its first, so that each example has `rank` axes."""
    missing = rank + 1 - x.ndim
    if missing < 0:  # an assignment allows extra axes of length 1
        return x.reshape(x.shape[:1] + x.shape[1 - missing :])
    return x[(slice(None), *[None] * missing)] if missing else x


def _aligned(call: Call) -> list[Any]:
    rank = max(map(call.rank, range(len(call.inputs))))
    return [_with_rank(x, rank) if m else x for x, m in zip(call.inputs, call.mapped, strict=True)]


@batches("real", "imag", "diagonal", "transfer")
def align(call: Call, **attrs: Any) -> Any:
    return call.operation(*_aligned(call), **attrs)


def shift_axis(call: Call, axis: int | Shape, **attrs: Any) -> Any:
    inputs = [
        x if m else np.broadcast_to(x, (call.size, *np.shape(x)))
        for x, m in zip(call.inputs, call.mapped, strict=True)
    ]
    shifted = tuple(i + 1 for i in axis) if isinstance(axis, tuple) else axis + 1
    if call.operation.op.kind is Kind.REDUCTION:  # axes that were leading ones are so no longer
        assert isinstance(shifted, tuple)
        return reduce(call.operation, inputs[0], shifted, **attrs)
    return call.operation(*inputs, axis=shifted, **attrs)


def loop(call: Call, **attrs: Any) -> Any:
    """For ops that know nothing of batches."""
    if not call.size:
        raise TapeError(f"vmap cannot run {call.operation.op.name} on a batch of no examples.")
    pairs = list(zip(call.inputs, call.mapped, strict=True))
    results = [
        call.operation(*(x[i] if m else x for x, m in pairs), **attrs) for i in range(call.size)
    ]
    if isinstance(results[0], tuple):
        return tuple(_stack(parts) for parts in zip(*results, strict=True))
    return _stack(results)


def _stack(parts: Sequence[Array]) -> Array:
    if len({part.shape for part in parts}) > 1:
        raise _value_dependent_shape()
    return ops.stack(*parts, axis=0)


def _value_dependent_shape() -> TapeError:
    return TapeError(
        "Under vmap a result's shape cannot depend on values that differ between examples, as "
        "that of x[mask] or np.nonzero does. Use np.where(mask, x, 0), which keeps the shape."
    )


def _shifted(axes: Shape) -> Shape:
    return (0, *[axis + 1 for axis in axes])


@batches("lay_out")
def lay_out(call: Call, order: Shape) -> Array:
    return ops.lay_out(call.inputs[0], order=_shifted(order))


@batches("copy")
def copy(call: Call, order: Any) -> Array:
    data = sample(call.inputs[0]._array)
    example = data[0, ...] if call.size else np.empty(data.shape[1:])
    return lay_out(call, axis_order(np.empty_like(example, order=order)))


@batches("transpose")
def transpose(call: Call, axes: Shape) -> Array:
    return ops.transpose(call.inputs[0], axes=_shifted(axes))


@batches("reshape")
def reshape(call: Call, shape: Shape) -> Array:
    (x,) = call.inputs
    if -1 in shape:
        shape = np.broadcast_to(0, x.shape[1:]).reshape(shape).shape
    return ops.reshape(x, shape=(call.size, *shape))


@batches("broadcast_to")
def broadcast_to(call: Call, shape: Shape) -> Array:
    return ops.broadcast_to(_with_rank(call.inputs[0], len(shape)), shape=(call.size, *shape))


@batches("strided")
def strided(call: Call, window: Window) -> Array:
    x = call.inputs[0]
    shape, strides = (call.size, *window.shape), (math.prod(x.shape[1:]), *window.strides)
    whole = Window(_shifted(window.order), window.offset, shape, strides, window.writeable)
    return ops.strided(x, window=whole)


@batches("matmul")
def matmul(call: Call) -> Array:
    (x, y), x_rank, y_rank = call.inputs, call.rank(0), call.rank(1)
    if not x_rank or not y_rank:
        raise ValueError("matmul: an operand does not have enough dimensions")
    if not call.mapped[1] and y_rank <= 2:  # the batch is just more rows
        return np.matmul(x, y)
    if not call.mapped[0] and x_rank <= 2 and y_rank == 1:
        return np.matmul(y, x.T)
    inputs = x[..., None, :] if x_rank == 1 else x, y[..., None] if y_rank == 1 else y
    z = np.matmul(*_aligned(call._replace(inputs=inputs)))
    return z[..., 0 if x_rank == 1 else slice(None), 0 if y_rank == 1 else slice(None)]


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


@batches("getitem")
def getitem(call: Call, key: Any) -> Array:
    return call.inputs[0][(slice(None), *_items(key))]


class _Place(NamedTuple):
    """`array[key]` selects the same elements from every example, with the batch at `axis`."""

    array: Array
    key: tuple[Any, ...]
    axis: int
    rank: int


def _place(call: Call, first_index: int, key: Any) -> _Place:
    x, items = call.inputs[0], list(_items(key))
    indices = list(zip(call.inputs[first_index:], call.mapped[first_index:], strict=True))
    if any(m and index.dtype == bool for index, m in indices):
        raise _value_dependent_shape()
    widths = iter([index.ndim if index.dtype == bool else 1 for index, _ in indices])
    used = [next(widths) if i is Slot.ARRAY else int(i is not None and i is not ...) for i in items]
    rest = call.rank(0) - sum(used)
    made = [int(i is None or isinstance(i, slice)) for i in items]
    index_rank = max((1 if i.dtype == bool else i.ndim - m for i, m in indices), default=0)
    rank = rest + sum(made) + index_rank
    arrays = iter([_with_rank(index, index_rank) if m else index for index, m in indices])
    filled = [next(arrays) if item is Slot.ARRAY else item for item in items]
    if not indices:
        return _Place(x, (slice(None), *filled), 0, rank)
    if not any(m for _, m in indices):  # the last axis stays last, whatever the key
        tail = [slice(None)] if ... in items else [..., slice(None)]
        return _Place(np.moveaxis(x, 0, -1), (*filled, *tail), rank, rank)
    # The batch leads the axes of the index arrays, which NumPy puts first unless they are adjacent.
    advanced = [k for k, item in enumerate(items) if item is Slot.ARRAY or type(item) is int]
    first = advanced[0]
    skipped = rest if ... in items[:first] else 0
    if call.mapped[0]:
        x = np.moveaxis(x, 0, sum(used[:first]) + skipped)
        filled.insert(first, np.arange(call.size).reshape(-1, *[1] * index_rank))
    adjacent = advanced[-1] - first == len(advanced) - 1
    return _Place(x, tuple(filled), sum(made[:first]) + skipped if adjacent else 0, rank)


@batches("gather")
def gather(call: Call, key: Any) -> Array:
    place = _place(call, 1, key)
    array: Array = place.array if isinstance(place.array, Tensor) else wrap(place.array.copy())
    return np.moveaxis(array[place.key], place.axis, 0)


@batches("update", "update_add")
def write(call: Call, window: Window | None, key: Any) -> None:
    x, value, *indices = call.inputs
    if window is not None:
        x = strided(call, window)
        call = call._replace(inputs=(x, value, *indices))
    if call.operation is ops.update and key == (Slot.ARRAY,) and indices[0].dtype == bool:
        if call.mapped[2] and call.rank(1) <= call.rank(0) - call.rank(2):  # x[mask] = one value
            mask = indices[0][(..., *[None] * (x.ndim - indices[0].ndim))]
            x[...] = np.where(mask, _with_rank(value, x.ndim - 1) if call.mapped[1] else value, x)
            return
    place = _place(call, 2, key)
    if call.mapped[1] or (place.axis and call.rank(1)):
        value = _with_rank(value if call.mapped[1] else value[None], place.rank)
        value = np.moveaxis(value, 0, place.axis)
    if call.operation is ops.update:
        place.array[place.key] = value
    else:
        np.add.at(place.array, place.key, value)
