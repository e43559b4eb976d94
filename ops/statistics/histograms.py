"""Sums by bin. They have derivatives in the weights and the edges; a count has none."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.backends import Array, halves
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import asarray, cast, operand
from tape.ops.dispatch import call_constant, implements
from tape.ops.protocols.storing import check_cast
from tape.ops.values import with_value


@primitive(Kind.LINEAR, stacked=True)
def bin_sums(x: Array, labels: Array, *, size: int) -> Array:
    """Along the last axis, the sum of the elements with each label from 0 to `size - 1`."""
    x, labels = np.broadcast_arrays(x, labels)
    sums = np.zeros((*x.shape[:-1], size), x.dtype)
    if x.ndim > 1:
        labels = labels + size * np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1)
    halves.add_at(sums.reshape(-1), labels.ravel(), x.ravel())
    return sums


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    counts = call_constant(np.bincount, x, minlength=minlength)
    if weights is None:
        return counts
    labels, w = cast(asarray(x), np.intp), asarray(weights)
    if w.shape != labels.shape:
        raise ValueError("The weights and list don't have the same length.")
    check_cast(w.dtype, np.dtype(np.float64), "safe")
    return bin_sums(cast(w, np.float64), labels, size=len(counts))


def _edges(value: Array, data: Array, bins: Any, limits: Any) -> Array:
    """The edges that NumPy chose, as a function of whatever it chose them from."""
    if not isinstance(bins, str) and np.ndim(bins := operand(bins)):
        return bins
    if limits is None and not data.size:
        return value
    low, high = (np.min(data), np.max(data)) if limits is None else map(operand, limits)
    share = np.linspace(0, 1, len(value))
    return with_value(low * (1 - share) + high * share, value)


def _cells(columns: Sequence[Array], edges: Sequence[Array]) -> Array:
    """Each point's flat position in a grid with one more bin, for outliers, at every end."""
    places = [
        np.searchsorted(e, x, "right") - (x == e[-1]) for x, e in zip(columns, edges, strict=True)
    ]
    return np.ravel_multi_index(places, [len(e) + 1 for e in edges])


def _heights(
    value: Array, columns: Sequence[Array], edges: Sequence[Array], density: Any, weights: Any
) -> Array:
    """The histogram that NumPy computed, as a function of the weights and the edges."""
    if halves.kind_of(value.dtype) not in "fc" or (weights is None and not density):
        return value
    cells = call_constant(_cells, columns, edges)
    w = np.ones(cells.shape) if weights is None else cast(asarray(weights), value.dtype).ravel()
    grid = [len(e) + 1 for e in edges]
    with np.errstate(all="ignore"):
        sums = bin_sums(w, cells, size=math.prod(grid)).reshape(grid)[(slice(1, -1),) * len(grid)]
        if density:
            sums = sums / np.sum(sums)
            for later_axes, e in enumerate(reversed(edges)):
                sums = sums / np.diff(e)[(..., *[None] * later_axes)]
    return with_value(sums, value)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    x = asarray(a)
    return _edges(call_constant(np.histogram_bin_edges, x, bins, range, weights), x, bins, range)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    x = asarray(a)
    heights, edges = call_constant(np.histogram, x, bins, range, density, weights)
    edges = _edges(edges, x, bins, range)
    return _heights(heights, [x.ravel()], [edges], density, weights), edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    points = asarray(sample)
    if np.ndim(points) != 2 or not hasattr(sample, "shape"):  # a sequence of coordinates
        points = np.atleast_2d(points).T
    heights, values = call_constant(np.histogramdd, points, bins, range, density, weights)
    columns = list(points.T)
    shared = not isinstance(bins, Sequence) and not np.ndim(bins)
    edges = [
        _edges(values[i], x, bins if shared else bins[i], None if range is None else range[i])
        for i, x in enumerate(columns)
    ]
    return _heights(heights, columns, edges, density, weights), edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array, Array]:
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    if (isinstance(bins, Sequence) or np.ndim(bins)) and len(bins) > 2:
        bins = [bins, bins]
    heights, (x_edges, y_edges) = histogramdd([x, y], bins, range, density, weights)
    return heights, x_edges, y_edges
