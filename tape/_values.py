"""Users' values on their way into a derivative and out of it."""

import sys
from typing import Any

import numpy as np

from tape.backends import HOST
from tape.core import nest, recording, storage
from tape.core.table import ops
from tape.core.tensor import Tensor, current, wrap
from tape.errors import TapeError, describe
from tape.ops.arrays import alias, asarray, is_scalar


def as_source(value: Any, caller: str) -> Tensor:
    """A new Tensor with the value of an array, a number or a Tensor, and memory of its own."""
    if isinstance(value, Tensor):
        return alias(asarray(value))
    if type(value) in (int, float, complex):
        return wrap(np.array(value, complex if type(value) is complex else float)[()])
    if isinstance(value, bool) or hasattr(value, "__array__"):
        array = value if isinstance(value, np.generic) else asarray(value)
        if isinstance(array, Tensor):
            return array
        if array.dtype.kind in "biufc":
            return wrap(HOST.copy(array))
    raise TapeError(
        f"{caller} takes arrays, numbers, Tensors and nests of them, but got {describe(value)}. "
        "Keep other things outside the nest."
    )


def gradient_like(x: Tensor, gradient: Any, what: str) -> Tensor:
    """A gradient or tangent that a user gave for `x`, checked, as a Tensor."""
    g = asarray(gradient)
    if g.shape != x.shape:
        raise TapeError(f"{what} must have the shape of its value, {x.shape}, but has {g.shape}.")
    if g.dtype.kind not in ("biufc" if x.dtype.kind == "c" else "biuf"):
        raise TapeError(
            f"{what} is {g.dtype}, but its value is {x.dtype}. Pass numbers of the value's kind."
        )
    return g if isinstance(g, Tensor) else wrap(HOST.copy(g))


def zeros_like(x: Tensor) -> Tensor:
    zeros = HOST.empty(x.shape, x.dtype)
    zeros.fill(0)
    return storage.claim(wrap(zeros))


def wants_plain(*arguments: Any) -> bool:
    """Whether a transform that was called with these arguments should return plain arrays."""
    if recording.is_active():
        return False
    return not any(isinstance(leaf, Tensor) for leaf in nest.leaves(arguments))


def to_plain(values: Any) -> Any:
    """A nest with a copy of each Tensor's data in its place."""
    return nest.map_leaves(_plain_copy, values)


def _plain_copy(x: Any) -> Any:
    return ops.copy(storage.stable(x), order="K") if isinstance(x, Tensor) else x


def released(tensors: list[Any]) -> list[Any]:
    """Plain arrays for Tensors that the caller is done with, and whose list this empties.

    Only those whose memory something else still holds are copied.
    """
    arrays = [current(x) for x in tensors] + [np.empty(1)]
    tensors.clear()
    counts = [sys.getrefcount(array) for array in arrays]  # the last is that of an unshared one
    pairs = zip(arrays[:-1], counts, strict=False)
    return [a if n == counts[-1] and HOST.is_whole(a) else ops.copy(a, order="K") for a, n in pairs]


def deliver(gradient: Tensor, like: Tensor, plain: bool) -> Any:
    """A fresh derivative as a transform returns it: a scalar where `like` is one."""
    if is_scalar(like):
        gradient = gradient[()]
    return gradient._data if plain else gradient
