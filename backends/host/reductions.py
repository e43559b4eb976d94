"""Sums over short axes, where NumPy's own loop is several times slower than BLAS."""

import math
from typing import Any

import numpy as np

from tape.backends.host.memory import LARGE, empty
from tape.backends.protocol import Array, Kernel, Shape

_LONGEST_RUN = 256
"""Past this length NumPy sums a contiguous run pairwise, which is more accurate than BLAS."""


def sum_(x: Array, *, axis: Shape, keepdims: Any, dtype: Any) -> Array:
    if x.size < LARGE or dtype is not None or not _suits_blas(x, axis):
        return np.add.reduce(x, axis, dtype, keepdims=keepdims)
    first, last = axis[0], axis[-1] + 1
    before, run, after = map(math.prod, (x.shape[:first], x.shape[first:last], x.shape[last:]))
    if (after == 1 and run > _LONGEST_RUN) or (before > 1 and after > 1 and run * after < 64):
        return np.add.reduce(x, axis, keepdims=keepdims)
    out = empty(x.shape[:first] + (1,) * (len(axis) * keepdims) + x.shape[last:], x.dtype)
    ones = np.ones(run, x.dtype)
    if after == 1:
        np.matmul(x.reshape(before, run), ones, out=out.reshape(before))
    else:
        np.matmul(ones, x.reshape(before, run, after), out=out.reshape(before, after))
    return out


def _suits_blas(x: Array, axis: Shape) -> bool:
    adjacent = 0 < len(axis) < x.ndim and axis[-1] - axis[0] == len(axis) - 1
    return adjacent and x.dtype.char in "fd" and x.dtype.isnative and x.flags.c_contiguous


KERNELS: dict[str, Kernel] = {"sum": sum_}
