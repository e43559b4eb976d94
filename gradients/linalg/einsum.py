import numpy as np

from tape.backends import Array, Shape
from tape.gradients.registry import rule
from tape.ops.linalg import einsum as ops
from tape.ops.math.elementwise import keep


@rule(ops.merge_axes)
def merge_axes(g: Array, axis: Shape) -> Array:
    g, n = np.expand_dims(g, axis[1]), g.shape[axis[0]]
    diagonal = np.eye(n, dtype=bool).reshape([n if i in axis else 1 for i in range(g.ndim)])
    return keep(g, diagonal).astype(g.dtype, copy=False)
