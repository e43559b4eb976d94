"""Convolutions and recursive filters. Importing this imports SciPy."""

import numpy as np
import scipy.signal

from tape.backends import Array, Shape
from tape.core.op import Kind
from tape.core.operation import primitive


@primitive(Kind.MULTILINEAR)
def convolve_axes(x: Array, y: Array, *, axes: Shape, mode: str, method: str) -> Array:
    """The "full" or the "valid" convolution. For the second, `x` is the larger along all `axes`.

    Only under the method "fft" may there be other axes, and those broadcast.
    """
    if method == "fft":
        return scipy.signal.fftconvolve(x, y, mode, axes)
    if method == "direct" and x.ndim == 2:
        return scipy.signal.convolve2d(x, y, mode)
    return scipy.signal.convolve(x, y, mode, method)


@primitive(Kind.GENERAL)
def lfilter(b: Array, a: Array, x: Array) -> Array:
    """Along the last axis, starting at rest."""
    return scipy.signal.lfilter(b, a, x) if x.size else np.zeros_like(x)
