"""The two linear maps behind the filters of `scipy.ndimage`. Importing this imports SciPy."""

import numpy as np
import scipy.ndimage

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive

_LONGEST_DENSE = 64


@primitive(Kind.MULTILINEAR)
def correlate_valid(x: Array, weights: Array) -> Array:
    """The sum of `weights` times each window of `x` that has their shape. Nothing is conjugated."""
    shape = tuple(n - k + 1 for n, k in zip(x.shape, weights.shape, strict=True))
    dtype = np.result_type(x, weights)
    largest = np.max(abs(weights), initial=0)
    if weights.size > np.prod(shape) or not np.isfinite(largest):
        windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape)
        axes = list(range(2 * x.ndim))
        return np.einsum(windows, axes, weights, axes[x.ndim :], axes[: x.ndim])
    # SciPy takes weights below the machine epsilon for zero, and a gradient may be that small.
    scale = 2.0 ** int(np.frexp(largest)[1]) if 0 < largest < 1e-3 else 1.0
    weights = np.conj(weights) / scale
    if weights.size == max(weights.shape):
        axis = int(np.argmax(weights.shape))
        y = scipy.ndimage.correlate1d(x, weights.ravel(), axis, dtype, "constant")
    else:
        y = scipy.ndimage.correlate(x, weights, dtype, "constant")
    inside = tuple(slice(k // 2, k // 2 + n) for n, k in zip(shape, weights.shape, strict=True))
    return y[inside] * scale


@primitive(Kind.MULTILINEAR)
def prefilter(x: Array, *, axis: int, order: int, mode: str, transposed: bool) -> Array:
    """`spline_filter1d`, or its transpose."""

    def apply(x: Array, axis: int) -> Array:
        return scipy.ndimage.spline_filter1d(x, order, axis, np.result_type(x, np.float64), mode)

    n = x.shape[axis]
    if not transposed:
        return apply(x, axis)
    lines = np.moveaxis(x, axis, -1)
    if n <= _LONGEST_DENSE:  # SciPy's filter is symmetric only up to an error that decays with n.
        return np.moveaxis(lines @ apply(np.eye(n), 0), -1, axis).copy()
    # A mirror repeats every sample but the two at the ends, which therefore count half.
    counts = np.ones(n)
    if mode not in ("reflect", "grid-mirror", "nearest", "grid-wrap"):
        counts[[0, -1]] = 0.5
    return np.moveaxis(apply(lines / counts, -1) * counts, -1, axis).copy()
