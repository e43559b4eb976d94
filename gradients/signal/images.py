import numpy as np

from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops.signal import images as ops


@rule(ops.correlate_valid, wrt="x")
def correlate_valid_x(g: Array, weights: Array) -> Array:
    return ops.correlate_valid(np.pad(g, [(k - 1, k - 1) for k in weights.shape]), np.flip(weights))


@rule(ops.correlate_valid, wrt="weights")
def correlate_valid_weights(g: Array, x: Array) -> Array:
    return ops.correlate_valid(x, g)


@rule(ops.prefilter)
def prefilter(g: Array, axis: int, order: int, mode: str, transposed: bool) -> Array:
    return ops.prefilter(g, axis=axis, order=order, mode=mode, transposed=not transposed)
