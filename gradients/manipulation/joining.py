from tape.backends import Array, Shape
from tape.gradients.registry import rule
from tape.ops.manipulation import joining as ops


@rule(ops.concatenate)
def concatenate(g: Array, position: int, axis: int, bounds: Shape) -> Array:
    return g[ops.along(axis, slice(bounds[position], bounds[position + 1]))]
