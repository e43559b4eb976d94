"""Differences, derivatives and integrals of sampled data."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tape.backends import Array
from tape.core.tensor import Tensor
from tape.ops.arrays import asarray, cast, in_order, inexact, operand
from tape.ops.dispatch import implements
from tape.ops.manipulation.joining import along
from tape.ops.manipulation.shape import nearest_order


def _neighbours(x: Array, axis: int) -> tuple[Array, Array]:
    """The later and the earlier element of each adjacent pair."""
    return x[along(axis, slice(1, None))], x[along(axis, slice(-1))]


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    x = asarray(a)
    if not x.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, x.ndim)
    if prepend is not None or append is not None:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [asarray(part) for part in (prepend, x, append) if part is not None]
        x = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        later, earlier = _neighbours(x, axis)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = np.subtract(*_neighbours(asarray(ary).ravel(), 0))
    parts = [asarray(part).ravel() for part in (to_begin, steps, to_end) if part is not None]
    return steps if len(parts) == 1 else np.concatenate(parts, dtype=steps.dtype)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = asarray(y)
    position = range(y.ndim)[axis]
    if x is None:
        widths = operand(dx)
    elif (x := asarray(x)).ndim == 1:
        widths = diff(x)[(..., *[None] * (y.ndim - 1 - position))]
    else:
        widths = diff(x, axis=axis)
    return np.sum(widths * np.add(*_neighbours(y, position)) / 2.0, axis)


def _on_even_grid(f: Array, h: Any, edge_order: int) -> list[Array]:
    """The derivative down the first axis: at the first point, inside, and at the last."""
    inside = (f[2:] - f[:-2]) / (2.0 * h)
    if edge_order == 1:
        return [(f[1:2] - f[:1]) / h, inside, (f[-1:] - f[-2:-1]) / h]
    first = (2.0 * f[1:2] - 1.5 * f[:1] - 0.5 * f[2:3]) / h
    last = (1.5 * f[-1:] - 2.0 * f[-2:-1] + 0.5 * f[-3:-2]) / h
    return [first, inside, last]


def _on_any_grid(f: Array, coordinates: Array, edge_order: int) -> list[Array]:
    """As `_on_even_grid`, from the parabola through each three points in Newton's form."""
    if coordinates.shape != f.shape[:1]:
        raise ValueError("distances must be scalars, or 1d with the length of their dimension")
    h = diff(inexact(coordinates))[(..., *[None] * (f.ndim - 1))]
    slopes = diff(f, axis=0) / h
    spans = h[:-1] + h[1:]
    inside = (h[1:] * slopes[:-1] + h[:-1] * slopes[1:]) / spans
    # On an even grid NumPy does not read the middle point, so a gap there does not spread.
    if isinstance(even := np.all(h == h[0]), Tensor) or even:
        inside = np.where(even & ~np.isfinite(f[1:-1]), (f[2:] - f[:-2]) / spans, inside)
    first, last = slopes[:1], slopes[-1:]
    if edge_order != 1:
        first = first - h[0] * (slopes[1:2] - first) / spans[0]
        last = last + h[-1] * (last - slopes[-2:-1]) / spans[-1]
    return [first, inside, last]


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = inexact(asarray(f))
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    spacings = [operand(spacing) for spacing in varargs] or [1.0]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    results = []
    for i, spacing in zip(axes, spacings, strict=True):
        if x.shape[i] <= edge_order:
            raise ValueError(f"gradient needs more than {edge_order} points along axis {i}")
        stencil = _on_any_grid if np.ndim(spacing) else _on_even_grid
        parts = [part.swapaxes(0, i) for part in stencil(x.swapaxes(0, i), spacing, edge_order)]
        results.append(in_order(cast(np.concatenate(parts, i), x.dtype), nearest_order(x)))
    return results[0] if len(results) == 1 else tuple(results)
