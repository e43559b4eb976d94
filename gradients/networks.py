import math

import numpy as np

from tape.backends import Array, Shape
from tape.gradients.registry import rule
from tape.ops import networks as ops
from tape.ops.manipulation.indexing import add_at
from tape.ops.math.stable import logistic


def _density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _within(x: Array, bound: float) -> Array:
    """`x`, held where a slope no longer changes, so that no infinity meets a zero."""
    return np.minimum(np.maximum(x, -bound), bound)


@rule(ops.normal_cdf)
def normal_cdf(g: Array, x: Array) -> Array:
    return g * _density(x)


@rule(ops.gelu)
def gelu(g: Array, x: Array) -> Array:
    x = _within(x, ops.SATURATED)
    return g * (ops.normal_cdf(x) + x * _density(x))


@rule(ops.gelu_tanh)
def gelu_tanh(g: Array, x: Array) -> Array:
    x = _within(x, ops.SATURATED)
    gate, slope = ops.tanh_gate(x), ops.TANH_SLOPE + 3 * ops.TANH_SLOPE * ops.TANH_CUBIC * (x * x)
    return g * (0.5 + 0.5 * gate) * (1 + x * slope * (1 - gate))


@rule(ops.silu)
def silu(g: Array, x: Array) -> Array:
    x = _within(x, ops.UNDERFLOWS)
    gate = logistic(x)
    return g * gate * (1 + x * (1 - gate))


@rule(ops.product_of_three, wrt="x")
def product_of_three_x(g: Array, y: Array, z: Array) -> Array:
    return g * z * y


@rule(ops.product_of_three, wrt="y")
def product_of_three_y(g: Array, x: Array, z: Array) -> Array:
    return g * z * x


@rule(ops.product_of_three, wrt="z")
def product_of_three_z(g: Array, x: Array, y: Array) -> Array:
    return g * (x * y)


@rule(ops.patch_product, wrt="x")
def patch_product_x(g: Array, w: Array, x_shape: Shape, stride: Shape, dilation: Shape) -> Array:
    """Each place in the window adds its share to the elements that it read."""
    sizes, channels = w.shape[:-2], w.shape[-2]
    shares = ops.as_matrix(g) @ ops.as_matrix(w).T
    shares = shares.reshape(*g.shape[:-1], math.prod(sizes), channels)
    total = np.zeros_like(shares, shape=x_shape, order="C")
    for place, key in enumerate(ops.taps(x_shape, sizes, stride, dilation)):
        add_at(total, key, shares[..., place, :])
    return total


@rule(ops.patch_product, wrt="w")
def patch_product_w(g: Array, x: Array, w_shape: Shape, stride: Shape, dilation: Shape) -> Array:
    return (ops.patches(x, w_shape[:-2], stride, dilation).T @ ops.as_matrix(g)).reshape(w_shape)
