"""Contractions. All of them come down to `matmul`, and so to BLAS."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape.backends import Array
from tape.core import shortcuts
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import asarray, into
from tape.ops.dispatch import implements


@primitive(Kind.MULTILINEAR)
def matmul(x: Array, y: Array) -> Array:
    return np.matmul(x, y)


def _any_matmul(x1: Any, x2: Any) -> Array:
    x, y = asarray(x1), asarray(x2)
    if x.ndim > 2 and y.ndim == 2 and x.size and x.flags.c_contiguous:
        # One tall product beats a stack of small ones, and the gradient of y then needs no sum.
        return matmul(x.reshape(-1, x.shape[-1]), y).reshape(*x.shape[:-1], y.shape[1])
    return matmul(x, y)


matmul_ = implements(np.matmul)(shortcuts.binary(matmul, np.matmul, _any_matmul, _any_matmul))


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        return into(out, x * y)
    return into(out, matmul_(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2)))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = asarray(a), asarray(b)
    if isinstance(axes, int | np.integer):
        axes = range(-axes, 0), range(axes)
    inner_x, inner_y = normalize_axis_tuple(axes[0], x.ndim), normalize_axis_tuple(axes[1], y.ndim)
    inner = [x.shape[i] for i in inner_x]
    if inner != [y.shape[i] for i in inner_y]:
        raise ValueError("shape-mismatch for sum")
    outer_x = [i for i in range(x.ndim) if i not in inner_x]
    outer_y = [i for i in range(y.ndim) if i not in inner_y]
    rows, columns = [x.shape[i] for i in outer_x], [y.shape[i] for i in outer_y]
    left = x.transpose([*outer_x, *inner_x]).reshape(math.prod(rows), math.prod(inner))
    right = y.transpose([*inner_y, *outer_y]).reshape(math.prod(inner), math.prod(columns))
    return matmul_(left, right).reshape(rows + columns)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Array:
    return into(out, asarray(a).reshape(-1, 1) * asarray(b).reshape(1, -1))
