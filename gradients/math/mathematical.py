from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops.math import mathematical as ops


@rule(ops.sinc)
def sinc(g: Array, x: Array, order: int) -> Array:
    return g * ops.sinc(x, order=order + 1)


@rule(ops.i0)
def i0(g: Array, x: Array, order: int) -> Array:
    return g * ops.i0(x, order=order + 1)
