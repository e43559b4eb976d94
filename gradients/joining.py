from tape.backends import Array, Shape
from tape.gradients.registry import rule
from tape.ops import joining as ops


@rule(ops.stack)
def stack(g: Array, position: int, axis: int) -> Array:
    return g[ops.along(axis, position) if axis else position]


@rule(ops.concatenate)
def concatenate(g: Array, position: int, axis: int, bounds: Shape) -> Array:
    return g[ops.along(axis, slice(bounds[position], bounds[position + 1]))]
