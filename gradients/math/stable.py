import numpy as np

from tape.backends import Array, Shape
from tape.core.vspace import identity, negate
from tape.gradients.math.elementwise import arctan2_x, arctan2_y
from tape.gradients.registry import rule
from tape.ops.math import stable as ops

rule(ops.gap, wrt="x")(identity)
rule(ops.gap, wrt="y")(negate)


@rule(ops.one_minus_square)
def one_minus_square(g: Array, x: Array) -> Array:
    return g * -2 * x


@rule(ops.logistic)
def logistic(g: Array, x: Array, out: Array) -> Array:
    return g * out * ops.logistic(-x)  # 1 - out cancels for large x


# cosine(x, y) is sin(arctan2(x, y)).


@rule(ops.cosine, wrt="x")
def cosine_x(g: Array, x: Array, y: Array) -> Array:
    return arctan2_x(g * ops.cosine(y, x), x, y)


@rule(ops.cosine, wrt="y")
def cosine_y(g: Array, x: Array, y: Array) -> Array:
    return arctan2_y(g * ops.cosine(y, x), x, y)


@rule(ops.logsumexp)
def logsumexp(g: Array, x: Array, out: Array, axis: Shape) -> Array:
    """Dividing by their sum undoes the rounding of a large `out`, and lets infinities share."""
    weights = np.exp(ops.gap(x, out))
    wide = np.promote_types(weights.dtype, np.float32)
    return g / np.sum(weights, axis, wide, keepdims=True) * weights
