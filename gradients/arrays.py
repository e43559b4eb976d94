from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops import arrays as ops


@rule(ops.copy)
@rule(ops.lay_out)
@rule(ops.astype)
def identity(g: Array) -> Array:
    return g


@rule(ops.stack)
def stack(g: Array, position: int, axis: int) -> Array:
    return g[(*[slice(None)] * axis, position) if axis else position]
