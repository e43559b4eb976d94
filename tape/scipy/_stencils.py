"""Weighted sums of a few neighbouring samples, which is how splines and grids are evaluated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tape.backends import Array
from tape.ops.manipulation.indexing import read


class Stencil(NamedTuple):
    """The samples along one axis that each point reads. Both arrays are (taps, points)."""

    indices: Array
    weights: Array


def widened(x: Array, rank: int) -> Array:
    """`x`, with axes of length one appended until it has `rank` of them."""
    return x.reshape(x.shape + (1,) * (rank - x.ndim))


def at_points(values: Array, stencils: Sequence[Stencil]) -> Array:
    """Replace the leading axes of `values`, one for each stencil, with one axis of points."""
    count = len(stencils)
    key = tuple(
        indices.reshape(len(indices), *[1] * (count - 1 - axis), indices.shape[1])
        for axis, (indices, _) in enumerate(stencils)
    )
    result = read(values, key)
    for axis, (_, weights) in enumerate(stencils):
        shape = len(weights), *[1] * (count - 1 - axis), weights.shape[1]
        result = np.sum(result * widened(weights.reshape(shape), result.ndim), 0)
    return result


def along_axis(values: Array, stencil: Stencil, axis: int) -> Array:
    """Replace one axis of `values` with the points of a stencil."""
    return np.moveaxis(at_points(np.moveaxis(values, axis, 0), [stencil]), 0, axis)
