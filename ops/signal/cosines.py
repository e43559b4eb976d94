"""Discrete cosine and sine transforms. Importing this imports SciPy."""

from typing import Any

import scipy.fft

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive

TRANSPOSED = {1: 1, 2: 3, 3: 2, 4: 4}
"""The type of the transpose, and so of the inverse, of each type of transform."""


@primitive(Kind.MULTILINEAR)
def dct(x: Array, *, sine: bool, type: int, axis: int, norm: Any, orthogonal: bool) -> Array:
    transform = scipy.fft.dst if sine else scipy.fft.dct
    return transform(x, type, None, axis, norm, orthogonalize=orthogonal)
