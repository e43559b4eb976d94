"""Views, gathers and scatters, with NumPy's meaning where CuPy has another.

An index is an array on the card, or a NumPy array if the user gave it as one. The second kind is
checked at once, and costs no wait even if it is a mask.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends.device.layout import Place
from tape.backends.halves import FLOAT32, is_half
from tape.backends.protocol import Array, Kernel, Shape, Slot

if TYPE_CHECKING:
    from tape.backends.cuda.gpu import Gpu

_INDEX = np.dtype(np.int64)
OUTSIDE = IndexError("an index array held an index that is out of bounds")


def view(gpu: Gpu, x: Array, *, place: Place) -> Array:
    if 0 in place.shape:  # its buffer may have no address to count from
        return gpu.cp.empty(place.shape, place.dtype)
    return gpu.cp.ndarray(place.shape, place.dtype, x.data + place.offset, place.strides)


def _axes(ndim: int, key: Sequence[Any], indices: Sequence[Array]) -> Iterator[int]:
    """The first axis that each index array applies to."""
    widths = iter([index.ndim if index.dtype == bool else 1 for index in indices])
    used = [next(widths) if i is Slot.ARRAY else int(i is not None and i is not ...) for i in key]
    if sum(used) > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {sum(used)} were indexed"
        )
    axis = 0
    for item, width in zip(key, used, strict=True):
        if item is Slot.ARRAY:
            yield axis
        axis += ndim - sum(used) if item is ... else width


def _checked_key(gpu: Gpu, shape: Shape, key: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    """The key with arrays of integers on the card, each of them checked, in place of its slots."""
    indices = [np.asarray(i) if np.isscalar(i) else i for i in indices]
    axes, remaining, items = _axes(len(shape), key, indices), iter(indices), []
    for item in key:
        if item is not Slot.ARRAY:
            items.append(item)
            continue
        index, axis = next(remaining), next(axes)
        if index.dtype != bool:
            items.append(_within(gpu, index, axis, shape[axis]))
        elif index.shape != shape[axis : axis + index.ndim]:
            raise IndexError(
                f"boolean index of shape {index.shape} did not match the indexed array, of shape "
                f"{shape}, from axis {axis}"
            )
        else:  # on the card this waits, since the result's shape depends on it
            items += map(gpu.cp.asarray, index.nonzero() if index.ndim else [index])
    return tuple(items)


def _within(gpu: Gpu, index: Array, axis: int, extent: int) -> Array:
    index = index.astype(_INDEX, copy=False)
    if isinstance(index, np.ndarray):
        if (outside := index[(index < -extent) | (index >= extent)]).size:
            raise IndexError(
                f"index {outside[0]} is out of bounds for axis {axis} with size {extent}"
            )
        return gpu.cp.asarray(index)
    if index.size and not extent:
        raise IndexError(f"an index is out of bounds for axis {axis} with size 0")
    gpu.defer(OUTSIDE, gpu.own.flag_outside, index, _INDEX.type(extent))
    return index


def gather(gpu: Gpu, x: Array, *indices: Array, key: Any) -> Array:
    return x[_checked_key(gpu, x.shape, key, indices)]


def _last_turns(gpu: Gpu, shape: Shape, key: tuple[Any, ...]) -> tuple[Array, Array]:
    """For each element of `x[key]`, its position in C order and that of its last duplicate."""
    turns = gpu.cp.empty(shape, _INDEX)  # only the places in the key are touched
    turns[key] = gpu.array(-1, _INDEX)
    selected = turns[key]
    order = gpu.cp.arange(selected.size, dtype=_INDEX).reshape(selected.shape)
    gpu.cp.maximum.at(turns, key, order)
    return order, turns[key]


def written_last(gpu: Gpu, *indices: Array, shape: Shape, key: Any) -> Array:
    return gpu.cp.equal(*_last_turns(gpu, shape, _checked_key(gpu, shape, key, indices)))


def _value_for(gpu: Gpu, target: Array, value: Any) -> Array:
    """In the target's dtype, and without the leading axes of length 1 that a write ignores."""
    if hasattr(value, "dtype") and value.dtype.kind == "c" and target.dtype.kind not in "bc":
        np.empty(0, value.dtype).astype(target.dtype)  # for NumPy's warning
        value = value.real
    value = gpu.array(value, target.dtype)
    extra = next((i for i, n in enumerate(value.shape) if n != 1), value.ndim)
    return value.reshape(value.shape[extra:]) if extra else value


def _is_mask(index: Any) -> bool:
    return bool(index.dtype.kind == "b")


def update(gpu: Gpu, x: Array, value: Any, *indices: Any, place: Place, key: Any) -> Array:
    target = view(gpu, x, place=place)
    value = _value_for(gpu, target, value)
    if not indices:
        gpu.cp.copyto(target[key], value)
    elif (
        key == (Slot.ARRAY,) and _is_mask(indices[0]) and _fits_each_row(target, indices[0], value)
    ):
        mask = gpu.cp.asarray(indices[0])  # how many it selects does not matter, so nothing waits
        mask = mask.reshape(mask.shape + (1,) * (target.ndim - mask.ndim))
        gpu.own.where(mask, value, target, target)
    else:
        checked = _checked_key(gpu, target.shape, key, indices)
        if value.ndim and not all(map(_is_mask, indices)):
            # CuPy keeps any one of the values for a repeated index, so all get the last.
            order, last = _last_turns(gpu, target.shape, checked)
            value = gpu.cp.broadcast_to(value, order.shape).reshape(-1)[last]
        target[checked] = value
    return x


def _fits_each_row(target: Array, mask: Any, value: Array) -> bool:
    shape: Shape = mask.shape
    row: Shape = target.shape[len(shape) :]
    fits: bool = value.ndim <= len(row) and np.broadcast_shapes(value.shape, row) == row
    return fits and bool(target.shape == shape + row)


def update_add(gpu: Gpu, x: Array, value: Any, *indices: Any, place: Place, key: Any) -> Array:
    target = view(gpu, x, place=place)
    if indices:
        _add_at(gpu, target, _checked_key(gpu, target.shape, key, indices), value)
    else:
        part = target[key]
        sample = np.empty(0, part.dtype)
        sample += np.empty(0, value.dtype) if hasattr(value, "dtype") else value  # NumPy's errors
        gpu.cp.add(part, _value_for(gpu, part, value), part)
    return x


def _add_at(gpu: Gpu, target: Array, key: tuple[Any, ...], value: Any) -> None:
    """CUDA adds atomically only in real types of 32 and 64 bits."""
    dtype = target.dtype
    if dtype.kind == "c":
        value = _value_for(gpu, target, value)
        _add_at(gpu, target.real, key, value.real)
        _add_at(gpu, target.imag, key, value.imag)
    elif dtype.itemsize >= 4:
        gpu.cp.add.at(target, key, _value_for(gpu, target, value))
    else:
        sums = gpu.cp.empty(target.shape, FLOAT32 if is_half(dtype) else np.int32)
        sums[key] = target[key].astype(sums.dtype)
        _add_at(gpu, sums, key, value)
        target[key] = sums[key].astype(dtype)


KERNELS: dict[str, Kernel] = {
    f.__name__: f for f in (gather, update, update_add, view, written_last)
}
