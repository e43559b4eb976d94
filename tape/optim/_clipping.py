"""Limiting the size of a step's gradients."""

from typing import Any

import numpy as np

from tape.backends import Array, is_half
from tape.core.containers import nest
from tape.errors import TapeError
from tape.ops.arrays import asarray, cast, operand
from tape.ops.math.reductions import root
from tape.ops.values import complain_if
from tape.optim._arithmetic import beside, squared_size


def clip_by_global_norm(gradients: Any, max_norm: Any) -> tuple[Any, Array]:
    """The gradients, scaled together to a Euclidean norm of at most `max_norm`, and their norm.

    The norm is that before clipping. It is summed in double precision, since the squares of an
    exploding gradient are the first thing to overflow.
    """
    max_norm = operand(max_norm)
    complain_if(np.logical_not(max_norm > 0), TapeError("max_norm must be positive."))
    arrays = [asarray(g) for g in nest.leaves(gradients)]
    doubles = (cast(g, np.complex128 if g.dtype.kind == "c" else np.float64) for g in arrays)
    sums = [np.sum(squared_size(g)) for g in doubles] or [np.float64(0)]
    norm = root(sum(beside(part, sums[0]) for part in sums))
    scale = 1 / np.maximum(norm / max_norm, 1)
    return nest.rebuild(gradients, [_scaled(g, beside(scale, g)) for g in arrays]), norm


def _scaled(g: Array, scale: Array) -> Array:
    if g.dtype.kind in "biu":
        return g * scale
    return cast(g * cast(scale, np.float32 if is_half(g.dtype) else g.dtype), g.dtype)
