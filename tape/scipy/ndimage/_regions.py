"""Filters that pick one pixel of each neighbourhood, and measurements of labelled regions."""

import functools
from typing import Any

import numpy as np
import scipy.ndimage

from tape.backends import Array
from tape.interop.unsupported import values_of
from tape.ops.arrays import asarray, cast, inexact
from tape.ops.dispatch import Function
from tape.ops.manipulation.indexing import read
from tape.scipy._twins import constant, refuse, replaces
from tape.scipy.ndimage._images import image_function


def _picking(original: Function) -> Function:
    """Only the pixels' order matters to such a filter. On their ranks, it says which it picks."""

    def sources(values: Array, shape: tuple[int, ...], **options: Any) -> Array:
        order = np.argsort(values, kind="stable")
        ranks = np.argsort(order)
        return order[original(ranks[:-1].reshape(shape), cval=ranks[-1], **options)]

    @image_function(original)
    def call(x: Array, cval: Any, **options: Any) -> Array:
        if options.get("structure") is not None:
            refuse(f"ndimage.{original.__name__} with structure", "Use size or footprint.")
        values = np.concatenate([x.reshape(-1), cast(asarray(cval), x.dtype).reshape(1)])
        return read(values, constant(sources, values, x.shape, **options))

    return call


for _name in """
    median_filter rank_filter percentile_filter minimum_filter maximum_filter minimum_filter1d
    maximum_filter1d
""".split():
    _picking(getattr(scipy.ndimage, _name))
_eroded, _dilated, _opened, _closed = (
    _picking(getattr(scipy.ndimage, f"grey_{name}"))
    for name in ("erosion", "dilation", "opening", "closing")
)


@image_function(scipy.ndimage.white_tophat)
def white_tophat(x: Array, **options: Any) -> Array:
    return x - _opened(x, **options)


@image_function(scipy.ndimage.black_tophat)
def black_tophat(x: Array, **options: Any) -> Array:
    return _closed(x, **options) - x


@image_function(scipy.ndimage.morphological_gradient)
def morphological_gradient(x: Array, **options: Any) -> Array:
    return _dilated(x, **options) - _eroded(x, **options)


@image_function(scipy.ndimage.morphological_laplace)
def morphological_laplace(x: Array, **options: Any) -> Array:
    return _dilated(x, **options) + _eroded(x, **options) - x - x


class _Regions:
    """The pixels that `labels` and `index` choose, in groups."""

    def __init__(self, input: Any, labels: Any, index: Any) -> None:
        self.x = inexact(asarray(input))
        self.wanted: Any = None if labels is None or index is None else asarray(index)
        labels = np.broadcast_to(asarray(1 if labels is None else labels), self.x.shape).ravel()
        if self.wanted is None:
            labels, wanted = labels > 0, np.ones(1, bool)
        else:
            wanted = self.wanted.ravel()
        self.groups, self.places = constant(self._number, labels, wanted)

    @staticmethod
    def _number(labels: Array, wanted: Array) -> tuple[Array, Array]:
        """The group of each pixel and of each wanted label. Other pixels form one last group."""
        known = np.sort(wanted)
        found = np.searchsorted(known, labels)
        groups = np.where(known[found % len(known)] == labels, found, len(known))
        return groups, np.searchsorted(known, wanted)

    def sums(self, x: Array) -> Array:
        return np.bincount(self.groups, np.ravel(x), len(self.places) + 1)

    def means(self, x: Array) -> Array:
        counts = self.sums(np.ones(self.x.shape))
        return np.where(counts > 0, self.sums(x) / np.maximum(counts, 1), np.nan)

    def chosen(self, results: Array) -> Array:
        results = read(results, self.places).reshape(np.shape(self.wanted))[()]
        return results if np.ndim(self.wanted) else cast(results, self.x.dtype)


@replaces(scipy.ndimage.sum)
@replaces(scipy.ndimage.sum_labels)
def sum_labels(input: Any, labels: Any = None, index: Any = None) -> Array:
    regions = _Regions(input, labels, index)
    return regions.chosen(regions.sums(regions.x))


@replaces(scipy.ndimage.mean)
def mean(input: Any, labels: Any = None, index: Any = None) -> Array:
    regions = _Regions(input, labels, index)
    return regions.chosen(regions.means(regions.x))


@replaces(scipy.ndimage.variance)
def variance(input: Any, labels: Any = None, index: Any = None) -> Array:
    regions = _Regions(input, labels, index)
    deviations = regions.x.ravel() - read(regions.means(regions.x), regions.groups)
    return regions.chosen(regions.means(deviations**2))


@replaces(scipy.ndimage.standard_deviation)
def standard_deviation(input: Any, labels: Any = None, index: Any = None) -> Array:
    return np.sqrt(variance(input, labels, index))


@replaces(scipy.ndimage.center_of_mass)
def center_of_mass(input: Any, labels: Any = None, index: Any = None) -> Any:
    regions = _Regions(input, labels, index)
    mass, axes = regions.chosen(regions.sums(regions.x)), np.indices(regions.x.shape, sparse=True)
    centres = tuple(regions.chosen(regions.sums(regions.x * i)) / mass for i in axes)
    return list(zip(*centres, strict=True)) if np.ndim(mass) else centres


def _on_values(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return original(*values_of(args), **values_of(kwargs))


def _order_statistic(original: Function) -> None:
    """SciPy finds it among the pixels' ranks, which run on without a gap inside each region."""

    def sources(x: Array, groups: Array, labels: Any, index: Any) -> tuple[Array, ...]:
        order = np.lexsort((x.ravel(), groups))
        ranks = np.asarray(original(np.argsort(order).reshape(x.shape) + 1.0, labels, index))
        order = np.append(0, order)  # An empty region has the rank 0.
        return order[np.floor(ranks).astype(int)], order[np.ceil(ranks).astype(int)], ranks > 0

    @replaces(original)
    def call(input: Any, labels: Any = None, index: Any = None) -> Array:
        regions = _Regions(input, labels, index)
        low, high, exists = constant(sources, regions.x, regions.groups, labels, index)
        low, high = (read(regions.x.ravel(), i) for i in (low, high))
        value = (low + high) / 2 if original is scipy.ndimage.median else low
        return np.where(exists, value, 0)[()]


for _original in (scipy.ndimage.minimum, scipy.ndimage.maximum, scipy.ndimage.median):
    _order_statistic(_original)
for _original in (scipy.ndimage.minimum_position, scipy.ndimage.maximum_position):
    replaces(_original)(functools.partial(_on_values, _original))
