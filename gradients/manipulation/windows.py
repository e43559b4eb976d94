from tape.backends import Array, Shape
from tape.gradients.registry import rule
from tape.ops.manipulation import windows as ops


@rule(ops.slide)
def slide(g: Array, axis: int) -> Array:
    return ops.overlap_add(g, axis=axis)


@rule(ops.overlap_add)
def overlap_add(g: Array, x_shape: Shape, axis: int) -> Array:
    return ops.slide(g, axis=axis, size=x_shape[-1], writeable=False)
