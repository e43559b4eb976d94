import math

import numpy as np

from tape.backends import Array, Shape
from tape.core.vspace import Masked
from tape.gradients.registry import rule
from tape.ops.math import nan_reductions
from tape.ops.math import reductions as ops


@rule(ops.sum)
def sum_(g: Array, x_shape: Shape, axis: Shape, keepdims: bool) -> Array:
    if keepdims or not g.shape:
        return g
    return g.reshape([1 if i in axis else n for i, n in enumerate(x_shape)])


@rule(ops.cumsum)
def cumsum(g: Array, axis: int) -> Array:
    return np.flip(ops.cumsum(np.flip(g, axis), axis=axis), axis)


@rule(ops.max)
@rule(ops.min)
def extreme(g: Array, x: Array, out: Array, axis: Shape) -> Array:
    return _shared(g, (x == out) | (x != x), axis)


@rule(nan_reductions.nanmax)
@rule(nan_reductions.nanmin)
def nan_extreme(g: Array, x: Array, out: Array, axis: Shape) -> Array:
    return _shared(g, x == out, axis)


def _shared(g: Array, chosen: Array, axis: Shape) -> Masked:
    ties = np.sum(chosen, axis, dtype=np.promote_types(g.real.dtype, np.float32), keepdims=True)
    return Masked(g / ties, chosen)


@rule(ops.product)
def product(g: Array, x: Array, axis: Shape) -> Array:
    """Each weight is the product of all the other elements, found without dividing by a zero."""
    ends = tuple(range(-len(axis), 0))
    moved = np.moveaxis(x, axis, ends)
    kept = moved.shape[: x.ndim - len(axis)]
    rows = moved.reshape((*kept, math.prod(moved.shape[len(kept) :])))
    return g * np.moveaxis(_product_of_others(rows).reshape(moved.shape), ends, axis)


def _product_of_others(x: Array) -> Array:
    """Along the last axis: an element's partner in its pair, times all the other pairs."""
    n = x.shape[-1]
    if n <= 1:
        return np.ones_like(x)
    if n % 2:
        return _product_of_others(np.concatenate([x, np.ones_like(x[..., :1])], -1))[..., :n]
    pairs = x.reshape((*x.shape[:-1], n // 2, 2))
    others = _product_of_others(pairs[..., 0] * pairs[..., 1])
    return (pairs[..., ::-1] * others[..., None]).reshape(x.shape)
