from collections.abc import Sequence

import numpy as np

from tape.backends import Array, Shape
from tape.gradients.registry import joint_rule, rule
from tape.ops.signal import filters as ops


@rule(ops.convolve_axes, wrt="x")
def convolve_x(g: Array, y: Array, axes: Shape, mode: str, method: str) -> Array:
    other = "valid" if mode == "full" else "full"
    return ops.convolve_axes(g, np.flip(y, axes), axes=axes, mode=other, method=method)


@rule(ops.convolve_axes, wrt="y")
def convolve_y(g: Array, x: Array, axes: Shape, mode: str, method: str) -> Array:
    pair = (g, np.flip(x, axes)) if mode == "full" else (np.flip(x, axes), g)
    return ops.convolve_axes(*pair, axes=axes, mode="valid", method=method)


def _lagged_products(backwards: Array, x: Array, count: int) -> Array:
    """For each lag k below `count`, the sum of `r[n] * x[n - k]`, given `r` back to front."""
    if not x.size:
        return np.zeros(count, x.dtype)
    others, axes = tuple(range(x.ndim - 1)), tuple(range(x.ndim))
    at_rest = np.zeros((*x.shape[:-1], count - 1), x.dtype)
    pair = np.concatenate([at_rest, x], -1), np.flip(backwards, others)
    return ops.convolve_axes(*pair, axes=axes, mode="valid", method="auto").ravel()[::-1]


@joint_rule(ops.lfilter)
def lfilter(
    g: Array, needs: Sequence[bool], b: Array, a: Array, x: Array, out: Array
) -> tuple[Array, ...]:
    """The output solves `a * out = b * x`, in convolutions. A filter's transpose runs backwards."""
    g = g[..., ::-1]
    residual = ops.lfilter(np.ones(1, a.dtype), a, g) if needs[0] or needs[1] else None
    return (
        _lagged_products(residual, x, len(b)) if needs[0] else None,
        -_lagged_products(residual, out, len(a)) if needs[1] else None,
        ops.lfilter(b, a, g)[..., ::-1] if needs[2] else None,
    )
