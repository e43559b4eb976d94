"""The matrix of a DFT is symmetric, so each rule is another DFT."""

from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.gradients.registry import rule
from tape.ops.math.elementwise import conj
from tape.ops.signal import fft as ops


@rule(ops.fft)
def fft(g: Array, x_shape: Shape, n: int, axis: int, norm: Any) -> Array:
    return ops.crop(ops.fft(g, n=n, axis=axis, norm=norm), x_shape[axis], axis)


@rule(ops.ifft)
def ifft(g: Array, x_shape: Shape, n: int, axis: int, norm: Any) -> Array:
    return ops.crop(ops.ifft(g, n=n, axis=axis, norm=norm), x_shape[axis], axis)


def _multiplicity(half: Array, n: int, axis: int) -> Array:
    """How many bins of the whole spectrum each bin of its first `half` stands for."""
    counts = np.where(2 * np.arange(half.shape[axis]) % n, 2, 1).astype(np.float32)
    return counts.reshape(-1, *(1,) * (half.ndim - axis - 1))


@rule(ops.rfft)
def rfft(g: Array, x_shape: Shape, n: int, axis: int, norm: Any) -> Array:
    signal = ops.irfft(conj(g) / _multiplicity(g, n, axis), n=n, axis=axis, norm=ops.opposite(norm))
    return ops.crop(signal, x_shape[axis], axis)


@rule(ops.irfft)
def irfft(g: Array, x_shape: Shape, n: int, axis: int, norm: Any) -> Array:
    half = ops.crop(ops.rfft(g, n=n, axis=axis, norm=ops.opposite(norm)), x_shape[axis], axis)
    return conj(half) * _multiplicity(half, n, axis)
