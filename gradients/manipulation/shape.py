import numpy as np

from tape.backends import Array, Shape
from tape.core.mutation.window import Slot
from tape.core.vspace import Indexed
from tape.gradients.registry import rule
from tape.ops.manipulation import shape as ops


@rule(ops.reshape)
def reshape(g: Array, x_shape: Shape) -> Array:
    return ops.reshape(g, shape=x_shape)


@rule(ops.transpose)
def transpose(g: Array, axes: Shape) -> Array:
    return g.transpose([axes.index(i) for i in range(len(axes))])


@rule(ops.broadcast_to)
def broadcast_to(g: Array) -> Array:
    return g


@rule(ops.diagonal)
def diagonal(g: Array, offset: int) -> Indexed:
    steps = np.arange(g.shape[-1])
    rows, columns = steps + max(-offset, 0), steps + max(offset, 0)
    return Indexed(g, (..., Slot.ARRAY, Slot.ARRAY), (rows, columns))
