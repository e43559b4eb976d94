from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops import implicit as ops


@rule(ops.valid_to_order)
def valid_to_order(g: Array, x: Array, order: int) -> Array:
    return g * ops.valid_to_order(x, order=order - 1)


@rule(ops.apply_map)
def apply_map(g: Array, linear_map: ops.LinearMap) -> Array:
    return ops.apply_map(g, linear_map=linear_map.transposed())
