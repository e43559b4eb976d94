"""Norms and condition numbers. Where one has a kink, its gradient is the smallest subgradient."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape.backends import Array, Shape, is_half
from tape.core.tensor import Tensor
from tape.ops.arrays import asarray, cast, inexact
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import call_constant, implements
from tape.ops.linalg.matrices import check_matrices, inv
from tape.ops.linalg.spectral import resolution, svdvals
from tape.ops.math.elementwise import keep
from tape.ops.math.reductions import axes_of, drop_axes, root


def _squares(x: Array) -> Array:
    return np.square(x.real) + np.square(x.imag) if x.dtype.kind == "c" else np.square(x)


def _euclidean(x: Array, axes: Shape, keepdims: Any) -> Array:
    return root(np.sum(_squares(x), axes, keepdims=keepdims))


def scaled_norm(x: Array, axes: Shape) -> Array:
    """The Euclidean norm, scaled so that no square overflows or vanishes."""
    if is_half(x.dtype):
        return cast(scaled_norm(cast(x, np.float32), axes), x.dtype)
    largest = np.max(np.abs(stop_gradient(x)), axes, keepdims=True, initial=0)
    limit = float(np.finfo(x.dtype).max) ** (2 / 3)  # the gradient is scaled too, and needs room
    scale = np.clip(largest + (largest == 0), 1 / limit, limit)  # 1 keeps the curvature at 0
    return drop_axes(scale * _euclidean(x / scale, axes, True), axes)


def _of_vectors(x: Array, ord: Any, axes: Shape, keepdims: Any) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    varies = isinstance(ord, Tensor)  # it may need a gradient, at 1 and 2 as elsewhere
    if ord is None or (ord == 2 and not varies):
        return _euclidean(x, axes, keepdims)
    sizes = np.abs(x)
    if ord == np.inf:
        return np.max(sizes, axes, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return np.min(sizes, axes, keepdims=keepdims)
    if ord == 0 or (ord == 1 and not varies):
        return np.sum(sizes if ord == 1 else x != 0, axes, sizes.dtype, keepdims=keepdims)
    power = cast(asarray(ord), sizes.dtype)
    # Through `abs`, a square would lose its curvature at 0.
    terms = _squares(x) ** (power / 2) if ord == 2 else keep(sizes, sizes != 0) ** power
    total = np.sum(terms, axes, keepdims=keepdims)
    return keep(total, total != 0) ** (1 / power)


def _extreme_value(s: Array, position: int) -> Array:
    """The first or last singular value. Those that are tied with it share its gradient."""
    if not s.shape[-1]:
        return np.sum(s, -1)
    values = stop_gradient(s)
    distances = np.abs(values - values[..., position, None])
    tied = ~(distances > resolution(values))
    return np.sum(keep(s, tied), -1) / np.sum(tied, -1, s.dtype)


def _of_matrices(x: Array, ord: Any) -> Array:
    """Along the last two axes."""
    if ord in (None, "fro", "f"):
        return _euclidean(x, (-2, -1), False)
    if ord in (2, -2):
        return _extreme_value(svdvals(x), 0 if ord == 2 else -1)
    if ord == "nuc":
        return np.sum(svdvals(x), -1)
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = np.sum(np.abs(x), -2 if abs(ord) == 1 else -1)
    return np.max(sums, -1, initial=0) if ord > 0 else np.min(sums, -1)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = inexact(asarray(x))
    if axis is None and ord is None:
        return _euclidean(x, axes_of(x, None), keepdims)
    if axis is not None and not isinstance(axis, tuple):
        axis = int(axis)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 1:
        return _of_vectors(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = _of_matrices(np.moveaxis(x, axes, (-2, -1)), ord)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = inexact(asarray(x))
    return _of_vectors(x, ord, axes_of(x, axis), keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Array:
    x = inexact(check_matrices(asarray(x)))
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = svdvals(x)
            largest, smallest = _extreme_value(s, 0), _extreme_value(s, -1)
            ratio = smallest / largest if p == -2 else largest / smallest
            return np.where(largest == 0, np.inf, ratio)[()]
        singular = call_constant(np.linalg.slogdet, x).sign == 0
        x = np.where(singular[..., None, None], np.eye(x.shape[-1], dtype=x.dtype), x)
        return np.where(singular, np.inf, _of_matrices(x, p) * _of_matrices(inv(x), p))[()]
