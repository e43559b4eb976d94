"""Storing a result in an array that the caller gave: `out=`, `where=` and `casting=`."""

from typing import Any

import numpy as np

from tape.backends import Array, DeviceArray, DType
from tape.core.checks.exits import leave
from tape.core.modes.batched import Batched
from tape.core.mutation import storage, writes
from tape.core.table import ops
from tape.core.tensor import Tensor
from tape.ops.arrays import alias, asarray, cast, is_scalar


def check_cast(source: DType, target: DType, casting: Any) -> None:
    """Raise what a ufunc raises if it may not store `source` in `target`."""
    if source != target and not np.can_cast(source, target, casting):
        np.maximum(empty := np.empty(0, source), empty, out=np.empty(0, target), casting=casting)


def into(out: Any, result: Array, casting: Any = "same_kind") -> Array:
    """What a ufunc returns for this `out`, to which it broadcasts its `result`."""
    if out is None:
        return result
    if isinstance(out, tuple):
        (out,) = out
    if not isinstance(out, Tensor | np.ndarray) or is_scalar(out):
        raise TypeError("return arrays must be of ArrayType")
    check_cast(result.dtype, out.dtype, casting)
    if result.shape != out.shape and np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {out.shape} doesn't match the "
            f"broadcast shape {result.shape}"
        )
    if isinstance(out, Tensor) and _can_take_over(out, result):
        writes.check(out, result)
        writes.replace(out, alias(result))
    else:
        ops.update(writable(out, result), result, key=...)
    return out


def store(out: Any, result: Array, casting: Any = "unsafe") -> Array:
    """As `into`, for functions that do not broadcast their result: all but the elementwise ones."""
    if out is None:
        return result
    if isinstance(out, tuple):
        (out,) = out
    if getattr(out, "shape", result.shape) != result.shape:
        raise ValueError(f"The output array has shape {out.shape}, but the result {result.shape}.")
    return into(out, result, casting)


def _can_take_over(out: Tensor, result: Array) -> bool:
    if not isinstance(result, Tensor) or result._storage is not None or is_scalar(result):
        return False
    old, new = out._array, result._array
    if type(old) is not type(new) or type(new) is Batched:
        return False
    if type(new) is DeviceArray and old.backend is not new.backend:
        return False
    same = old.shape == new.shape and old.strides == new.strides and old.dtype == new.dtype
    return same and not isinstance(out._storage, storage.View)


def writable(target: Any, *values: Any) -> Any:
    """`target`, after a check that no gradient is lost by writing `values` to it."""
    if not isinstance(target, Tensor):
        for value in values:
            if isinstance(value, Tensor):
                leave(
                    value,
                    "stored into a plain NumPy array",
                    "Create the array with tape.numpy (`import tape.numpy as np`) or with "
                    "np.zeros_like(x), or write `a = a + x` for `a += x`.",
                )
    return target


def as_mask(where: Any) -> Array:
    """A `where=` argument as booleans. NumPy converts a list or a number, but not an array."""
    mask = asarray(where)
    if mask.dtype != bool and hasattr(where, "dtype") and not is_scalar(where):
        raise TypeError(f"Cannot cast array data from {mask.dtype!r} to dtype('bool')")
    return cast(mask, bool)
