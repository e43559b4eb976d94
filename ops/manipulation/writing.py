"""NumPy's functions that write into their first argument. Each touches only what it writes."""

from typing import Any

import numpy as np

from tape.backends import Array, DeviceArray, Shape
from tape.core.modes.batched import Batched
from tape.core.modes.symbols import Symbol
from tape.core.tensor import Tensor
from tape.errors import describe
from tape.ops.arrays import asarray, is_scalar, operand
from tape.ops.dispatch import call_constant, implements
from tape.ops.manipulation.indexing import read, write
from tape.ops.manipulation.repetition import cycle
from tape.ops.manipulation.selection import as_positions, confine, key_along_axis
from tape.ops.manipulation.shape import flat_or_along
from tape.ops.protocols.storing import as_mask, writable


def _target(x: Any, *values: Any) -> Array:
    if not isinstance(x, Tensor | np.ndarray) or is_scalar(x):
        raise TypeError(f"Only an array can be written to, not a scalar or a list ({describe(x)}).")
    return writable(x, *values)


def _coordinates(positions: Array, shape: Shape, size: int) -> Any:
    if (outside := (positions < -size) | (positions >= size)).any():
        raise IndexError(f"index {positions[outside][0]} is out of bounds for size {size}")
    if not positions.size:
        return (positions,) * len(shape)
    return np.unravel_index(positions % size, shape)


def at_flat(x: Array, positions: Array) -> tuple[Array, Any]:
    """An array and a key for these positions of `x` in C order, found without flattening `x`."""
    if x.ndim < 2:
        return x if x.ndim else x[None], positions
    return x, call_constant(_coordinates, positions, x.shape, x.size)


def _cycled(values: Array, size: int) -> Array:
    """What to assign to `size` places that take `values` in turn."""
    return values.reshape(()) if values.size == 1 else cycle(values.ravel(), size)


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    x = _target(a, values := asarray(v))
    positions = confine(as_positions(ind).ravel(), x.size, mode)
    if values.size:
        write(*at_flat(x, positions), _cycled(values, positions.size))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x, indices = _target(arr, values := operand(values)), asarray(indices)
    if axis is None:
        write(*at_flat(x, *key_along_axis((x.size,), indices, 0)), values)
    else:
        write(x, key_along_axis(x.shape, indices, flat_or_along(x, axis)[1]), values)


def _mask_for(x: Array, mask: Any, name: str) -> Array:
    mask = asarray(mask)
    if mask.size != x.size:
        raise ValueError(f"{name}: mask and data must be the same size")
    return (mask if mask.dtype == bool else mask != 0).reshape(x.shape)


def _check_safe(values: Any, x: Array) -> None:
    if hasattr(values, "dtype") and not is_scalar(values):
        np.empty(0, values.dtype).astype(x.dtype, casting="safe")


def _write_where(x: Array, mask: Array, values: Array) -> None:
    """`x[mask] = values[mask]`, for `values` that are one number or have the shape of `x`."""
    if not np.ndim(values):
        write(x, mask, values)
    elif isinstance(mask, Tensor) and type(mask._array) in (Batched, DeviceArray, Symbol):
        write(x, ..., np.where(mask, values, x))  # how many are written is not known
    else:
        write(x, mask, read(values, mask))


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    x = _target(a, source := asarray(values))
    _check_safe(values, x)
    mask = _mask_for(x, mask, "putmask")
    if source.size:
        spread = _cycled(source, x.size)
        _write_where(x, mask, spread.reshape(x.shape) if spread.ndim else spread)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    x = _target(arr, values := asarray(vals))
    _check_safe(vals, x)
    mask = _mask_for(x, mask, "place")
    if values.size == 1:
        write(x, mask, values.reshape(()))
    elif count := int(np.count_nonzero(mask)):
        if not values.size:
            raise ValueError("Cannot insert from an empty array!")
        write(x, mask, _cycled(values, count))


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    x = _target(dst, values := operand(src))
    sample = np.empty(0, values.dtype) if hasattr(values, "dtype") else values
    np.copyto(np.empty(0, x.dtype), sample, casting)
    if where is True:
        write(x, ..., values)
        return
    mask = np.broadcast_to(as_mask(where), x.shape)
    if np.ndim(values):
        while values.ndim > x.ndim and len(values) == 1:
            values = values[0]
        values = np.broadcast_to(values, x.shape)
    _write_where(x, mask, values)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    x = _target(a, values := asarray(val))
    if x.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if x.ndim > 2 and len(set(x.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    if wrap and x.ndim == 2:
        put(x, np.arange(0, x.size, x.shape[1] + 1), values)
    elif values.size:
        steps = np.arange(min(x.shape))
        write(x, (steps,) * x.ndim, _cycled(values, steps.size))
