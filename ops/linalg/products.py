"""Contractions. All of them come down to `matmul`, and so to BLAS."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape.backends import Array, Shape
from tape.core.fast import shortcuts
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import as_ndarray, asarray
from tape.ops.dispatch import implements
from tape.ops.math.elementwise import conj
from tape.ops.protocols.storing import into, store


@primitive(Kind.MULTILINEAR)
def matmul(x: Array, y: Array) -> Array:
    return np.matmul(x, y)


def _any_matmul(x1: Any, x2: Any) -> Array:
    x, y = asarray(x1), asarray(x2)
    if x.ndim > 2 and y.ndim == 2 and x.size and x.flags.c_contiguous:
        # One tall product beats a stack of small ones, and the gradient of y then needs no sum.
        shape = x.shape
        return matmul_(x.reshape(-1, shape[-1]), y).reshape(*shape[:-1], y.shape[1])
    return matmul(x, y)


matmul_ = implements(np.matmul)(shortcuts.binary(matmul, np.matmul, _any_matmul))


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        return into(out, x * y)
    return store(out, matmul_(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2)), "same_kind")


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


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        return x * y
    return matmul_(x, y.T) if y.ndim <= 2 else tensordot(x, y, (-1, -1))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Array:
    return matmul_(conj(asarray(a)).ravel(), asarray(b).ravel())


@implements(np.kron)
def kron(a: Any, b: Any) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        return x * y
    ndim = max(x.ndim, y.ndim)
    blocks, block = ((1,) * (ndim - z.ndim) + z.shape for z in (x, y))
    x = x.reshape([size for n in blocks for size in (n, 1)])
    y = y.reshape([size for n in block for size in (1, n)])
    return (x * y).reshape([m * n for m, n in zip(blocks, block, strict=True)])


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = asarray(a), asarray(b)
    x = x if axisa == -1 and x.ndim else np.moveaxis(x, axisa, -1)
    y = y if axisb == -1 and y.ndim else np.moveaxis(y, axisb, -1)
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        # Whether vectors in the plane are accepted, and with what warning, is for NumPy to say.
        np.cross(np.zeros(x.shape[-1]), np.zeros(y.shape[-1]))
        if x.shape[-1] == y.shape[-1]:
            return as_ndarray(x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0])
        x, y = (np.concatenate([z, np.zeros_like(z[..., :1])], -1)[..., :3] for z in (x, y))
    (x0, x1, x2), (y0, y1, y2) = ([z[..., i] for i in range(3)] for z in (x, y))
    product = np.stack([x1 * y2 - x2 * y1, x2 * y0 - x0 * y2, x0 * y1 - x1 * y0], -1)
    return product if axisc == -1 else np.moveaxis(product, -1, axisc)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Array:
    factors = [asarray(a) for a in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    first, *middle, last = factors
    if {first.ndim, last.ndim} - {1, 2} or any(x.ndim != 2 for x in middle):
        raise np.linalg.LinAlgError(
            f"multi_dot takes matrices, and vectors at the ends, not {[x.shape for x in factors]}"
        )
    sides = [math.prod(first.shape[:-1]), *map(len, factors[1:]), math.prod(last.shape[1:])]
    for i in _cheapest_order(tuple(sides)):
        factors[i : i + 2] = [matmul_(factors[i], factors[i + 1])]
    return store(out, factors[0], "same_kind")


@functools.lru_cache(maxsize=256)
def _cheapest_order(sides: Shape) -> Shape:
    """For a chain of matrices with these sides, which one to multiply by its successor, in turn."""
    count = len(sides) - 1
    best: dict[Shape, tuple[int, Shape]] = {(i, i + 1): (0, ()) for i in range(count)}
    for length in range(2, count + 1):
        for i, j in enumerate(range(length, count + 1)):
            best[i, j] = min(
                (
                    best[i, k][0] + best[k, j][0] + sides[i] * sides[k] * sides[j],
                    (*best[k, j][1], *best[i, k][1], i),
                )
                for k in range(i + 1, j)
            )
    return best[0, count][1]


implements(np.linalg.matmul)(matmul_)


@implements(np.linalg.tensordot)
def tensordot_of_standard(x1: Any, x2: Any, /, *, axes: Any = 2) -> Array:
    return tensordot(x1, x2, axes)


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Array:
    x, y = asarray(x1), asarray(x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(f"linalg.outer takes two vectors, not shapes {x.shape} and {y.shape}")
    return outer(x, y)


@implements(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    x, y = asarray(x1), asarray(x2)
    if x.shape[axis] != 3 or y.shape[axis] != 3:
        raise ValueError(f"linalg.cross takes vectors of 3, not shapes {x.shape} and {y.shape}")
    return cross(x, y, axis=axis)
