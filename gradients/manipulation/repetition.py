from tape.backends import Array, Shape
from tape.gradients.registry import rule
from tape.ops.manipulation import repetition as ops


@rule(ops.roll)
def roll(g: Array, shifts: Shape, axis: Shape) -> Array:
    return ops.roll(g, shifts=tuple([-n for n in shifts]), axis=axis)
