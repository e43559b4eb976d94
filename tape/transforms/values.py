"""Users' values on their way into a derivative and out of it."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import (
    HOST,
    Array,
    DeviceArray,
    device_owning,
    is_numeric,
    kind_of,
    may_have_devices,
)
from tape.core import recording
from tape.core.checks.foreign import Overrides, check_arithmetic
from tape.core.containers import nest
from tape.core.containers.adapters import adapter_for
from tape.core.modes.placement import beside
from tape.core.mutation import storage
from tape.core.table import ops
from tape.core.tensor import Tensor, current, device_of, is_inexact, wrap
from tape.errors import TapeError, describe
from tape.interop import records
from tape.ops.arrays import alias, asarray, is_scalar
from tape.ops.creation import filled


def as_source(value: Any, caller: str) -> Tensor:
    """A new Tensor with the value of an array, a number or a Tensor, and memory of its own."""
    if isinstance(value, Tensor):
        return alias(asarray(value))
    if type(value) in (int, float, complex):
        return wrap(np.array(value, complex if type(value) is complex else float)[()])
    check_arithmetic(value, Overrides.UFUNCS)
    if isinstance(value, bool) or hasattr(value, "__array__") or device_owning(value):
        array = value if isinstance(value, np.generic) else asarray(value)
        if isinstance(array, Tensor):
            return array
        if is_numeric(array.dtype):
            return wrap(HOST.copy(array))
    raise TapeError(
        f"{caller} takes arrays, numbers, Tensors and nests of them, but got {describe(value)}. "
        "Keep other things outside the nest."
    )


def with_sources(value: Any, caller: str) -> Any:
    """A plain Series or another kind of array, as a nest of new Tensors. None for anything else."""
    is_structured = isinstance(value, np.ndarray) and value.dtype.names
    if (adapter := records.ADAPTER if is_structured else adapter_for(type(value))) is None:
        return None
    parts = nest.map_leaves(lambda x: as_source(x, caller), adapter.parts(value))
    if not all(is_inexact(x.dtype) for x in nest.leaves(parts)):
        return parts[None]  # which has no gradient, and so needs no labels
    return adapter.with_parts(value, parts)


def map_arrays(function: Callable[[Any], Any], values: Any, caller: str) -> Any:
    """As `nest.map_leaves`, but it also goes into the plain arrays of other kinds."""

    def visit(value: Any) -> Any:
        if type(value) is float or type(value) is Tensor:
            return function(value)
        held = with_sources(value, caller)
        return function(value) if held is None else nest.map_leaves(function, held)

    return nest.map_leaves(visit, values)


def numbers_placed(primals: Any, arguments: Any) -> Any:
    """`primals`, with each number as a Tensor on the device of the `arguments`, if any."""
    if not may_have_devices() or not any(map(_is_number, nest.leaves(primals))):
        return primals
    homes = (
        device_of(x) if isinstance(x, Tensor) else device_owning(x) for x in nest.leaves(arguments)
    )
    if (device := next(filter(None, homes), None)) is None:
        return primals
    return nest.map_leaves(lambda x: as_source(x, "").to(device) if _is_number(x) else x, primals)


def _is_number(x: Any) -> bool:
    return type(x) in (int, float, complex) or issubclass(type(x), np.inexact)


def gradient_like(x: Tensor, gradient: Any, what: str) -> Tensor:
    """A gradient or tangent that a user gave for `x`, checked, as a Tensor."""
    g = asarray(gradient)
    if g.shape != x.shape:
        raise TapeError(f"{what} must have the shape of its value, {x.shape}, but has {g.shape}.")
    if kind_of(g.dtype) not in ("biufc" if x.dtype.kind == "c" else "biuf"):
        raise TapeError(
            f"{what} is {g.dtype}, but its value is {x.dtype}. Pass numbers of the value's kind."
        )
    if not isinstance(g, Tensor):
        return beside(x, HOST.copy(g))
    if device_of(g) is not device_of(x):
        raise TapeError(
            f"{what} is on {g.device!r}, but its value is on {x.device!r}. "
            "Move it with .to(device)."
        )
    return g


def zeros_like(x: Tensor) -> Tensor:
    return filled(device_of(x) or HOST, x.shape, x.dtype, 0)


def wants_plain(*arguments: Any) -> bool:
    """Whether a transform that was called with these arguments should return plain arrays."""
    if recording.is_active():
        return False
    return not any(isinstance(leaf, Tensor) for leaf in nest.leaves(arguments))


def to_plain(values: Any) -> Any:
    """A nest with a copy of each Tensor's data in its place."""
    return nest.map_leaves(_plain_copy, values)


def _plain_copy(x: Any) -> Any:
    return _new_plain(storage.stable(x)) if isinstance(x, Tensor) else x


def _new_plain(data: Array) -> Any:
    return data.backend.release(data) if type(data) is DeviceArray else ops.copy(data, order="K")


def released(tensors: list[Any]) -> list[Any]:
    """Plain arrays for Tensors that the caller is done with, and whose list this empties.

    Only those whose memory something else still holds are copied.
    """
    arrays = [current(x) for x in tensors] + [np.empty(1)]
    tensors.clear()
    counts = [sys.getrefcount(array) for array in arrays]  # the last is that of an unshared one
    pairs = zip(arrays[:-1], counts, strict=False)
    return [
        a if n == counts[-1] and HOST.owns(a) and HOST.is_whole(a) else _new_plain(a)
        for a, n in pairs
    ]


def deliver(gradient: Tensor, like: Tensor, plain: bool) -> Any:
    """A fresh derivative as a transform returns it: a scalar where `like` is one."""
    if is_scalar(like):
        gradient = gradient[()]
    if not plain:
        return gradient
    data = gradient._array
    return data.backend.release(data) if type(data) is DeviceArray else data
